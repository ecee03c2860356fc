"""Hashes of rows. Files hold them, so the formula must never change."""

import numpy as np
from scipy import sparse

from .matrix import Matrix, map_blocks, to_numpy


def mix(values: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64, which spreads each bit of a 64-bit number over all of them."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def row_hashes(x: Matrix) -> np.ndarray:
    """A 64-bit hash of each row's values in single precision. Dense and sparse forms give the same."""
    factors = mix(np.arange(x.shape[1], dtype=np.uint64)) | np.uint64(1)

    def of_block(block: Matrix, _: slice) -> np.ndarray:
        if not sparse.issparse(block):
            return np.einsum("nd,d->n", _bits(block), factors)
        running = np.zeros(block.nnz + 1, dtype=np.uint64)
        np.cumsum(_bits(block.data[: block.nnz]) * factors[block.indices[: block.nnz]], out=running[1:])
        return np.diff(running[block.indptr])

    return mix(np.concatenate([np.empty(0, np.uint64), *map_blocks(of_block, x, densifies=False)]))


def _bits(values: np.ndarray) -> np.ndarray:
    bits = (to_numpy(values) + np.float32(0)).view(np.uint32)  # adding 0 makes -0 positive
    # Whole numbers end in zero bits, which would waste those of the hash.
    return bits ^ (bits >> np.uint32(16))


def all_among(hashes: np.ndarray, known: np.ndarray) -> bool:
    """Whether each of `hashes` is one of the `known`. It is quickest when nothing was reordered."""
    return np.array_equal(hashes, known) or bool(np.isin(hashes, known).all())
