"""Genes on a map: through the PCA where that can be shown to hold, and otherwise fitted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from ..ops.checks import check_finite, check_size
from ..ops.matrix import spread_rows, take_rows, to_numpy
from ..preprocessing.gene_model import GeneModel
from ..preprocessing.values import kind_of_values, sample_cells
from .maps import StoredMap
from .options import unknown
from .representation import Source, columns, expression, obsm_matrix

FITTED_CELLS = 15_000


def reproducing_pca(adata: AnnData, layer: str | None) -> tuple[np.ndarray, np.ndarray] | None:
    """The loadings and the shift, if `expression @ loadings + shift` is X_pca."""
    if "PCs" not in adata.varm or "X_pca" not in adata.obsm or adata.X is None or adata.n_obs < 3:
        return None
    rows, loadings = spread_rows(adata.n_obs, 100), to_numpy(adata.varm["PCs"])
    scores = to_numpy(take_rows(obsm_matrix(adata, "X_pca"), rows), np.float64)
    if scores.shape[1] > loadings.shape[1]:
        return None
    loadings = loadings[:, : scores.shape[1]]
    gap = scores - take_rows(expression(adata, layer), rows) @ loadings.astype(np.float64)
    return (loadings, gap.mean(0)) if gap.std(0).max() < 1e-3 * scores.std(0).max() else None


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


def read_genes(adata: AnnData, stored: StoredMap, genes: str | Sequence[str] | None, layer: str | None) -> Genes:
    layer = stored.source.layer if layer is None else layer
    x, name = expression(adata, layer), str(Source(layer=layer))
    check_size(x.shape, name)
    chosen = (
        np.arange(adata.n_vars) if genes is None else _positions(adata, [genes] if isinstance(genes, str) else genes)
    )
    loadings = _loadings(adata, stored, layer)[chosen]
    rows = spread_rows(adata.n_obs, FITTED_CELLS)
    values = take_rows(x if genes is None else columns(x, chosen, len(chosen), always=True), rows)
    check_finite(values, name, adata.obs_names[rows])
    through = loadings.any(1)
    model = GeneModel.fit(stored.decoder, stored.coordinates[rows], values, loadings, through)
    units = f"those of {name}"
    if (
        layer is None
        and "log1p" in adata.uns
        and values.min() >= 0
        and kind_of_values(sample_cells(x, 100)) == "logged"
    ):
        base = adata.uns["log1p"].get("base")
        units = f"{'ln' if base is None else f'log{base:g}'}(1 + normalised counts), as in X"
    return Genes(model, adata.var_names[chosen], units, through)


def _loadings(adata: AnnData, stored: StoredMap, layer: str | None) -> np.ndarray:
    """From the decoder's output to the genes; no columns if there is no such way."""
    source, width = stored.source, stored.decoder.frame.centres.shape[1]
    if source == Source(layer=layer) and adata.n_vars == width <= 2000 and stored.input_matches(source.read(adata)):
        return np.eye(width)
    pca = reproducing_pca(adata, layer) if source.use_rep == "X_pca" else None
    if pca is not None and pca[0].shape[1] >= width and stored.input_matches(source.read(adata)):
        return pca[0][:, :width]
    return np.zeros((adata.n_vars, 0))


def _positions(adata: AnnData, genes: Sequence[str]) -> np.ndarray:
    for gene in genes:
        if gene not in adata.var_names:
            if adata.raw is not None and gene in adata.raw.var_names:
                raise KeyError(f"{gene!r} is only in adata.raw. Pass adata.raw.to_adata(), which keeps the maps.")
            raise KeyError(unknown("gene", gene, adata.var_names))
    return adata.var_names.get_indexer_for(list(genes))
