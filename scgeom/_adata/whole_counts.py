"""Finding counts wherever an analysis has left them, and reading them as whole numbers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..ops.arrays.matrix import Mapped, Matrix, by_rows, map_blocks
from ..ops.validation.checks import check_finite, check_size
from ..preprocessing.classify import Classified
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
    """From `layer`, or else from the first of `layers["counts"]`, `X` and `raw` that holds counts.

    Failing that, they are recovered from the normalised, logged or scaled values of the most genes.
    """
    processed = []
    for name, matrix, owner in _places(adata, layer):
        check_size(matrix.shape, name)
        genes = np.flatnonzero(is_gene(owner))
        x, var = by_rows(columns(matrix, genes, len(genes))), owner.var.iloc[genes]
        check_finite(x, name, adata.obs_names)
        values = classified(x, var)
        if not values.is_counts or (name == "X" and holds_recipe_logs(adata) and values.kind != "counts"):
            processed.append((name, values, var))
        elif counts := _whole(x, var, name):
            return counts
        if layer is not None:
            raise ValueError(f"{name} holds no counts. Pass the layer that does, or use_rep=. {available(adata)}")
    for name, values, var in sorted(processed, key=lambda place: -len(place[2])):
        if (recovered := recovered_counts(values)) is not None:
            return _whole(recovered, var, f"{name}, as recovered")
    return None


def recovered_counts(values: Classified) -> sparse.csr_matrix | None:
    """The counts behind processed values, if undoing each cell gives whole numbers. Clipped values become zeros."""
    if values.history is None or not values.history.gives_counts(values.unscaled):
        return None
    counts = sparse.vstack(list(map_blocks(values.history.counts, values.unscaled, densifies=False)), format="csr")
    np.rint(counts.data, out=counts.data)
    return counts


def _whole(x: Matrix, var: pd.DataFrame, name: str) -> WholeCounts | None:
    whole = Mapped(x, _rounded, len(var))
    totals = np.concatenate(list(map_blocks(lambda block, _: np.asarray(block.sum(1)).ravel(), whole)))
    return WholeCounts(whole, totals, var, name) if totals.any() else None


def _places(adata: AnnData, layer: str | None) -> Iterator[tuple[str, Matrix, Any]]:
    """A name, a matrix, and the object whose `var` describes it."""
    if layer is not None:
        yield str(Source(layer=layer)), expression(adata, layer), adata
        return
    if Source(layer="counts").exists_in(adata):
        yield 'layers["counts"]', expression(adata, "counts"), adata
    if Source().exists_in(adata):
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
