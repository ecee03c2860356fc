"""What kind of numbers a matrix holds, told from the numbers alone."""

from typing import Literal

import numpy as np
from scipy import sparse

from ..ops.arrays.matrix import Matrix, spread_rows, take_rows, to_numpy

Kind = Literal["counts", "fractional counts", "logged", "scaled"]

LARGEST_LOG = 30  # a larger value is not a log; this is log2 of a billion
SPARSE_SHARE = 0.5  # a matrix with a lower share of non-zero values is sparse, as sequencing data is
KIND_CELLS = 500  # the cells that are sampled to tell what kind of values a matrix holds
DISTINCT_TOLERANCE = 2e-5  # values with a smaller relative difference count as equal
RARE_QUANTILE = 0.25  # genes are rare up to this quantile of the number of cells that they are detected in
SCALED_RARE_RATIO = 1.25  # genes were scaled if the rare ones have values this many times those of the common ones

# The smallest values of a cell look like the logs of 1, 2 and 3 counts if both of these ratios are within their bounds.
SECOND_OVER_FIRST = (1.02, 1.98)
SECOND_STEP_OVER_FIRST = (0.55, 0.99)
LEAST_LOG_SHARE = 0.6  # the share of the cells that must look so
FEWEST_LOG_CELLS = 5  # the cells with three distinct values that this test needs

# Undoing a log has worked if it gives equal library sizes, or whole multiples of each cell's smallest value.
EQUAL_SPREAD = 1e-3  # values count as equal if their relative standard deviation is below this
TESTED_MULTIPLES = (1.001, 50)  # only the multiples in this range are tested
WHOLE_TOLERANCE = 0.01  # how far a multiple may be from a whole number
LEAST_WHOLE_SHARE = 0.8  # the share of the multiples that must be whole

LOG_DISPERSION = 0.6  # values are logs if the variance over the mean of abundant genes is typically below this
GENES_PER_ABUNDANT = 200  # one in this many detected genes counts as abundant
FEWEST_ABUNDANT = 5  # the least number of genes that count as abundant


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


def sample_cells(x: Matrix, most: int = KIND_CELLS) -> sparse.csr_matrix:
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
    rare, common = (
        detected[seen] <= np.quantile(detected[seen], RARE_QUANTILE),
        detected[seen] > np.median(detected[seen]),
    )
    # A rarely seen gene has low counts where it is seen. Dividing by its deviation makes them the highest.
    level = total / detected[seen]
    if common.any() and np.median(level[rare]) > SCALED_RARE_RATIO * np.median(level[common]):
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
        values[values <= np.repeat(smallest[:, level] * np.float32(1 + DISTINCT_TOLERANCE), sizes)] = np.inf
    return smallest.astype(np.float64)


def shrinking_steps(cells: sparse.csr_matrix) -> np.ndarray | None:
    """Each cell's second smallest value over its smallest. None unless, in most cells, the three smallest values are
    spaced as the logs of 1, 2 and 3 counts are, at any scale."""
    smallest = smallest_values(cells, 3)
    first, second, third = smallest[np.isfinite(smallest[:, 2])].T
    ratio, step_ratio = second / first, (third - second) / (second - first)
    concave = _between(ratio, SECOND_OVER_FIRST) & _between(step_ratio, SECOND_STEP_OVER_FIRST)
    return ratio if len(ratio) >= FEWEST_LOG_CELLS and concave.mean() > LEAST_LOG_SHARE else None


def _between(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    return (values > bounds[0]) & (values < bounds[1])


def _log_of_whole_numbers(cells: sparse.csr_matrix) -> bool:
    """Undoing a logarithm gives equal library sizes, or multiples of each cell's smallest value."""
    sizes = np.diff(cells.indptr)
    starts, sizes = cells.indptr[:-1][sizes > 0], sizes[sizes > 0]
    for base in (np.e, 2, 10):
        values = np.expm1(cells.data.astype(float) * np.log(base))
        totals = np.add.reduceat(values, starts)
        multiples = values / np.repeat(np.minimum.reduceat(values, starts), sizes)
        multiples = multiples[_between(multiples, TESTED_MULTIPLES)]
        if totals.std() < EQUAL_SPREAD * totals.mean():
            return True
        if len(multiples) and np.mean(np.abs(multiples - np.rint(multiples)) < WHOLE_TOLERANCE) > LEAST_WHOLE_SHARE:
            # Normalised counts are multiples too, before any logarithm is undone; they then fail this test.
            return True
    return False


def _less_noisy_than_counts(cells: sparse.csr_matrix) -> bool:
    """Counts vary at least as much as their mean. The logs of abundant genes vary far less."""
    mean = np.asarray(cells.mean(0)).ravel()
    top = np.argsort(mean)[-max(FEWEST_ABUNDANT, int(np.count_nonzero(mean)) // GENES_PER_ABUNDANT) :]
    top = top[mean[top] > 0]
    return bool(np.median(cells[:, top].toarray().var(0) / mean[top]) < LOG_DISPERSION)
