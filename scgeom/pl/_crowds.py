"""Drawing very many cells: most lie under others, and leaving those out does not change the picture."""

from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np
from matplotlib.collections import Collection, PathCollection
from matplotlib.path import Path
from matplotlib.transforms import Affine2D

MOST_DRAWN = 150_000  # with more cells, those that others hide are left out
SQUARES = 450  # along the map's longer side
COVERING_DOT = 4.0  # the size of a dot that covers a square
# With any of these keywords, hidden cells can still change the picture.
NEED_ALL_CELLS = ("alpha", "edges", "arrows", "components", "dimensions")
SMALL_DOT = 25.0  # up to this size a dot is under 1 mm wide, and nobody can tell it from an octagon
OCTAGON = Path.unit_regular_polygon(8).transformed(Affine2D().scale(0.2635))  # with the area of the marker "."
LARGEST_DOT = 60  # the size of a dot on a map of few cells
TOTAL_DOT_AREA = 120_000  # by scanpy's rule, a dot's size is this over the number of cells
EXTENT_SAMPLE = 20_000  # about this many cells give the extent of the squares
EXTENT_QUANTILES = [0.001, 0.999]  # which lies between these quantiles of their coordinates


def dot_size(n: int, largest: float, area: float = TOTAL_DOT_AREA) -> float:
    """scanpy's rule. With more than `MOST_DRAWN` cells, a size that lets `uncovered` leave out the hidden ones."""
    return min(area / n, largest) if n <= MOST_DRAWN else COVERING_DOT


def simplify_dots(artists: Iterable[Collection]) -> None:
    """Straight edges are drawn much faster than curves."""
    for dots in artists:
        if isinstance(dots, PathCollection) and dots.get_sizes().max(initial=0) <= SMALL_DOT:
            dots.set_paths([OCTAGON])


def can_thin(z: np.ndarray, options: Mapping[str, Any]) -> bool:
    per_cell = any(isinstance(value, Sized) and len(value) == len(z) for value in options.values())
    special = any(options.get(name) for name in NEED_ALL_CELLS) or options.get("projection") == "3d"
    return (
        len(z) > MOST_DRAWN and not (per_cell or special) and options.get("s", options.get("size", 0)) >= COVERING_DOT
    )


def uncovered(z: np.ndarray, shown: np.ndarray, height: np.ndarray | None) -> np.ndarray:
    """The row of the top cell in each square of a fine grid. Cells rank by `shown`, then `height`, then order."""
    if not (mapped := ~np.isnan(z[:, 0])).all():
        rows = np.flatnonzero(mapped)
        return rows[uncovered(z[rows], shown[rows], None if height is None else height[rows])]
    low, high = np.quantile(z[:: len(z) // EXTENT_SAMPLE + 1, :2], EXTENT_QUANTILES, axis=0)
    square = np.floor((z[:, :2] - low) * (SQUARES / ((high - low).max() or 1)))
    outside = (np.abs(square - SQUARES / 2) >= SQUARES).any(1)
    index = (square.clip(-SQUARES / 2, 1.5 * SQUARES) + SQUARES / 2).astype(np.int64) @ [2 * SQUARES + 1, 1]
    order = np.arange(len(z)) if height is None else np.argsort(np.nan_to_num(height, nan=-np.inf))
    rank, top = np.empty_like(order), np.full(index.max() + 1, -1)
    rank[order] = np.arange(len(z))
    rank += len(z) * shown
    np.maximum.at(top, index, rank)
    return np.flatnonzero((top[index] == rank) | outside)
