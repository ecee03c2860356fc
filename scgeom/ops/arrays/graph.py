"""Sparse graphs, as SciPy's CSR matrices."""

import numpy as np
from scipy import sparse
from torch import Tensor

from ..runtime.compiled import compiled
from ..runtime.threads import in_parallel, spans
from .hashing import row_hashes
from .matrix import Matrix, map_blocks

PARTNER_DRAWS = 16  # the neighbours that `aggregate` draws for each cell, whose groups it may join
JOIN_ROUNDS = 2  # the times that a cell without a group tries each of them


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


def row_normalised(graph: sparse.csr_matrix) -> sparse.csr_matrix:
    """Each row divided by its sum: the transition probabilities of a random walk."""
    return (sparse.diags(1 / row_sums(graph)) @ graph).tocsr()


def chosen_edges(values: np.ndarray, indices: np.ndarray, chosen: np.ndarray) -> sparse.csr_matrix:
    """The square matrix with `values[i, j]` in row i and column `indices[i, j]`, wherever `chosen[i, j]` is true."""
    n = len(indices)
    return sparse.csr_matrix((values[chosen], indices[chosen], np.r_[0, chosen.sum(1).cumsum()]), (n, n))


def weighted_draws(graph: sparse.csr_matrix, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` columns for each row, each about as often as its weight says. No row may be empty."""
    drawn, offsets = np.empty((graph.shape[0], count), np.int32), rng.random(graph.shape[0])
    arrays = graph.indptr.astype(np.int64), graph.indices, graph.data, offsets, drawn
    in_parallel(lambda rows: _draw(*arrays, rows.start, rows.stop), spans(len(drawn), 8192))
    return drawn


@compiled
def _draw(
    first: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    drawn: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Systematic sampling: one random offset for each row, then equal steps."""
    count = drawn.shape[1]
    for row in range(start, stop):
        total, running, filled, last = 0.0, 0.0, 0, first[row + 1] - 1
        for edge in range(first[row], last + 1):
            total += weights[edge]
        for edge in range(first[row], last + 1):
            running += weights[edge]
            until = count if edge == last else min(count, int(count * running / total + offsets[row]))
            while filled < until:
                drawn[row, filled] = columns[edge]
                filled += 1


def thinned(graph: sparse.csr_matrix, least: float, rng: np.random.Generator) -> sparse.csr_matrix:
    """Sparsify `graph`: an edge lighter than `least` gets that weight or is dropped, keeping its expected weight.

    Both its ends draw the same number, which keeps the graph symmetric. The result sums to 1.
    """
    keys = rng.integers(2**32, size=graph.shape[0], dtype=np.uint32) | np.uint32(1)

    def of_block(part: sparse.csr_matrix, rows: slice) -> sparse.csr_matrix:
        drawn = (np.repeat(keys[rows], np.diff(part.indptr)) * keys[part.indices]).astype(np.float32)
        weights = np.maximum(part.data, least) * (drawn < part.data * np.float32(2**32 / least))
        part = sparse.csr_matrix((weights, part.indices.copy(), part.indptr.copy()), part.shape)
        part.eliminate_zeros()
        return part.copy()

    thin = sparse.vstack(list(map_blocks(of_block, graph, densifies=False)), format="csr")
    thin.data /= thin.data.sum(dtype=float)
    return thin


def without_empty_rows(graph: sparse.csr_matrix) -> sparse.csr_matrix:
    """A cell without edges gets one to itself."""
    empty = row_sums(graph) == 0
    return (graph + sparse.diags(empty.astype(graph.dtype))).tocsr() if empty.any() else graph


def aggregate(graph: sparse.csr_matrix, size: float, rng: np.random.Generator) -> sparse.csr_matrix:
    """A (cells, groups) matrix of ones: groups of about `size` cells grow along strong edges from random seeds."""
    n = graph.shape[0]
    group = np.where(rng.random(n) < 1 / size, np.arange(n), -1)
    partners = weighted_draws(graph, PARTNER_DRAWS, rng)
    for column in np.tile(rng.permutation(PARTNER_DRAWS), JOIN_ROUNDS):
        free = np.flatnonzero(group < 0)
        group[free] = group[partners[free, column]]
    return membership(np.where(group < 0, np.arange(n), group))


def check_distinct(x: Tensor) -> None:
    if not any((block != x[0]).any() for block in x.split(1024)):
        raise ValueError("All cells are identical, so there is nothing to map. Check the input.")


def distinct_rows(x: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The rows that repeat no earlier one (or all, if those are under 3), and each row's place among them."""
    first = first_duplicates(x)
    kept = np.flatnonzero(first == np.arange(len(x)))
    return (kept, np.searchsorted(kept, first)) if len(kept) >= 3 else (np.arange(len(x)), first)


def first_duplicates(x: Matrix) -> np.ndarray:
    """For each row, the first row that equals it. Rows are compared by a 64-bit hash."""
    _, first, inverse = np.unique(row_hashes(x), return_index=True, return_inverse=True)
    return first[inverse]
