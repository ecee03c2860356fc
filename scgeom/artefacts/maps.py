"""What a stored map shows."""

import numpy as np

from ..ops.arrays.matrix import to_tensor
from ..ops.search.knn import knn
from .finding import Finding, Measure

NEIGHBOURS = 10  # the cells of a neighbourhood, whose shape is measured
SEVERE = 10  # how many times more a region may be enlarged than another


def regular_structure(z: np.ndarray) -> Finding | None:
    """Noisy cells fall on a smooth map like a Poisson process. Streaks, lattices and repeats do not."""
    if len(z) < 200 or z.shape[1] != 2:
        return None
    distances, indices = (part.numpy() for part in knn(to_tensor(z), NEIGHBOURS))
    offsets = (z[indices] - z[:, None]).astype(np.float64)
    short, long = np.linalg.eigvalsh(np.einsum("nki,nkj->nij", offsets, offsets)).T
    flatness, gap = np.sqrt(short.clip(0) / (long + 1e-300)), distances[:, 0] / (distances[:, 3] + 1e-30)
    # Under that process, (gap)² is the least of three uniform numbers: each of these has a chance below 0.1%.
    shape = Measure("short over long axis of each cell's neighbourhood", flatness)
    spacing = Measure("distance to the nearest cell, over that to the 4th", gap)
    patterns = [
        ("lie on streaks", flatness < 0.1, shape),
        ("coincide with another cell", gap < 0.015, spacing),
        ("form a lattice", gap > 0.95, spacing),
    ]
    name, cells, measure = max(patterns, key=lambda pattern: pattern[1].mean())
    if cells.mean() < 0.05:
        return None
    evidence = f"{cells.mean():.0%} of the cells {name}, where chance would give under 0.1%"
    return Finding("regular_structure", evidence, measure, cells, problem=bool(cells.mean() > 0.25))


def distorted_map(logdet: np.ndarray) -> Finding | None:
    enlargement = np.exp((logdet.mean() - logdet.astype(np.float64)) / 2)
    low, high = np.quantile(enlargement, [0.05, 0.95])
    if high / low < SEVERE:
        return None
    evidence = (
        f"the most enlarged 5% of the cells get {high / low:,.0f} times the area of the most shrunken 5%, or more"
    )
    cells = np.abs(np.log(enlargement)) > np.log(SEVERE) / 2
    return Finding(
        "distorted_map", evidence, Measure("area shown, over true size", enlargement, log=True), cells, problem=False
    )
