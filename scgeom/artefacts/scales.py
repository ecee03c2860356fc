"""Faults of normalisation and of the logarithm."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ..ops.arrays.matrix import Matrix, map_blocks
from ..preprocessing.history import N_LOGS, TRANSFORMS, UNKNOWN, History, per_cell, undo
from ..preprocessing.values import LARGEST_LOG, as_csr, kind_of_values, nonzero_share, shrinking_steps
from .finding import Finding, Measure, nonzero_values, robust_spread

STATES = ["not logged", "logged", "logged twice", "logged three times"]
SAME_TARGET = 1.5  # a factor; samples scaled to their own medians differ by less if their depth is alike
FEWEST_GENES = 20
# In units of the median value, the logs of abundant genes stay low and vary less than their mean. Counts vary more.
RANGE_OF_LOGS = 12
NOISE_OF_LOGS = 0.7


def _informative(history: History) -> np.ndarray:
    """The cells with enough detected genes to tell how they were processed."""
    return history.detected >= max(1, min(FEWEST_GENES, np.median(history.detected)))


def mixed_counts(history: History, batch: np.ndarray | None) -> Finding | None:
    """Cells that were logged or scaled, in a matrix that should hold counts."""
    known = _informative(history) & (history.transform != UNKNOWN)
    return _mixed(history, known, batch, of_counts=True) if known.any() else None


def scale_faults(history: History, sample: sparse.csr_matrix, batch: np.ndarray | None) -> Iterator[Finding]:
    """`sample` is some of the matrix' rows."""
    informative = _informative(history)
    totals = Measure("total, with any log undone", history.total, log=True)
    known = informative & (history.transform != UNKNOWN)
    unlogged = known & (history.transform == 0) & ~history.whole
    if unlogged.sum() > 0.6 * informative.sum() and (ratio := shrinking_steps(sample)) is not None:
        # Equal totals of logs. After normalising and the log, that is correct (Booeshaghi et al. 2022).
        if np.mean(np.abs(ratio - np.log2(3)) < 1e-3) > 0.5:
            evidence = "the values are scaled logs of raw counts: the log was taken before normalising"
            yield Finding("not_normalized", evidence, nonzero_values(sample, log=True))
        return
    if known.sum() < 0.5 * informative.sum():
        yield from _without_history(sample)
        return
    n_logs = int(np.bincount(history.n_logs[known]).argmax())
    if mixed := _mixed(history, known, batch):
        yield mixed
        return
    if n_logs > 1:
        signs = _signs_of_counts(history, known)
        evidence = f"the values are still logs after undoing log1p once; undoing it {n_logs} times gives {signs}"
        if np.mean(history.rescaling[known] != 1) > 0.5:
            evidence += ", once a second normalisation between the logs is undone too"
        yield Finding(
            "logged_twice", f"{evidence} (largest value {sample.max():.3g})", nonzero_values(sample, log=True)
        )
    usual = int(np.bincount(history.transform[known]).argmax())
    if n_logs == 1 and not history.from_counts and _still_logs(sample, usual):
        evidence = "undoing log1p once gives equal totals, but the values still vary as little as logs do"
        yield Finding("logged_twice", evidence, nonzero_values(sample, log=True))
    if n_logs == 0:
        evidence = (
            f"the values reach {sample.max():,.0f} and, with no log undone, give {_signs_of_counts(history, known)}"
        )
        yield Finding("not_logged", evidence, nonzero_values(sample, log=True))
    low, high = np.quantile(history.total[known], [0.05, 0.95])
    if _follows_depth(history, known):
        evidence = f"totals run from {low:,.0f} to {high:,.0f} (5% to 95%), and rise with sequencing depth"
        yield Finding("not_normalized", evidence, totals)


def _still_logs(sample: sparse.csr_matrix, transform: int) -> bool:
    """Whether undoing the transform leaves logs, at any scale. The median value is taken as one count."""
    if sample.shape[0] < 100 or sample.shape[1] < 1000 or nonzero_share(sample) > 0.5:
        return False
    cells = sample.copy()
    cells.data = undo(sample.data, transform)
    cells.data /= np.median(cells.data)
    mean = np.asarray(cells.mean(0)).ravel()
    top = np.argsort(mean)[-10:]
    noise = np.median(cells[:, top].toarray().var(0) / np.maximum(mean[top], 1e-30))
    return bool(1 < mean.max() < RANGE_OF_LOGS and noise < NOISE_OF_LOGS)


def _signs_of_counts(history: History, known: np.ndarray) -> str:
    if history.from_counts:
        return f"whole multiples of a single count in {history.whole[known].mean():.0%} of the cells"
    return "equal totals"


def _follows_depth(history: History, cells: np.ndarray) -> bool:
    """Unscaled counts have one unit. Scaling by any fixed power of the depth below a half leaves most of its effect."""
    total, unit = np.log(history.total[cells]), np.log(history.unit[cells])
    if not history.from_counts or robust_spread(total) < 0.1:
        return False
    if robust_spread(unit) < 0.02:
        return True
    depth = total - unit
    return bool(np.corrcoef(depth, unit)[0, 1] < -0.99 and np.polyfit(depth, total, 1)[0] > 0.45)


def _without_history(sample: sparse.csr_matrix) -> Iterator[Finding]:
    """Counts that are not whole numbers, and whose totals no inverse makes equal."""
    if nonzero_share(sample) > 0.7 or kind_of_values(sample) == "scaled":
        return
    cells, largest = sample[np.diff(sample.indptr) >= FEWEST_GENES], sample.max()
    if kind_of_values(sample) != "logged" and largest > LARGEST_LOG:
        yield Finding(
            "not_logged",
            f"the values reach {largest:,.0f}, more than the log of any count",
            nonzero_values(sample, log=True),
        )
    elif largest < LARGEST_LOG:
        cells = cells.expm1()
    total, genes = np.log(per_cell(np.add, cells.data, cells, 1)), np.log(np.diff(cells.indptr))
    # A cell with more genes has more counts of each, so totals that were never scaled rise at least as fast.
    if (
        len(total) > 20
        and robust_spread(total) > 0.1
        and (r := np.corrcoef(total, genes)[0, 1]) > 0.8
        and np.polyfit(genes, total, 1)[0] > 1
    ):
        measure = Measure("total, with any log undone", np.exp(total), log=True)
        yield Finding("not_normalized", f"totals follow the number of detected genes (r = {r:.2f})", measure)


def _mixed(history: History, known: np.ndarray, batch: np.ndarray | None, *, of_counts: bool = False) -> Finding | None:
    """Cells are grouped by their logs and by the total that they were scaled to."""
    level = np.zeros(len(known), dtype=int)
    transforms = history.transform.copy()
    # Normalising between two logs can look like another base, so all cells that were logged twice are one group.
    twice = known & (history.n_logs == 2) & (history.rescaling != 1).any()
    if twice.any():
        transforms[twice] = np.bincount(transforms[twice]).argmax()
    for transform in np.unique(transforms[known & ~twice]):
        alike = known & (transforms == transform)
        level[alike] = _levels(history, alike, None if batch is None else batch[alike])
    groups, member, sizes = np.unique(np.c_[transforms, level][known], axis=0, return_inverse=True, return_counts=True)
    real = sizes >= max(5, 0.002 * known.sum())
    if real.sum() < 2:
        return None
    # The group that was processed properly is the reference, even if it is not the largest.
    proper = (N_LOGS[groups[:, 0]] == 1).astype(int) * 2 + (groups[:, 1] >= 0)
    if of_counts:
        proper = (N_LOGS[groups[:, 0]] == 0).astype(int) * 2 + (groups[:, 1] < 0)
    reference = np.lexsort((sizes, proper, real))[-1]
    cells = np.zeros(len(known), dtype=bool)
    cells[known] = real[member] & (member != reference)
    totals = history.total[known]
    described = [
        f"{sizes[group]:,} cells {_state(groups[group, 0])}"
        + (
            f" with totals near {np.median(totals[member == group]):,.0f}"
            if groups[group, 1] >= 0
            else " and not normalised"
        )
        for group in [reference, *(group for group in np.argsort(-sizes)[:5] if real[group] and group != reference)]
    ]
    return Finding(
        "mixed_scales",
        "; ".join(described),
        Measure("value of one count, as stored", _stored_unit(history), True),
        cells,
        in_counts=of_counts,
    )


def _state(transform: int) -> str:
    bases = [f"{np.exp(base):.0f}" if base != 1 else "e" for base in TRANSFORMS[transform]]
    return STATES[len(bases)] + f" (base {', '.join(bases)})" * bool(set(bases) - {"e"})


def partly_scaled(x: Matrix) -> Finding | None:
    """Scaling genes gives every cell negative values, and leaves it no zeros."""

    def signs(block: Matrix, _: slice) -> np.ndarray:
        cells = as_csr(block)
        return np.c_[per_cell(np.minimum, cells.data, cells, 0), np.diff(cells.indptr) / cells.shape[1]]

    lowest, filled = np.concatenate(list(map_blocks(signs, x))).T
    scaled, plain = lowest < 0, (lowest > 0) & (filled < 0.7)
    if x.shape[1] < 200 or min(scaled.sum(), plain.sum()) < max(5, 0.002 * len(lowest)):
        return None
    evidence = f"{plain.sum():,} cells are mostly zeros and never negative; {scaled.sum():,} cells were scaled"
    return Finding("mixed_scales", evidence, Measure("lowest non-zero value", lowest), scaled)


def _stored_unit(history: History) -> np.ndarray:
    unit = history.unit.copy()
    for index, transform in enumerate(TRANSFORMS):
        chosen = history.transform == index
        for step, base in reversed(list(enumerate(transform))):
            unit[chosen] = np.log1p(unit[chosen]) / base * (history.rescaling[chosen] if step == 1 else 1)
    return unit


def _levels(history: History, cells: np.ndarray, batch: np.ndarray | None) -> np.ndarray:
    """-1 for cells that were never scaled, and otherwise a number for each target."""
    total, unit = history.total[cells], history.unit[cells]
    level, unscaled = np.zeros(len(total), dtype=int), np.abs(unit - 1) < 1e-5
    # A cell whose depth is the target has a unit of 1 too, but few cells do, and they share the others' total.
    if unscaled.all() or robust_spread(np.log(total[unscaled] if unscaled.any() else [1])) > 0.01:
        level[unscaled] = -1
    scaled = np.flatnonzero(level == 0)
    if len(scaled) < 10:
        return level
    logs = np.log(total[scaled])
    exact = len(np.unique(logs.round(3))) < 0.05 * len(logs) + 3 and np.mean(np.diff(np.sort(logs)) < 1e-5) > 0.5
    if not exact:
        # Once genes are dropped, totals vary with the cell's type, and only a wide gap shows another target.
        logs = np.log(unit * history.detected[cells])[scaled]
    order = logs.argsort()
    gaps = np.diff(logs[order])
    cuts = np.flatnonzero(gaps > np.log(SAME_TARGET if exact else 3))
    cuts = cuts[exact | ((cuts > 0.02 * len(logs)) & (cuts < 0.98 * len(logs)))]
    level[scaled[order]] = np.searchsorted(cuts, np.arange(len(logs)))
    if batch is not None and not exact and not len(cuts):
        names, member = np.unique(batch[scaled], return_inverse=True)
        medians = np.array([np.median(logs[member == index]) for index in range(len(names))])
        level[scaled] = (np.abs(medians - np.median(logs)) > np.log(4))[member]
    return level
