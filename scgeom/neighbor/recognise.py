"""What the distances of another tool's neighbour graph say about the data that it was built on."""

import numpy as np
from scipy import sparse
from scipy.spatial import distance
from torch import Tensor

from ..ops.arrays.graph import first_duplicates
from ..ops.arrays.matrix import Matrix, spread_rows, take_rows, to_tensor
from ..ops.runtime.threads import spans
from ..ops.search.knn import METRICS, for_metric, in_metric, knn_among

CHECKED_VALUES = 2**25  # one edge of every cell is measured, as long as their rows hold no more values than this
SEARCHED_CELLS = 200  # whose true neighbours are found, to compare with the graph's
SCIPY_METRICS = ("braycurtis", "canberra", "chebyshev")  # scanpy offers these too, and they need no parameters
FIRST_CELLS = 100  # these are checked before all others, and no fewer are checked however wide the data
RELATIVE_ERROR = 1e-3  # the error allowed in a distance, as a share of itself plus the median one
ANGLE_ERROR = 1e-6  # the further error allowed for cosine and correlation distances
RANK_FACTOR = 2  # an edge of a cell with k edges is short if it reaches no further than its neighbour of this times k
REACH_MARGIN = 1.001  # the factor by which it may exceed that distance
SHORT_SHARE = 0.9  # a graph joins the nearest cells if more than this share of its edges are short


def longest_edges(distances: sparse.csr_matrix) -> np.ndarray:
    """For each cell, the number of its edges and the length of the longest. Reordering cells changes neither."""
    return np.column_stack([np.diff(distances.indptr), distances.max(axis=1).toarray().ravel()])


def distances_fit(distances: sparse.csr_matrix, metric: str, x: Matrix) -> bool:
    """Whether the stored distances are those between the rows of `x`, but for rounding."""
    cells = np.flatnonzero(np.diff(distances.indptr))
    cells = cells[spread_rows(len(cells), max(FIRST_CELLS, CHECKED_VALUES // x.shape[1]))]
    entries = distances.indptr[cells + 1] - 1
    stored, typical = distances.data[entries], np.median(distances.data[entries]) if len(cells) else 0
    # A few cells go first, since most wrong inputs show there.
    for part in (spread_rows(len(cells), FIRST_CELLS), *spans(len(cells), CHECKED_VALUES // x.shape[1] // 4)):
        rows, position = np.unique(np.r_[cells[part], distances.indices[entries[part]]], return_inverse=True)
        cells_at_ends = to_tensor(take_rows(x, rows))[position]
        gaps = np.abs(_paired_distances(cells_at_ends, metric) - stored[part])
        # Angles in single precision have an error that does not shrink with the angle.
        allowed = RELATIVE_ERROR * (stored[part] + typical) + ANGLE_ERROR * (metric in ("cosine", "correlation"))
        if not (gaps <= allowed).all():
            return False
    return True


def can_measure(metric: object) -> bool:
    return metric in METRICS or metric in SCIPY_METRICS


def _paired_distances(ends: Tensor, metric: str) -> np.ndarray:
    """Between each row of the first half and its partner in the second."""
    if metric in SCIPY_METRICS:
        return np.array([getattr(distance, metric)(a, b) for a, b in zip(*np.split(ends.double().numpy(), 2))])
    a, b = for_metric(ends, metric).double().tensor_split(2)
    return in_metric((a - b).norm(p=METRICS[metric], dim=1), metric).numpy()


def short_rows(distances: sparse.csr_matrix, n_neighbors: int, x: Matrix) -> bool:
    """Whether some cells have fewer neighbours than the search gave them. Copies lose those at distance zero."""
    edges = distances.tocoo()
    lengths = np.bincount(edges.row[edges.row != edges.col], minlength=x.shape[0])
    usual = max(min(n_neighbors, len(lengths)) - 1, np.quantile(lengths, 0.5, method="lower"))
    if lengths.max() > n_neighbors or (lengths >= usual).all():
        return False
    first = first_duplicates(x)
    return bool(((lengths < usual) & (np.bincount(first)[first] == 1)).any())


def joins_the_nearest(distances: sparse.csr_matrix, metric: str, x: Matrix) -> bool:
    """Whether a cell's edges go to its nearest cells, unlike in a graph that is balanced over batches."""
    cells = np.flatnonzero(np.diff(distances.indptr))
    cells = cells[spread_rows(len(cells), SEARCHED_CELLS)]
    if not len(cells):
        return True
    points, rows = to_tensor(x), distances[cells]
    lengths = np.diff(rows.indptr)
    nearest = knn_among(
        points[cells], points, min(RANK_FACTOR * lengths.max() + 1, len(points)), metric=metric
    ).distances
    # An approximate search misses some, so an edge may be as long as that to twice as many neighbours.
    reach = nearest.numpy()[np.arange(len(cells)), np.minimum(RANK_FACTOR * lengths, nearest.shape[1] - 1)]
    return bool(np.mean(rows.data <= REACH_MARGIN * np.repeat(reach, lengths)) > SHORT_SHARE)
