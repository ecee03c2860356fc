"""One way to read any matrix in blocks of rows: NumPy, pandas, torch, SciPy sparse, HDF5, zarr or dask."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from ..runtime.device import CPU
from ..validation.memory import FEWER_FEATURES, check_dense

T = TypeVar("T")
Matrix = Any
"""Anything with a 2-D `shape` whose rows can be sliced."""

BLOCK_VALUES = 2**23  # the most values in a dense block of rows: 32 MB in single precision
BLOCK_ROWS = 2**14  # the most rows in any block
HELD_VALUES = 2**25  # about how many entries of a CSC matrix on disk are held in memory at once
SPARSE_PICK = 1000  # rows on disk are read one by one if fewer than one in this many is wanted


def is_dask(x: Matrix) -> bool:
    return hasattr(x, "dask")


def in_memory(x: Matrix) -> bool:
    return isinstance(x, np.ndarray | Tensor) or sparse.issparse(x)


def without_labels(x: Matrix) -> Matrix:
    """A DataFrame's or a Series' values as an array, with NaN for missing ones. Anything else as it is."""
    return x.to_numpy(precision(x), na_value=np.nan) if isinstance(x, pd.DataFrame | pd.Series) else x


def by_rows(x: Matrix) -> Matrix:
    """`x` in a form whose rows are cheap to slice."""
    x = without_labels(x)
    if sparse.issparse(x):
        return x.tocsr()
    if getattr(x, "format", None) == "csc":
        return _StoredByColumns(x)
    return x.rechunk({1: -1}) if is_dask(x) else x


def to_numpy(x: Matrix, dtype: Any = np.float32) -> np.ndarray:
    """A dense array in C order. It may share memory with `x`, so never write to it."""
    x = without_labels(x)
    if isinstance(x, np.ndarray | Tensor) or not getattr(x, "shape", ()):
        return _dense(x, dtype)
    check_dense(x.shape, np.dtype(dtype).itemsize, FEWER_FEATURES)
    if in_memory(x) or len(x.shape) != 2:
        return _dense(x, dtype)
    return np.concatenate(list(map_blocks(lambda block, _: _dense(block, dtype), x)))


def _dense(x: Matrix, dtype: Any) -> np.ndarray:
    if isinstance(x, Tensor):
        x = x.detach().cpu()
        x = x.float() if x.dtype == torch.bfloat16 else x
    with np.errstate(over="ignore"):
        if sparse.issparse(x):
            return x.astype(dtype, copy=False).toarray(order="C")
        return np.asarray(x, dtype=dtype, order="C")


def precision(x: Matrix) -> Any:
    """Double for doubles, and single for all else."""
    dtypes = set(x.dtypes) if isinstance(x, pd.DataFrame) else [getattr(x, "dtype", "")]
    return np.float64 if any(str(dtype).lower().endswith("float64") for dtype in dtypes) else np.float32


def to_tensor(x: Matrix, device: torch.device = CPU) -> Tensor:
    """A dense float32 tensor. It may share memory with `x`, so never write to it."""
    if isinstance(x, Tensor):
        return x.detach().to(device, torch.float32).contiguous()
    return torch.from_numpy(np.require(to_numpy(x), requirements="W")).to(device)


def map_blocks(function: Callable[[Matrix, slice], T], x: Matrix, *, densifies: bool = True) -> Iterator[T]:
    """`function(block, rows)` for consecutive in-memory blocks of rows. On a dask array each is a dask task.

    A function that never `densifies` a sparse block can take more rows at a time.
    """
    x = by_rows(x)

    def task(block: Matrix, rows: slice) -> T:
        return function(by_rows(block), rows)

    if is_dask(x):
        import dask

        ends = np.cumsum(x.chunks[0])
        spans = [slice(int(end - size), int(end)) for end, size in zip(ends, x.chunks[0])]
        tasks = [dask.delayed(task)(block, rows) for block, rows in zip(x.to_delayed().ravel(), spans)]
        yield from dask.compute(*tasks)
        return
    n, d = x.shape
    step = BLOCK_ROWS if sparse.issparse(x) and not densifies else max(1, min(BLOCK_ROWS, BLOCK_VALUES // max(d, 1)))
    for start in range(0, n, step):
        rows = slice(start, min(start + step, n))
        yield task(x if n <= step and in_memory(x) else x[rows], rows)


def take_rows(x: Matrix, rows: np.ndarray) -> Matrix:
    """The given rows, which must ascend, in memory; sparse if `x` is."""
    x = by_rows(x)
    if in_memory(x):
        return x[rows]

    def pick(block: Matrix, span: slice) -> Matrix:
        first, last = np.searchsorted(rows, [span.start, span.stop])
        return block[rows[first:last] - span.start]

    few = 0 < SPARSE_PICK * len(rows) < x.shape[0] and not is_dask(x)
    parts = [x[row : row + 1] for row in rows.tolist()] if few else list(map_blocks(pick, x))
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def spread_rows(n: int, most: int) -> np.ndarray:
    """At most `most` row numbers, evenly spread."""
    return np.linspace(0, n - 1, min(n, most)).astype(np.int64)


def random_rows(n: int, most: int, rng: np.random.Generator) -> np.ndarray:
    """At most `most` random row numbers, ascending."""
    return np.arange(n) if n <= most else np.sort(rng.choice(n, most, replace=False))


@dataclass(frozen=True)
class Mapped:
    """A matrix whose rows are computed from another's as they are read."""

    source: Matrix
    function: Callable[[Matrix], Matrix]
    n_columns: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape[0], self.n_columns

    def __getitem__(self, rows: slice) -> Matrix:
        block = self.source[rows]
        return self.function(block.compute() if is_dask(block) else block)


class _StoredByColumns:
    """A CSC matrix on disk, whose own row slices load all of it. Each scan of its columns keeps a long run of rows."""

    def __init__(self, source: Matrix) -> None:
        self.source, self.shape, self.dtype = source, source.shape, source.dtype
        self.runs = 1 + source.group["data"].shape[0] // HELD_VALUES
        self.start, self.held = 0, sparse.csr_matrix((0, self.shape[1]), dtype=self.dtype)

    def __getitem__(self, rows: slice) -> Matrix:
        (n, d), (start, stop, _) = self.shape, rows.indices(self.shape[0])
        if start < self.start or stop > self.start + self.held.shape[0]:
            run, width = slice(start, max(stop, start + n // self.runs + 1)), 1 + d // (4 * self.runs)
            parts = [self.source[:, first : first + width][run] for first in range(0, d, width)]
            self.start, self.held = start, sparse.hstack(parts, format="csc").tocsr()
        return self.held[start - self.start : stop - self.start]
