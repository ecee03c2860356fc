"""Downsampling each cell to one depth and splitting its counts in two, averaged exactly over all possible draws.

Two halves of a cell share its biology and not their counting noise. What they are expected to hold does not depend on
how deeply the cell was sequenced. Taking the expectation, in place of one draw, wastes none of a deep cell's counts.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.special import gammaln

TAIL = 6  # standard deviations of a draw that are summed over, to either side; the rest has no weight to speak of


def expected_halves(counts: sparse.csr_matrix, totals: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """For each stored count, the expectation of log1p(A) and of log1p(A) log1p(B), where A and B are its halves.

    `counts` are whole numbers. `totals` may include genes that `counts` lacks, and none is below the even `depth`.
    """
    rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    # A cell has few distinct counts, and each is worked out once.
    spans = counts.max(1).toarray().ravel() + 1
    starts = spans.cumsum() - spans
    keys = starts[rows] + counts.data
    distinct, entry = _distinct(keys, int(spans.sum()))
    cell = np.searchsorted(starts, distinct, side="right") - 1
    found = _downsampled(distinct - starts[cell], totals[cell], depth).astype(np.float32)
    return found[0][entry], found[1][entry]


def _distinct(keys: np.ndarray, span: int) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with its inverse, but without a sort if the keys lie close together."""
    if span > 4 * len(keys):
        return np.unique(keys, return_inverse=True)
    present = np.zeros(span, dtype=bool)
    present[keys] = True
    return np.flatnonzero(present), (present.cumsum() - 1)[keys]


def _downsampled(count: np.ndarray, total: np.ndarray, depth: int) -> np.ndarray:
    def halves(first: np.ndarray, kept: np.ndarray) -> np.ndarray:
        return np.stack([np.log1p(first), np.log1p(first) * np.log1p(kept - first)])

    possible = np.arange(min(count.max(), depth) + 1)
    once_split = _hypergeometric_mean(halves, possible, np.full(len(possible), depth), depth // 2)
    return _hypergeometric_mean(lambda kept, _: once_split[:, kept], count, total, depth)


def _hypergeometric_mean(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], count: np.ndarray, total: np.ndarray, drawn: int
) -> np.ndarray:
    """The mean of `function(k, count)`, where k of a gene's `count` molecules are among `drawn` out of `total`."""
    mean = drawn * count / total
    half_width = TAIL * np.sqrt(mean * (1 - drawn / total)) + 3
    low = np.maximum(np.maximum(mean - half_width, 0).astype(np.int64), drawn + count - total)
    lengths = np.minimum((mean + half_width).astype(np.int64), np.minimum(count, drawn)) - low + 1
    starts = lengths.cumsum() - lengths
    k = np.arange(lengths.sum()) + np.repeat(low - starts, lengths)
    count, others = np.repeat(count, lengths), np.repeat(total - count, lengths)
    logs = -(gammaln(k + 1) + gammaln(count - k + 1) + gammaln(drawn - k + 1) + gammaln(others - drawn + k + 1))
    weights = np.exp(logs - np.repeat(np.maximum.reduceat(logs, starts), lengths))
    return np.add.reduceat(function(k, count) * weights, starts, axis=1) / np.add.reduceat(weights, starts)
