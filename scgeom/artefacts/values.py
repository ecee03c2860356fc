"""Faults in the values themselves: rounding, and features that dominate the variance."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ..ops.runtime.report import listing
from ..preprocessing.history import N_LOGS, History, per_cell, undo
from ..preprocessing.values import LARGEST_LOG, nonzero_share
from .finding import PLOTTED_VALUES, Finding, Measure, nonzero_values, robust_spread

STEPS = (2, 1, 0.5, 0.25, 0.2, 0.125, 0.1, 0.05)  # the multiples that values may have been rounded to
MOST_DOMINANT = 10  # features that one finding can name as dominant


def rounding_step(values: np.ndarray) -> float | None:
    values = np.unique(np.abs(values[values != 0]))[:5000].astype(np.float64)
    for step in STEPS if len(values) else ():
        if values[0] > step / 2 and np.abs(values / step - np.rint(values / step)).max() < 1e-3:
            return step
    return None


def rounded_expression(sample: sparse.csr_matrix, history: History | None, n_features: int) -> Finding | None:
    """Whole numbers are a fault only where they cannot be counts."""
    measure = nonzero_values(sample, log=False)
    step = rounding_step(sample.data)
    if history is None and n_features <= 50:
        return rounded_representation(sample.toarray())
    if step is not None and (step < 1 or (history is None and sample.data.min() < 0)):
        return Finding("quantized", f"all values are multiples of {step:g}, and cannot be counts", measure)
    if history is None:
        return None
    # Normalised counts may have been rounded before the log.
    whole = sample.copy()
    for transform in np.flatnonzero((sample.data.max(initial=0) < LARGEST_LOG) >= N_LOGS).tolist():
        whole.data = undo(sample.data, transform)
        if np.mean(np.abs(whole.data - np.rint(whole.data)) < 1e-4 * np.minimum(whole.data, 1000)) > 0.99:
            break
    else:
        return None
    whole.data = np.rint(whole.data)
    reason = _not_counts(whole)
    return (
        Finding(
            "quantized",
            f"the values are whole numbers{' once the log is undone' * bool(transform)}, but {reason}",
            measure,
        )
        if reason
        else None
    )


def _not_counts(cells: sparse.csr_matrix) -> str | None:
    genes = np.diff(cells.indptr)
    ones = per_cell(np.add, (cells.data == 1).astype(np.int32), cells, 0)
    # In counts each number is rarer than the one before. Scaling by 1.5 or more leaves no 1 at all.
    informative = genes >= 30
    lacking = ((ones == 0) & informative).sum() / max(1, informative.sum())
    if lacking > 0.02 and nonzero_share(cells) < 0.5:
        return f"{lacking:.0%} of the cells have no value of 1, which is the commonest in counts"
    if cells.data.max() < LARGEST_LOG / 2 and np.median(genes) >= 50 and len(genes) >= 100:
        return f"none exceeds {cells.data.max():.0f}, which is usual for logs but too low for counts of abundant genes"
    mean = np.asarray(cells.mean(0)).ravel()
    top = np.argsort(-mean)[: max(3, min(10, np.count_nonzero(mean) // 100))]
    top = top[mean[top] >= 1]
    if len(top) and cells.data.max() < LARGEST_LOG:
        values = cells[:, top].toarray()
        if (noise := np.quantile(values.var(0) / mean[top], 0.25)) < 0.8:
            return f"the top genes' variance is only {noise:.2f} times their mean, while in counts it is at least 1"
    depth = per_cell(np.add, cells.data, cells, 0)[informative]
    # Rounding leaves normalised totals close together but not equal, while their detected genes still vary.
    if (
        len(depth) > 20
        and 0 < robust_spread(np.log(depth)) < 0.6 * robust_spread(np.log(genes[informative]))
        and np.corrcoef(depth, genes[informative])[0, 1] < 0.9
    ):
        return "totals vary less than the numbers of detected genes, which happens only after normalisation"
    return None


def rounded_representation(points: np.ndarray) -> Finding | None:
    step, spread = rounding_step(points.ravel()), float(np.median(points.std(0)))
    if step is None or step < 0.25 * spread:
        return None
    evidence = f"all values are multiples of {step:g}, against a typical standard deviation of {spread:.2g}"
    return Finding("quantized", evidence, Measure("values", points.ravel()[:PLOTTED_VALUES]))


def dominant_features(variances: np.ndarray, names: Sequence[str], *, components: bool) -> Finding | None:
    """A few features that hold much of the variance, each far more than those that follow.

    Components must hold a larger share, since with two cell types the first one rightly holds most of the variance.
    """
    order = np.argsort(-variances)
    ranked, d = variances[order], np.count_nonzero(variances)
    if d < 5:
        return None
    few = np.arange(1, min(MOST_DOMINANT, int(d) // 3) + 1)
    shares = ranked.cumsum()[few - 1] / ranked.sum()
    if components or d < 200:
        dominant = (ranked[few - 1] > 10 * ranked[few]) & (shares > 0.8)
    else:
        dominant = (ranked[few - 1] > 10 * ranked[3 * MOST_DOMINANT]) & (shares > 0.25)
    if not dominant.any():
        return None
    k = few[dominant][-1]
    evidence = (
        f"{k} of {len(variances):,} {'components' if components else 'features'} "
        f"({listing(np.asarray(names)[order[:k]].tolist(), 5)}) "
        f"hold {shares[k - 1]:.0%} of the variance; the next holds {ranked[k] / ranked.sum():.1%}"
    )
    return Finding("dominant_features", evidence, Measure("variance of each feature", variances, log=True))
