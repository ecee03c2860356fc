"""Library-size normalisation and the logarithm, block by block."""

from functools import partial

import numpy as np
from scipy import sparse

from ..ops.matrix import Mapped, Matrix, by_rows, in_memory, is_dask, to_numpy
from .values import as_csr, library_sizes


def log_normalize_block(counts: Matrix, target: float, genes: np.ndarray | None = None) -> sparse.csr_matrix:
    """log2(1 + counts scaled to the library size `target`). Sizes are summed over all genes, before `genes` are cut."""
    cells = as_csr(counts)
    sizes = library_sizes(cells)
    cells = cells if genes is None else cells[:, genes]
    values = np.repeat(np.float32(target) / np.where(sizes > 0, sizes, np.float32(1)), np.diff(cells.indptr))
    values *= cells.data
    values += 1
    return sparse.csr_matrix((np.log2(values, out=values), cells.indices.copy(), cells.indptr.copy()), cells.shape)


def log_normalize(counts: Matrix, target: float) -> Matrix:
    """All genes, in the form of `counts`: dense, sparse or a lazy dask array."""

    def in_same_form(block: Matrix) -> Matrix:
        logged = log_normalize_block(block, target)
        return type(block)(logged) if sparse.issparse(block) else to_numpy(logged)

    if is_dask(counts):
        return by_rows(counts).map_blocks(in_same_form, dtype=np.float32, meta=counts._meta.astype(np.float32))
    return in_same_form(counts)


def selected_expression(counts: Matrix, target: float, genes: np.ndarray) -> Matrix:
    """The log-normalised columns `genes`; for counts on disk or in dask, computed as they are read."""
    select = partial(log_normalize_block, target=target, genes=genes)
    if is_dask(counts):
        rows = by_rows(counts)
        meta = sparse.csr_matrix((0, 0), dtype=np.float32)
        return rows.map_blocks(select, chunks=(rows.chunks[0], (len(genes),)), dtype=np.float32, meta=meta)
    return select(counts) if in_memory(counts) else Mapped(counts, select, len(genes))
