"""What a stored map shows."""

import numpy as np

from ..ops.arrays.matrix import to_tensor
from ..ops.search.knn import knn
from .finding import Finding, Measure

NEIGHBOURS = 10  # the cells of a neighbourhood, whose shape is measured
SEVERE_RATIO = 10  # a map is distorted if it enlarges some cells this many times more than others
TAIL_SHARE = 0.05  # the most and the least enlarged cells, which are compared
FEWEST_CELLS = 200  # a smaller map is not tested for regular structure
STREAK_AXIS_RATIO = 0.1  # a neighbourhood is a streak if its short axis over its long one is below this
# The distance to the nearest cell over that to the 4th: below the first, cells coincide; above the second, they form a
# lattice.
COINCIDENT_RATIO = 0.015
LATTICE_RATIO = 0.95
NOTE_SHARE = 0.05  # the share of cells in a pattern from which it is reported
PROBLEM_SHARE = 0.25  # the share above which it is a problem


def regular_structure(z: np.ndarray) -> Finding | None:
    """Noisy cells fall on a smooth map like a Poisson process. Streaks, lattices and repeats do not."""
    if len(z) < FEWEST_CELLS or z.shape[1] != 2:
        return None
    distances, indices = (part.numpy() for part in knn(to_tensor(z), NEIGHBOURS))
    offsets = (z[indices] - z[:, None]).astype(np.float64)
    short, long = np.linalg.eigvalsh(np.einsum("nki,nkj->nij", offsets, offsets)).T
    axis_ratio, gap = np.sqrt(short.clip(0) / (long + 1e-300)), distances[:, 0] / (distances[:, 3] + 1e-30)
    # In a Poisson process, gap² is the least of three uniform numbers. Each pattern then has a chance below 0.1%.
    shape = Measure("short over long axis of each cell's neighbourhood", axis_ratio)
    spacing = Measure("distance to the nearest cell, over that to the 4th", gap)
    patterns = [
        ("lie on streaks", axis_ratio < STREAK_AXIS_RATIO, shape),
        ("coincide with another cell", gap < COINCIDENT_RATIO, spacing),
        ("form a lattice", gap > LATTICE_RATIO, spacing),
    ]
    name, cells, measure = max(patterns, key=lambda pattern: pattern[1].mean())
    if cells.mean() < NOTE_SHARE:
        return None
    evidence = f"{cells.mean():.0%} of the cells {name}, where chance would give under 0.1%"
    return Finding("regular_structure", evidence, measure, cells, problem=bool(cells.mean() > PROBLEM_SHARE))


def distorted_map(logdet: np.ndarray) -> Finding | None:
    enlargement = np.exp((logdet.mean() - logdet.astype(np.float64)) / 2)
    low, high = np.quantile(enlargement, [TAIL_SHARE, 1 - TAIL_SHARE])
    if high / low < SEVERE_RATIO:
        return None
    evidence = (
        f"the most enlarged {TAIL_SHARE:.0%} of the cells get {high / low:,.0f} times the area of the most shrunken "
        f"{TAIL_SHARE:.0%}, or more"
    )
    cells = np.abs(np.log(enlargement)) > np.log(SEVERE_RATIO) / 2
    return Finding(
        "distorted_map", evidence, Measure("area shown, over true size", enlargement, log=True), cells, problem=False
    )
