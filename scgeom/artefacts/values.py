"""Faults in the values themselves: rounding, and features that dominate the variance."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ..ops.runtime.report import listing
from ..preprocessing.history import History, per_cell
from ..preprocessing.transforms import N_LOGS, undo
from ..preprocessing.values import LARGEST_LOG, SPARSE_SHARE, nonzero_share
from .expression import MOST_FEATURES
from .finding import PLOTTED_VALUES, Finding, Measure, nonzero_values, robust_spread

STEPS = (2, 1, 0.5, 0.25, 0.2, 0.125, 0.1, 0.05)  # the multiples that values may have been rounded to
MOST_DOMINANT = 10  # features that one finding can name as dominant

# Rounding.
TESTED_VALUES = 5000  # the smallest distinct values, which are tested for being multiples of a step
STEP_TOLERANCE = 1e-3  # how far a value may be from a multiple, in steps
LEAST_STEP_RATIO = 0.25  # rounding a representation matters from this step, in standard deviations
WHOLE_TOLERANCE = 1e-4  # the relative error allowed in a whole number, once a log is undone
LARGEST_TOLERANCE_FACTOR = 1000  # that error grows with the value, up to this one
LEAST_WHOLE_SHARE = 0.99  # the share of the values that must be whole

# Signs that whole numbers are not counts.
FEWEST_GENES = 30  # only cells with this many detected genes are tested for ones, and for their totals
MOST_WITHOUT_ONES = 0.02  # in counts, at most this share of those cells has no value of 1
LOWEST_MAXIMUM = LARGEST_LOG / 2  # counts reach this value, given enough detected genes and cells
MAXIMUM_FEWEST_GENES = 50
MAXIMUM_FEWEST_CELLS = 100
GENES_PER_TOP_GENE = 100  # the dispersion is measured in one of this many detected genes, within the next two bounds
FEWEST_TOP_GENES = 3
MOST_TOP_GENES = 10
DISPERSION_QUANTILE = 0.25
LEAST_DISPERSION = 0.8  # in counts, that quantile of the top genes' variance over mean is at least this
FEWEST_TOTALS = 20  # totals are tested in more than this many cells
NORMALISED_SPREAD_RATIO = 0.6  # normalised totals have under this share of the spread of the detected genes
NORMALISED_CORRELATION = 0.9  # their correlation with the detected genes is below this

# Dominant features.
FEWEST_FEATURES = 5  # that vary; fewer are not tested
FEATURES_PER_DOMINANT = 3  # at most one in this many features can be dominant
DOMINANT_RATIO = 10  # a dominant feature has over this many times the variance of an ordinary one
MANY_FEATURES = 200  # from this many, the ordinary feature is that of `ORDINARY_RANK`, and not the next one
ORDINARY_RANK = 3 * MOST_DOMINANT
SHARE_AMONG_FEW = 0.8  # the share of the variance that dominant ones exceed, among components or few features
SHARE_AMONG_MANY = 0.25  # the same, among many features


def rounding_step(values: np.ndarray) -> float | None:
    values = np.unique(np.abs(values[values != 0]))[:TESTED_VALUES].astype(np.float64)
    for step in STEPS if len(values) else ():
        if values[0] > step / 2 and np.abs(values / step - np.rint(values / step)).max() < STEP_TOLERANCE:
            return step
    return None


def rounded_expression(sample: sparse.csr_matrix, history: History | None, n_features: int) -> Finding | None:
    """Whole numbers are a fault only where they cannot be counts."""
    measure = nonzero_values(sample, log=False)
    step = rounding_step(sample.data)
    if history is None and n_features <= MOST_FEATURES:
        return rounded_representation(sample.toarray())
    if step is not None and (step < 1 or (history is None and sample.data.min() < 0)):
        return Finding("quantized", f"all values are multiples of {step:g}, and cannot be counts", measure)
    if history is None:
        return None
    # Normalised counts may have been rounded before the log.
    whole = sample.copy()
    for transform in np.flatnonzero((sample.data.max(initial=0) < LARGEST_LOG) >= N_LOGS).tolist():
        whole.data = undo(sample.data, transform)
        if (
            np.mean(
                np.abs(whole.data - np.rint(whole.data))
                < WHOLE_TOLERANCE * np.minimum(whole.data, LARGEST_TOLERANCE_FACTOR)
            )
            > LEAST_WHOLE_SHARE
        ):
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
    informative = genes >= FEWEST_GENES
    lacking = ((ones == 0) & informative).sum() / max(1, informative.sum())
    if lacking > MOST_WITHOUT_ONES and nonzero_share(cells) < SPARSE_SHARE:
        return f"{lacking:.0%} of the cells have no value of 1, which is the commonest in counts"
    if (
        cells.data.max() < LOWEST_MAXIMUM
        and np.median(genes) >= MAXIMUM_FEWEST_GENES
        and len(genes) >= MAXIMUM_FEWEST_CELLS
    ):
        return f"none exceeds {cells.data.max():.0f}, which is usual for logs but too low for counts of abundant genes"
    mean = np.asarray(cells.mean(0)).ravel()
    top = np.argsort(-mean)[: max(FEWEST_TOP_GENES, min(MOST_TOP_GENES, np.count_nonzero(mean) // GENES_PER_TOP_GENE))]
    top = top[mean[top] >= 1]
    if len(top) and cells.data.max() < LARGEST_LOG:
        values = cells[:, top].toarray()
        if (noise := np.quantile(values.var(0) / mean[top], DISPERSION_QUANTILE)) < LEAST_DISPERSION:
            return f"the top genes' variance is only {noise:.2f} times their mean, while in counts it is at least 1"
    depth = per_cell(np.add, cells.data, cells, 0)[informative]
    # Rounding leaves normalised totals close together but not equal, while their detected genes still vary.
    if (
        len(depth) > FEWEST_TOTALS
        and 0 < robust_spread(np.log(depth)) < NORMALISED_SPREAD_RATIO * robust_spread(np.log(genes[informative]))
        and np.corrcoef(depth, genes[informative])[0, 1] < NORMALISED_CORRELATION
    ):
        return "totals vary less than the numbers of detected genes, which happens only after normalisation"
    return None


def rounded_representation(points: np.ndarray) -> Finding | None:
    step, spread = rounding_step(points.ravel()), float(np.median(points.std(0)))
    if step is None or step < LEAST_STEP_RATIO * spread:
        return None
    evidence = f"all values are multiples of {step:g}, against a typical standard deviation of {spread:.2g}"
    return Finding("quantized", evidence, Measure("values", points.ravel()[:PLOTTED_VALUES]))


def dominant_features(variances: np.ndarray, names: Sequence[str], *, components: bool) -> Finding | None:
    """A few features that hold much of the variance, each far more than those that follow.

    Components must hold a larger share, since with two cell types the first one rightly holds most of the variance.
    """
    order = np.argsort(-variances)
    ranked, d = variances[order], np.count_nonzero(variances)
    if d < FEWEST_FEATURES:
        return None
    few = np.arange(1, min(MOST_DOMINANT, int(d) // FEATURES_PER_DOMINANT) + 1)
    shares = ranked.cumsum()[few - 1] / ranked.sum()
    if components or d < MANY_FEATURES:
        dominant = (ranked[few - 1] > DOMINANT_RATIO * ranked[few]) & (shares > SHARE_AMONG_FEW)
    else:
        dominant = (ranked[few - 1] > DOMINANT_RATIO * ranked[ORDINARY_RANK]) & (shares > SHARE_AMONG_MANY)
    if not dominant.any():
        return None
    k = few[dominant][-1]
    evidence = (
        f"{k} of {len(variances):,} {'components' if components else 'features'} "
        f"({listing(np.asarray(names)[order[:k]].tolist(), 5)}) "
        f"hold {shares[k - 1]:.0%} of the variance; the next holds {ranked[k] / ranked.sum():.1%}"
    )
    return Finding("dominant_features", evidence, Measure("variance of each feature", variances, log=True))
