"""Cells of one matrix that were normalised, logged or scaled in different ways."""

import numpy as np

from ..ops.arrays.matrix import Matrix, map_blocks
from ..preprocessing.history import History, per_cell
from ..preprocessing.transforms import N_LOGS, TRANSFORMS, UNKNOWN
from ..preprocessing.values import as_csr
from .finding import Finding, Measure, robust_spread

STATES = ["not logged", "logged", "logged twice", "logged three times"]
# Targets within this factor count as one. Samples scaled to their own medians differ by less if their depth is alike.
SAME_TARGET = 1.5
FEWEST_GENES = 20  # a cell needs this many detected genes, or the median, to tell how it was processed
# A group that was processed differently is reported from this number of cells, and this share of all.
FEWEST_IN_A_GROUP = 5
LEAST_GROUP_SHARE = 0.002
LISTED_GROUPS = 5  # the largest, which the evidence describes
DENSE_SHARE = 0.7  # values are dense from about this share of non-zeros, as after scaling genes
FEWEST_FEATURES = 200  # a narrower matrix is not tested for cells whose genes were scaled

UNIT_TOLERANCE = 1e-5  # a cell may be unnormalised if the value of one count is this close to 1
UNNORMALISED_SPREAD = 0.01  # such cells are, if the standard deviation of their log totals exceeds this
FEWEST_NORMALISED = 10  # fewer normalised cells are not split by target

# If no genes were dropped, each total equals its target. The log totals then take few values, and most are tied.
TOTAL_DECIMALS = 3  # they are rounded to this many before their distinct values are counted
TARGETS_PER_CELL = 0.05  # those are few if they number under this share of the cells, plus `EXTRA_TARGETS`
EXTRA_TARGETS = 3
TOTAL_TOLERANCE = 1e-5  # two that differ by less are tied
# Otherwise, another target shows as a gap of this factor that leaves this share of the cells on either side.
LEAST_GAP = 3
LEAST_SIDE_SHARE = 0.02
BATCH_FOLD = 4  # without a gap, a batch has another target if its median is off by over this factor


def informative_cells(history: History) -> np.ndarray:
    """The cells with enough detected genes to tell how they were processed."""
    return history.detected >= max(1, min(FEWEST_GENES, np.median(history.detected)))


def mixed_counts(history: History, batch: np.ndarray | None) -> Finding | None:
    """Cells that were logged or scaled, in a matrix that should hold counts."""
    known = informative_cells(history) & (history.transform != UNKNOWN)
    return mixed_scales(history, known, batch, of_counts=True) if known.any() else None


def mixed_scales(
    history: History, known: np.ndarray, batch: np.ndarray | None, *, of_counts: bool = False
) -> Finding | None:
    """Cells are grouped by their logs and by the total that they were scaled to."""
    level = np.zeros(len(known), dtype=int)
    transforms = history.transform.copy()
    # Normalising between two logs can look like another base, so all cells that were logged twice are one group.
    twice = known & (history.n_logs == 2) & (history.rescaling != 1).any()
    if twice.any():
        transforms[twice] = np.bincount(transforms[twice]).argmax()
    for transform in np.unique(transforms[known & ~twice]):
        alike = known & (transforms == transform)
        level[alike] = _target_groups(history, alike, None if batch is None else batch[alike])
    groups, member, sizes = np.unique(np.c_[transforms, level][known], axis=0, return_inverse=True, return_counts=True)
    real = sizes >= max(FEWEST_IN_A_GROUP, LEAST_GROUP_SHARE * known.sum())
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
        for group in [
            reference,
            *(group for group in np.argsort(-sizes)[:LISTED_GROUPS] if real[group] and group != reference),
        ]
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
    scaled, plain = lowest < 0, (lowest > 0) & (filled < DENSE_SHARE)
    if x.shape[1] < FEWEST_FEATURES or min(scaled.sum(), plain.sum()) < max(
        FEWEST_IN_A_GROUP, LEAST_GROUP_SHARE * len(lowest)
    ):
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


def _target_groups(history: History, cells: np.ndarray, batch: np.ndarray | None) -> np.ndarray:
    """-1 for cells that were never scaled, and otherwise a number for each target."""
    total, unit = history.total[cells], history.unit[cells]
    level, unscaled = np.zeros(len(total), dtype=int), np.abs(unit - 1) < UNIT_TOLERANCE
    # A cell whose depth is the target has a unit of 1 too, but few cells do, and they share the others' total.
    if unscaled.all() or robust_spread(np.log(total[unscaled] if unscaled.any() else [1])) > UNNORMALISED_SPREAD:
        level[unscaled] = -1
    scaled = np.flatnonzero(level == 0)
    if len(scaled) < FEWEST_NORMALISED:
        return level
    logs = np.log(total[scaled])
    few_values = len(np.unique(logs.round(TOTAL_DECIMALS))) < TARGETS_PER_CELL * len(logs) + EXTRA_TARGETS
    exact = few_values and np.mean(np.diff(np.sort(logs)) < TOTAL_TOLERANCE) > 0.5
    if not exact:
        # Once genes are dropped, totals vary with the cell's type, and only a wide gap shows another target.
        logs = np.log(unit * history.detected[cells])[scaled]
    order = logs.argsort()
    gaps = np.diff(logs[order])
    cuts = np.flatnonzero(gaps > np.log(SAME_TARGET if exact else LEAST_GAP))
    cuts = cuts[exact | ((cuts > LEAST_SIDE_SHARE * len(logs)) & (cuts < (1 - LEAST_SIDE_SHARE) * len(logs)))]
    level[scaled[order]] = np.searchsorted(cuts, np.arange(len(logs)))
    if batch is not None and not exact and not len(cuts):
        names, member = np.unique(batch[scaled], return_inverse=True)
        medians = np.array([np.median(logs[member == index]) for index in range(len(names))])
        level[scaled] = (np.abs(medians - np.median(logs)) > np.log(BATCH_FOLD))[member]
    return level
