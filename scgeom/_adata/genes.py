"""Gene expression on a map: from the decoder and the PCA loadings if those are valid, and else by regression."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from ..ops.arrays.matrix import spread_rows, take_rows, to_numpy
from ..ops.validation.checks import check_finite, check_size
from ..preprocessing.gene_model import GeneModel
from ..preprocessing.steps import match_names
from .maps import StoredMap
from .options import unknown
from .source import Source, classified, columns, expression, obsm_matrix
from .steps import stored_pca

FITTED_CELLS = 15_000  # genes are regressed on at most this many cells
MAX_IDENTITY_GENES = 2000  # a decoder of genes gets an identity matrix as loadings, whose memory is quadratic


class Genes(NamedTuple):
    model: GeneModel
    names: pd.Index
    units: str
    through_pca: np.ndarray

    def frame(self, z: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame(self.model(z), columns=self.names)
        # Plain dicts: pandas compares and copies `attrs` in many operations.
        by_gene = {"r2": self.model.r2, "route": np.where(self.through_pca, "decoder", "fitted")}
        table.attrs = {"units": self.units} | {key: dict(zip(self.names, v.tolist())) for key, v in by_gene.items()}
        return table


def read_genes(
    adata: AnnData, stored: StoredMap, genes: str | Sequence[str] | None, layer: str | None, gene_symbols: str | None
) -> Genes:
    layer = stored.source.layer if layer is None else layer
    x, name = expression(adata, layer), str(Source(layer=layer))
    check_size(x.shape, name)
    names = gene_names(adata.var, gene_symbols)
    chosen = np.arange(adata.n_vars) if genes is None else _positions(adata, genes, gene_symbols)
    loadings = _loadings(adata, stored, layer)[chosen]
    rows = spread_rows(adata.n_obs, FITTED_CELLS)
    values = take_rows(x if genes is None else columns(x, chosen, len(chosen), always=True), rows)
    check_finite(values, name, adata.obs_names[rows])
    through = loadings.any(1)
    model = GeneModel.fit(stored.decoder, stored.coordinates[rows], values, loadings, through)
    units = f"those of {name}"
    if layer is None and "log1p" in adata.uns and values.min() >= 0 and classified(x).kind == "logged":
        base = adata.uns["log1p"].get("base")
        units = f"{'ln' if base is None else f'log{base:g}'}(1 + normalised counts), as in X"
    return Genes(model, names[chosen], units, through)


def observed_genes(
    adata: AnnData,
    stored: StoredMap,
    genes: str | Sequence[str],
    layer: str | None,
    gene_symbols: str | None,
    rows: np.ndarray,
) -> np.ndarray:
    """The values that `read_genes` fits, at the cells `rows`, which must ascend."""
    x, chosen = (
        expression(adata, stored.source.layer if layer is None else layer),
        _positions(adata, genes, gene_symbols),
    )
    return to_numpy(take_rows(columns(x, chosen, len(chosen), always=True), rows))


def _loadings(adata: AnnData, stored: StoredMap, layer: str | None) -> np.ndarray:
    """The matrix that takes the decoder's output to the genes. It has no columns if none is known."""
    source, width, features = stored.source, stored.decoder.n_features, stored.fingerprint.features
    if (
        source == Source(layer=layer)
        and adata.n_vars == width <= MAX_IDENTITY_GENES
        and stored.unchanged_input(adata) is not None
    ):
        position = np.arange(width) if features is None else match_names(adata.var_names, features)
        return np.eye(width)[position if position.min() >= 0 else slice(None)]
    if source.use_rep == "X_pca" and stored.unchanged_input(adata) is not None:
        pca = stored_pca(adata, obsm_matrix(adata, "X_pca"), layer)
        if pca is not None:
            return pca.axes[:, :width]
    return np.zeros((adata.n_vars, 0))


def gene_names(var: pd.DataFrame, gene_symbols: str | None) -> pd.Index:
    if gene_symbols is None:
        return var.index
    if gene_symbols not in var:
        raise KeyError(unknown("var column (gene_symbols)", gene_symbols, var.columns))
    return pd.Index(var[gene_symbols].astype(str), name=None)


def symbol_hint(var: pd.DataFrame, gene: str) -> str:
    """Advice for a gene that is not in `var_names`, but is in a column of symbols."""
    found = [column for column in var.select_dtypes(["category", "object", "string"]) if var[column].isin([gene]).any()]
    return f' It is in var["{found[0]}"]: pass gene_symbols="{found[0]}".' if found else ""


def _positions(adata: AnnData, genes: str | Sequence[str], gene_symbols: str | None) -> np.ndarray:
    names, wanted = gene_names(adata.var, gene_symbols), [genes] if isinstance(genes, str) else list(genes)
    for gene in wanted:
        if gene not in names:
            if gene_symbols is None and adata.raw is not None and gene in adata.raw.var_names:
                raise KeyError(f"{gene!r} is only in adata.raw. Pass adata.raw.to_adata(), which keeps the maps.")
            raise KeyError(unknown("gene", gene, names) + symbol_hint(adata.var, gene))
    return names.get_indexer_for(wanted)
