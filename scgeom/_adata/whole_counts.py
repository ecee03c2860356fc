"""Finding counts wherever an analysis has left them, and reading them as whole numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..ops.arrays.matrix import Mapped, Matrix, by_rows, map_blocks
from ..ops.validation.checks import check_finite, check_size
from ..preprocessing.classify import Classified, with_most_genes
from ..preprocessing.values import as_csr
from .counts import holds_recipe_logs
from .source import Source, available, columns, expression, is_gene, noted_scaling

GOLDEN_FRACTION = (5**0.5 - 1) / 2  # the golden ratio's multiples, modulo 1, are spread most evenly


class WholeCounts(NamedTuple):
    x: Matrix
    """The genes only. Blocks of its rows are CSR matrices of integers."""
    totals: np.ndarray
    var: pd.DataFrame
    name: str


@dataclass(frozen=True, kw_only=True)
class _Candidate(Classified):
    """The genes of a matrix that may hold counts, with the name of its slot and their table."""

    name: str
    var: pd.DataFrame
    logged_by_recipe: bool

    @cached_property
    def stored(self) -> WholeCounts | None:
        """Its values, if they are counts."""
        counts = self.is_counts and not (self.logged_by_recipe and self.kind != "counts")
        return _whole(self.x, self.var, self.name) if counts else None

    @cached_property
    def recovered(self) -> WholeCounts | None:
        counts = self.recovered_counts
        return None if counts is None else _whole(counts, self.var, f"{self.name}, as recovered")


def find_counts(adata: AnnData, layer: str | None) -> WholeCounts | None:
    """From `layer`, or else from whichever of `layers["counts"]`, `X` and `raw` gives the counts of the most genes.

    Counts are recovered from normalised, logged or scaled values if need be. Those of only the variable genes would
    give wrong depths and leave out most of the variation.
    """
    candidates: list[_Candidate] = []
    for name, matrix, owner in _places(adata, layer):
        check_size(matrix.shape, name)
        genes = np.flatnonzero(is_gene(owner))
        if any(earlier.stored and len(earlier.var) >= len(genes) for earlier in candidates):
            continue
        x, var = by_rows(columns(matrix, genes, len(genes))), owner.var.iloc[genes]
        try:
            check_finite(x, name, adata.obs_names)
        except ValueError:
            if any(earlier.stored for earlier in candidates):
                continue  # as when an outer join has left NaN in raw
            raise
        by_recipe = name == "X" and holds_recipe_logs(adata)
        candidates.append(_Candidate(x, noted_scaling(var), name=name, var=var, logged_by_recipe=by_recipe))
    if layer is not None and not candidates[0].stored:
        raise ValueError(
            f"{candidates[0].name} holds no counts. Pass the layer that does, or use_rep=. {available(adata)}"
        )
    stored_first = sorted(candidates, key=lambda candidate: not candidate.stored)
    found = with_most_genes(stored_first, lambda candidate: bool(candidate.stored or candidate.recovered))
    return None if found is None else found.stored or found.recovered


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
        values = values + GOLDEN_FRACTION * (block.indices + 1000 * cell) % 1
    return sparse.csr_matrix((values.astype(np.int64), block.indices, block.indptr), block.shape)
