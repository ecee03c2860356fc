"""The islands of a map: finding them, and placing them so that they keep their arrangement and do not meet."""

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ..ops.arrays.matrix import spread_rows

MOST_PIXELS = 250  # along the map's longer side; a narrower gap is not seen in a figure either
SMALLEST_ISLAND = 8  # the cells of a smaller component are outliers
SMALLEST_SHARE = 1 / 5000  # and so are those of a component with less than this share of all cells
LINKED_CELLS = 20_000  # the most cells whose neighbours on the map are searched
GAP = 0.025  # between two islands, relative to the side of a square of all islands' area
FULL_GAP_ISLANDS = 10  # with more islands the gap shrinks, or gaps would take up most of the map


def spacing(z: np.ndarray, neighbour: int) -> float:
    """The median distance from a cell to its `neighbour`-th nearest neighbour."""
    sample = z[spread_rows(len(z), 5000)]
    found = KDTree(sample).query(sample[:: 1 + len(sample) // 500], [min(neighbour + 1, len(sample))])[0]
    return float(np.median(found)) * (len(sample) / len(z)) ** 0.5


def find_islands(z: np.ndarray) -> np.ndarray:
    """Each cell's island, from the pixels that hold cells. Outliers are assigned to the nearest island."""
    low, high = np.quantile(z[spread_rows(len(z), 20_000)], [0.001, 0.999], axis=0)
    margin = 0.5 * (high - low).max()
    inside = z.clip(low - margin, high + margin)
    pixel_width = max(spacing(z, SMALLEST_ISLAND), 2 * margin / MOST_PIXELS, 1e-30)
    pixel = tuple(((inside - inside.min(0)) / pixel_width).astype(int).T)
    occupied = np.zeros([axis.max() + 1 for axis in pixel], dtype=bool)
    occupied[pixel] = True
    labels = ndimage.label(occupied, np.ones((3, 3)))[0]
    labels = _joined_by_neighbours(z, labels[pixel])[labels]
    cells = np.bincount(labels[pixel])
    small = cells[labels] < min(max(SMALLEST_ISLAND, SMALLEST_SHARE * len(z)), cells.max())
    nearest = ndimage.distance_transform_edt(small, return_distances=False, return_indices=True)
    return np.unique(labels[tuple(nearest)][pixel], return_inverse=True)[1]


def _joined_by_neighbours(z: np.ndarray, patch: np.ndarray) -> np.ndarray:
    """A new label for each `patch` of pixels. Patches are joined if two of their cells are each other's neighbours.

    A sparse population falls into several patches, although its gaps are no wider than the spacing of its cells.
    """
    rows, count = spread_rows(len(z), LINKED_CELLS), patch.max() + 1
    nearest = KDTree(z[rows]).query(z[rows], range(1, min(SMALLEST_ISLAND, len(rows)) + 1))[1]
    own, other = np.nonzero(patch[rows][nearest] != patch[rows, None])
    other = nearest[own, other]
    mutual = (nearest[other] == own[:, None]).any(1)
    links = sparse.coo_matrix(
        (np.ones(mutual.sum()), (patch[rows[own[mutual]]], patch[rows[other[mutual]]])), (count, count)
    )
    return connected_components(links, directed=False)[1]


def arrange(shapes: list[np.ndarray], origins: np.ndarray, area: float) -> np.ndarray:
    """Where to put each island's centre. `shapes` are their cells about those centres, and `area` is their total.

    The islands start from their `origins`, moved closer to leave little empty space, and push each other apart.
    """
    gap = GAP * area**0.5 * min(1, (FULL_GAP_ISLANDS / len(shapes)) ** 0.25)
    outlines = [_outline(shape, gap) for shape in shapes]
    island = np.repeat(np.arange(len(shapes)), [len(outline) for outline in outlines])
    points, mass = np.concatenate(outlines), np.bincount(island)
    middle = np.average(origins, axis=0, weights=mass)
    centres = origins - middle
    spread = np.sqrt(np.average(np.square(centres).sum(1), weights=mass))
    centres *= min(1, 0.5 * (mass.sum() * gap**2) ** 0.5 / (spread + 1e-30))
    while True:
        pairs = KDTree(points + centres[island]).query_pairs(2 * gap, output_type="ndarray")
        a, b = island[pairs].T
        a, b = np.divmod(np.unique((a * len(shapes) + b)[a != b]), len(shapes))
        if not len(a):
            return centres + middle
        # Along the line between their origins, so that each stays on its side of the other.
        push = origins[a] - origins[b] + 1e-9
        push *= (gap / np.linalg.norm(push, axis=1) / (mass[a] + mass[b]))[:, None]
        np.add.at(centres, a, push * mass[b, None])
        np.add.at(centres, b, -push * mass[a, None])


def _outline(shape: np.ndarray, gap: float) -> np.ndarray:
    """The corners of a grid that stand for an island. Where it is sparse, they fill the space between its cells."""
    cells = shape[spread_rows(len(shape), 500)]
    radius = KDTree(shape).query(cells, [min(4, len(shape))])[0][:, 0]
    radius = np.minimum(radius, 2 * np.median(radius))
    # Two rings of eight points about each cell, within the distance to its third neighbour.
    rings = np.outer([0.4, 0.8], np.exp(2j * np.pi * np.arange(8) / 8)).ravel()
    around = cells[:, None] + radius[:, None, None] * np.c_[rings.real, rings.imag]
    corners = (np.r_[shape, around.reshape(-1, 2)] / gap).round()
    found = np.unique(corners[:, 0] + 1j * corners[:, 1])
    return np.c_[found.real, found.imag] * gap
