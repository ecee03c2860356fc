"""Finding counts wherever an analysis has left them, and reading them as whole numbers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..ops.arrays.matrix import Mapped, Matrix, by_rows, map_blocks
from ..ops.validation.checks import check_finite, check_size
from ..preprocessing.values import as_csr
from .counts import holds_recipe_logs
from .source import Source, available, classified, columns, expression, is_gene

GOLDEN = (5**0.5 - 1) / 2  # the multiples of the golden ratio, modulo 1, are spread most evenly


class WholeCounts(NamedTuple):
    x: Matrix
    """The genes only. Blocks of its rows are CSR matrices of integers."""
    totals: np.ndarray
    var: pd.DataFrame
    name: str


def find_counts(adata: AnnData, layer: str | None) -> WholeCounts | None:
    """From `layer`, or else from the first of `layers["counts"]`, `X` and `raw` that holds counts."""
    for name, matrix, owner in _places(adata, layer):
        check_size(matrix.shape, name)
        genes = np.flatnonzero(is_gene(owner))
        x = by_rows(columns(matrix, genes, len(genes)))
        check_finite(x, name, adata.obs_names)
        if classified(x).is_counts:
            whole = Mapped(x, _rounded, len(genes))
            totals = np.concatenate(list(map_blocks(lambda block, _: np.asarray(block.sum(1)).ravel(), whole)))
            if totals.any():
                return WholeCounts(whole, totals, owner.var.iloc[genes], name)
        if layer is not None:
            raise ValueError(f"{name} holds no counts. Pass the layer that does, or use_rep=. {available(adata)}")
    return None


def _places(adata: AnnData, layer: str | None) -> Iterator[tuple[str, Matrix, Any]]:
    """A name, a matrix, and the object whose `var` describes it."""
    if layer is not None:
        yield str(Source(layer=layer)), expression(adata, layer), adata
        return
    if Source(layer="counts").exists_in(adata):
        yield 'layers["counts"]', expression(adata, "counts"), adata
    if Source().exists_in(adata) and (not holds_recipe_logs(adata) or classified(adata.X).kind == "counts"):
        yield "X", expression(adata, None), adata
    if adata.raw is not None and adata.raw.n_vars:
        yield "raw.X", adata.raw.X, adata.raw


def _rounded(block: Matrix) -> sparse.csr_matrix:
    """Round fractional counts by a pseudo-random threshold for each gene and cell, which is the same at every read."""
    block = as_csr(block)
    values = block.data.clip(0)
    if (values != np.floor(values)).any():
        cell = np.repeat(np.asarray(block.astype(float).sum(1)).ravel(), np.diff(block.indptr))
        values = values + GOLDEN * (block.indices + 1000 * cell) % 1
    return sparse.csr_matrix((values.astype(np.int64), block.indices, block.indptr), block.shape)
