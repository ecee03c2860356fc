"""Detecting that a representation was made from scaled genes, and warning about it once."""

from weakref import WeakValueDictionary

import numpy as np
from anndata import AnnData

from ..artefacts.features import SCALED_GENES
from ..ops.runtime.report import logger
from ..preprocessing.pca import N_PCS
from ..spectral.components import column_moments
from .counts import raw_has_these_genes, raw_kind, recipe_from_raw
from .source import Source, classified, expression, layer_names, obsm_matrix
from .steps import STANDARDIZE, stored_pca

UNSCALED = "X_unscaled"
_already_warned: WeakValueDictionary[int, AnnData] = WeakValueDictionary()
SIGN_CELLS = 10  # without a record of scaling, genes count as scaled only if these first cells have negative values
# Their variances must also be below a maximum, and one quantile of them above a minimum.
MAX_VARIANCE = 1.05
VARIANCE_QUANTILE = 0.75
MIN_VARIANCE = 0.9


def scaled_input(adata: AnnData, source: Source) -> Source | None:
    """The matrix of scaled genes that `source` is, or whose PCA it is or was integrated from."""
    of_pca = source.use_rep.startswith("X_pca") or "harmony" in source.use_rep.lower()
    if adata.n_vars <= N_PCS or not (of_pca or source.use_rep == "X"):
        return None
    traceable = of_pca and "PCs" in adata.varm and "X_pca" in adata.obsm
    for layer in (None, *layer_names(adata)) if traceable else (source.layer,):
        matrix = Source(layer=layer)
        if not (matrix.exists_in(adata) and _is_scaled(adata, layer)):
            continue
        if not traceable or stored_pca(adata, obsm_matrix(adata, "X_pca"), layer) is not None:
            return matrix
    return None


def _is_scaled(adata: AnnData, layer: str | None) -> bool:
    x = expression(adata, layer)
    if "std" in adata.var or (layer or "X") in adata.uns.get(STANDARDIZE, {}):
        return classified(x).kind == "scaled"
    if not isinstance(x, np.ndarray) or not (x[:SIGN_CELLS] < 0).any() or not np.isfinite(x[:SIGN_CELLS]).all():
        return False
    # Without a record, as from Seurat: no gene has a variance above 1, and clipping lowers that of rare genes.
    variance = column_moments(x)[1]
    return bool(variance.max() < MAX_VARIANCE and np.quantile(variance, VARIANCE_QUANTILE) > MIN_VARIANCE)


def unscaled_call(adata: AnnData, scaled: Source) -> str:
    """Code that makes a PCA of the unscaled genes, and makes it the tools' default input."""
    chosen = 'adata.var["highly_variable"].to_numpy()' if "highly_variable" in adata.var else ":"
    graph = 'scgeom.pp.neighbors(adata, use_rep="X_pca")'
    has_counts = "counts" in adata.layers and classified(expression(adata, "counts")).is_counts and not adata.isbacked
    # Counts of only the variable genes would give wrong library sizes.
    if (
        adata.raw is not None
        and (adata.raw.n_vars > adata.n_vars or not has_counts)
        and (code := recipe_from_raw(adata))
    ):
        return f"{code}; {graph}"
    if has_counts:
        return f'scgeom.pp.recipe_pbmc(adata, layer="counts"); {graph}'
    if raw_kind(adata) == "logged" and raw_has_these_genes(adata):
        logs = f"adata.raw[:, adata.var_names[{chosen}]].X"
    elif "std" in adata.var:
        layer = "" if scaled.layer is None else repr(scaled.layer)
        logs = f'(adata.to_df({layer}).to_numpy() * adata.var["std"].to_numpy())[:, {chosen}]'
    else:
        return "# load the counts again, then: scgeom.pp.recipe_pbmc(adata)"
    pca = f"scgeom.PCA({min(N_PCS, adata.n_obs - 1, int(np.sum(adata.var.get('highly_variable', N_PCS))))})"
    return f'adata.obsm["{UNSCALED}"] = {pca}.fit_transform({logs}); scgeom.pp.neighbors(adata, use_rep="{UNSCALED}")'


def mention_scaled_genes(adata: AnnData, source: Source) -> None:
    """For the tools that draw or measure sizes. It warns once for each AnnData."""
    if id(adata) not in _already_warned and (scaled := scaled_input(adata, source)) is not None:
        _already_warned[id(adata)] = adata
        logger.warning(
            f"Sizes refer to {source}, where {SCALED_GENES}. To avoid that, run this and make the map again: "
            f"{unscaled_call(adata, scaled)}"
        )
