"""Sparse graphs, as SciPy's CSR matrices."""

import numpy as np
from scipy import sparse
from torch import Tensor

from .hashing import row_hashes
from .matrix import Matrix


def as_graph(values: Tensor, indices: Tensor, n_columns: int | None = None) -> sparse.csr_matrix:
    """The matrix with `values[i, j]` in row i and column `indices[i, j]`."""
    n, k = indices.shape
    parts = (values.detach().cpu().numpy().ravel(), indices.cpu().numpy().ravel(), np.arange(0, n * k + 1, k))
    return sparse.csr_matrix(parts, shape=(n, n_columns or n), copy=True)


def membership(group: np.ndarray) -> sparse.csr_matrix:
    """The (cells, groups) matrix with a one at each cell's group. Groups without a cell get no column."""
    columns = np.unique(group, return_inverse=True)[1]
    return sparse.csr_matrix((np.ones(len(group), np.float32), columns, np.arange(len(group) + 1)))


def row_sums(graph: sparse.csr_matrix) -> np.ndarray:
    return graph @ np.ones(graph.shape[1], dtype=graph.dtype)


def weighted_draws(graph: sparse.csr_matrix, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` columns for each row, each about as often as its weight says. No row may be empty."""
    n, lengths = graph.shape[0], np.diff(graph.indptr)
    running = np.cumsum(graph.data / np.repeat(row_sums(graph), lengths), dtype=np.float64)
    # Systematic sampling: one random offset for each row, then equal steps.
    before = np.r_[0, running[graph.indptr[1:-1] - 1]]
    drawn = np.minimum((count * (running - np.repeat(before - rng.random(n) / count, lengths))).astype(np.int64), count)
    drawn[graph.indptr[1:] - 1] = count
    drawn += np.repeat(count * np.arange(n), lengths)
    return np.repeat(graph.indices, np.diff(drawn, prepend=0)).reshape(n, count)


def without_empty_rows(graph: sparse.csr_matrix) -> sparse.csr_matrix:
    """A cell without edges gets one to itself."""
    empty = row_sums(graph) == 0
    return (graph + sparse.diags(empty.astype(graph.dtype))).tocsr() if empty.any() else graph


def aggregate(graph: sparse.csr_matrix, size: float, rng: np.random.Generator) -> sparse.csr_matrix:
    """A (cells, groups) matrix of ones: groups of about `size` cells grow along strong edges from random seeds."""
    n = graph.shape[0]
    group = np.where(rng.random(n) < 1 / size, np.arange(n), -1)
    partners = weighted_draws(graph, 16, rng)
    for column in np.tile(rng.permutation(16), 2):
        free = np.flatnonzero(group < 0)
        group[free] = group[partners[free, column]]
    return membership(np.where(group < 0, np.arange(n), group))


def check_distinct(x: Tensor) -> None:
    if not any((block != x[0]).any() for block in x.split(1024)):
        raise ValueError("All cells are identical, so there is nothing to map. Check the input.")


def distinct_rows(x: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The rows that repeat no earlier one (or all, if those are under 3), and each row's place among them."""
    first = first_twins(x)
    kept = np.flatnonzero(first == np.arange(len(x)))
    return (kept, np.searchsorted(kept, first)) if len(kept) >= 3 else (np.arange(len(x)), first)


def first_twins(x: Matrix) -> np.ndarray:
    """For each row, the first row that equals it. Rows are compared by a 64-bit hash."""
    _, first, inverse = np.unique(row_hashes(x), return_index=True, return_inverse=True)
    return first[inverse]
