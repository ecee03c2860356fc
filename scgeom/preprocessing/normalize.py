"""Library-size normalisation and the logarithm, block by block."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..ops.arrays.matrix import Mapped, Matrix, by_rows, in_memory, is_dask, to_numpy
from .values import as_csr, library_sizes


@dataclass(frozen=True)
class Normalization:
    """Scale each cell's counts to the library size `target`, then take log(1 + x). None skips either step."""

    target: float | None
    log_base: float | None
    counted: np.ndarray | None = None
    """The columns that library sizes are summed over; None for all."""

    def __call__(self, counts: Matrix, genes: np.ndarray | None = None) -> sparse.csr_matrix:
        """A block of cells. Library sizes are summed before the columns `genes` are cut out."""
        cells = as_csr(counts)
        factors = np.ones(cells.shape[0], dtype=np.float32)
        if self.target is not None:
            sizes = library_sizes(cells, self.counted)
            factors = np.float32(self.target) / np.where(sizes > 0, sizes, np.float32(1))
        cells = cells if genes is None else cells[:, genes]
        values = np.repeat(factors, np.diff(cells.indptr))
        values *= cells.data
        if self.log_base is not None:
            np.log2(np.add(values, 1, out=values), out=values)
            values /= np.float32(np.log2(self.log_base))
        return sparse.csr_matrix((values, cells.indices.copy(), cells.indptr.copy()), cells.shape)

    def all_genes(self, counts: Matrix) -> Matrix:
        """The whole matrix, in the form of `counts`: dense, sparse or a lazy dask array."""

        def in_same_form(block: Matrix) -> Matrix:
            return type(block)(self(block)) if sparse.issparse(block) else to_numpy(self(block))

        if is_dask(counts):
            return by_rows(counts).map_blocks(in_same_form, dtype=np.float32, meta=counts._meta.astype(np.float32))
        return in_same_form(counts)

    def some_genes(self, counts: Matrix, genes: np.ndarray) -> Matrix:
        """The columns `genes`; for counts on disk or in dask, computed as they are read."""

        def select(block: Matrix) -> Matrix:
            return self(block, genes)

        if is_dask(counts):
            rows = by_rows(counts)
            meta = sparse.csr_matrix((0, 0), dtype=np.float32)
            return rows.map_blocks(select, chunks=(rows.chunks[0], (len(genes),)), dtype=np.float32, meta=meta)
        return select(counts) if in_memory(counts) else Mapped(counts, select, len(genes))


def undo_log(logs: Matrix, base: float) -> sparse.csr_matrix:
    cells = as_csr(logs).copy()
    np.expm1(cells.data * np.float32(np.log(base)), out=cells.data)
    return cells
