"""What kind of numbers a matrix holds, told from the numbers alone."""

from typing import Literal

import numpy as np
from scipy import sparse

from ..ops.arrays.matrix import Matrix, spread_rows, take_rows, to_numpy

Kind = Literal["counts", "fractional counts", "logged", "scaled"]

LARGEST_LOG = 30  # log2 of a billion


def as_csr(block: Matrix) -> sparse.csr_matrix:
    """Float32 CSR with one entry for each non-zero. It may share memory with `block`, so never write to it."""
    if not sparse.issparse(block):
        # SciPy's own conversion goes through coordinates, and takes several times as long.
        values = to_numpy(block)
        filled = values != 0
        columns = np.broadcast_to(np.arange(values.shape[1], dtype=np.int32), values.shape)[filled]
        starts = np.r_[0, np.count_nonzero(filled, axis=1).cumsum()]
        return sparse.csr_matrix((values[filled], columns, starts), shape=values.shape)
    result = block = block.tocsr()
    if not isinstance(block, sparse.csr_matrix) or block.dtype != np.float32:
        result = sparse.csr_matrix((to_numpy(block.data), block.indices, block.indptr), shape=block.shape)
    if not (result.has_canonical_format and (result.data != 0).all()):
        result = result.copy()
        result.sum_duplicates()
        result.eliminate_zeros()
    return result


def library_sizes(cells: sparse.csr_matrix, counted: np.ndarray | None = None) -> np.ndarray:
    """Each cell's total over the columns `counted`, or over all."""
    if counted is not None and len(counted) < cells.shape[1]:
        cells = cells[:, counted]
    sizes = np.zeros(cells.shape[0], dtype=np.float32)
    filled = np.diff(cells.indptr) > 0
    sizes[filled] = np.add.reduceat(cells.data, cells.indptr[:-1][filled])
    return sizes


def nonzero_share(cells: sparse.csr_matrix) -> float:
    return cells.nnz / max(cells.shape[0] * cells.shape[1], 1)


def sample_cells(x: Matrix, most: int = 500) -> sparse.csr_matrix:
    return as_csr(take_rows(x, spread_rows(x.shape[0], most)))


def kind_of_values(cells: sparse.csr_matrix) -> Kind:
    values = cells.data
    if (values < 0).any():
        return "scaled"
    if (values == np.rint(values)).all():
        return "counts"
    detected = np.bincount(cells.indices, minlength=cells.shape[1])
    seen = detected > 0
    total = np.bincount(cells.indices, values, cells.shape[1])[seen]
    rare, common = (detected[seen] <= np.quantile(detected[seen], 0.25), detected[seen] > np.median(detected[seen]))
    # A rarely seen gene has low counts where it is seen. Dividing by its deviation makes them the highest.
    level = total / detected[seen]
    if common.any() and np.median(level[rare]) > 1.25 * np.median(level[common]):
        return "scaled"
    if shrinking_steps(cells) is not None:
        return "logged"
    if values.max() < LARGEST_LOG and (_log_of_whole_numbers(cells) or _less_noisy_than_counts(cells)):
        return "logged"
    return "fractional counts"


def smallest_values(cells: sparse.csr_matrix, count: int) -> np.ndarray:
    """Each cell's `count` smallest distinct non-zero values, filled up with infinity."""
    sizes, values = np.diff(cells.indptr), cells.data.copy()
    smallest = np.full((cells.shape[0], count), np.inf, dtype=np.float32)
    for level in range(count if cells.nnz else 0):
        smallest[sizes > 0, level] = np.minimum.reduceat(values, cells.indptr[:-1][sizes > 0])
        values[values <= np.repeat(smallest[:, level] * np.float32(1 + 2e-5), sizes)] = np.inf
    return smallest.astype(np.float64)


def shrinking_steps(cells: sparse.csr_matrix) -> np.ndarray | None:
    """If most cells' smallest values step up as the logs of 1, 2 and 3 counts do, at any scale: each one's ratio of
    the second to the first."""
    smallest = smallest_values(cells, 3)
    first, second, third = smallest[np.isfinite(smallest[:, 2])].T
    ratio, slowing = second / first, (third - second) / (second - first)
    concave = (ratio > 1.02) & (ratio < 1.98) & (slowing > 0.55) & (slowing < 0.99)
    return ratio if len(ratio) >= 5 and concave.mean() > 0.6 else None


def _log_of_whole_numbers(cells: sparse.csr_matrix) -> bool:
    """Undoing a logarithm gives equal library sizes, or multiples of each cell's smallest value."""
    sizes = np.diff(cells.indptr)
    starts, sizes = cells.indptr[:-1][sizes > 0], sizes[sizes > 0]
    for base in (np.e, 2, 10):
        values = np.expm1(cells.data.astype(float) * np.log(base))
        totals = np.add.reduceat(values, starts)
        multiples = values / np.repeat(np.minimum.reduceat(values, starts), sizes)
        multiples = multiples[(multiples > 1.001) & (multiples < 50)]
        if totals.std() < 1e-3 * totals.mean():
            return True
        if len(multiples) and np.mean(np.abs(multiples - np.rint(multiples)) < 0.01) > 0.8:
            # Normalised counts are multiples too, before any logarithm is undone; they then fail this test.
            return True
    return False


def _less_noisy_than_counts(cells: sparse.csr_matrix) -> bool:
    """Counts vary at least as much as their mean. The logs of abundant genes vary far less."""
    mean = np.asarray(cells.mean(0)).ravel()
    top = np.argsort(mean)[-max(5, int(np.count_nonzero(mean)) // 200) :]
    top = top[mean[top] > 0]
    return bool(np.median(cells[:, top].toarray().var(0) / mean[top]) < 0.6)
