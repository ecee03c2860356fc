"""The parts of a group that lie apart from each other, on a map or in the data."""

import numpy as np
from scipy.cluster.vq import vq
from scipy.linalg import eigh
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ..ops.arrays.graph import membership
from ..ops.arrays.matrix import spread_rows
from .size import CORE

FEWEST_CELLS = 10  # a smaller group or part is not measured
SMALLEST_PART = 1 / 7  # of the largest; smaller ones are mostly among the outermost tenth, which a size leaves out
MOST_PIECES = 8  # k-means splits a group into this many pieces, which are joined unless a gap lies between them
CELLS_PER_PIECE = 15  # at least, on average; the spread of fewer cannot be measured
# Distances between two pieces, in their deviations along that line. Pieces of one cloud or sheet are about 3.5 apart.
GAPS = (5, 7, 9)


def find_parts(points: np.ndarray) -> list[np.ndarray]:
    """A label for each point at each of the `GAPS`. A group whose gap is borderline is thus measured both ways."""
    count = min(MOST_PIECES, len(points) // CELLS_PER_PIECE)
    if count < 2:
        return [np.zeros(len(points), dtype=int)] * len(GAPS)
    all_scores = _leading_scores(points)
    scores = all_scores[_without_outliers(all_scores)]
    piece = _pieces(scores, count)
    sizes = np.bincount(piece)
    centres = membership(piece).T @ scores / sizes[:, None]
    spreads = np.stack(
        [np.cov(scores[piece == label].T, ddof=0).reshape(scores.shape[1], -1) for label in range(len(sizes))]
    )
    steps = centres[:, None] - centres
    along = np.einsum("abi,aij,abj->ab", steps, spreads, steps)
    gaps = np.square(steps).sum(2) / np.sqrt((along + along.T) / 2 + 1e-300)
    levels, piece = [], vq(all_scores, centres, check_finite=False)[0]
    for gap in GAPS:
        part = connected_components(gaps < gap, directed=False)[1]
        cells = np.bincount(part, sizes)
        large = np.flatnonzero(cells[part] >= min(max(FEWEST_CELLS, SMALLEST_PART * cells.max()), cells.max()))
        joined = part[large[np.square(steps[:, large]).sum(2).argmin(1)]]
        levels.append(np.unique(joined[piece], return_inverse=True)[1])
    return levels


def _without_outliers(scores: np.ndarray) -> np.ndarray:
    """All but the most isolated tenth. A few scattered cells would form a wide piece, which bridges any gap."""
    radius = KDTree(scores).query(scores, [FEWEST_CELLS])[0][:, 0]
    return radius <= np.quantile(radius, CORE)


def _leading_scores(points: np.ndarray) -> np.ndarray:
    """On three principal axes, since in all dimensions any cut through a few cells looks like a gap."""
    centred = points - np.median(points, axis=0)
    radii = np.linalg.norm(centred, axis=1, keepdims=True)
    centred *= np.minimum(1, 3 * np.quantile(radii, 0.9) / (radii + 1e-300))  # outliers must not set an axis
    if centred.shape[1] <= 3:
        return centred
    sample = centred[spread_rows(len(centred), 1000)]
    sample = sample - sample.mean(0)
    narrow = sample.shape[1] <= len(sample)
    gram = sample.T @ sample if narrow else sample @ sample.T
    axes = eigh(gram, subset_by_index=[len(gram) - 3, len(gram) - 1])[1]
    return centred @ (axes if narrow else np.linalg.qr(sample.T @ axes)[0])


def _pieces(scores: np.ndarray, count: int) -> np.ndarray:
    """k-means, started by halving the widest piece again and again. It needs no seed, and ignores the cells' order."""
    piece = np.zeros(len(scores), dtype=int)
    for new in range(1, count):
        member = membership(piece)
        offsets = scores - (member.T @ scores / np.bincount(piece)[:, None])[piece]
        rows = np.flatnonzero(piece == np.bincount(piece, np.square(offsets).sum(1)).argmax())
        piece[rows[offsets[rows] @ np.linalg.eigh(offsets[rows].T @ offsets[rows])[1][:, -1] > 0]] = new
        for _ in range(2):
            piece = np.unique(piece, return_inverse=True)[1]
            piece = vq(scores, membership(piece).T @ scores / np.bincount(piece)[:, None], check_finite=False)[0]
        piece = np.unique(piece, return_inverse=True)[1]
    return piece
