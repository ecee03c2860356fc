"""What the figures and the interactive page both read from an AnnData."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.counts import holds_recipe_logs, raw_kind
from .._adata.genes import gene_names
from .._adata.inspection import CHECKED, EVIDENCE, FINDINGS, FLAG, flag_column
from ..ops.validation.checks import check_finite

MAP_NAMES = {"umap": "UMAP", "tsne": "t-SNE", "pca": "PCA", "geom_ae": "Geometric AE"}


def map_name(key: str) -> str:
    if key.endswith("_resized"):
        return f"{map_name(key.removesuffix('_resized'))} (resized)"
    return MAP_NAMES.get(key, key)


def basis_or_fallback(adata: AnnData, basis: str, fallbacks: Sequence[str]) -> str:
    """`basis`; or, if it is the default "geom_ae" and there is no such map, the first of the `fallbacks` in `obsm`."""
    if basis != "geom_ae" or {"geom_ae", "X_geom_ae"} & set(adata.obsm):
        return basis
    return next((slot for slot in fallbacks if slot in adata.obsm), basis)


def holds_numbers(column: pd.Series) -> bool:
    """Whether a column gets a colour scale. Booleans are drawn as two groups instead."""
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)


def as_list(names: str | Sequence[str] | None) -> list[str]:
    """A keyword that takes one name or several, as a list."""
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def cells_with(column: pd.Series, name: str) -> AnnData:
    """An AnnData with only this `obs` column, for colouring a map by it."""
    return AnnData(obs=column.set_axis(np.arange(len(column)).astype(str)).to_frame(name))


def checked_map(z: np.ndarray, slot: str, names: Sequence[str]) -> np.ndarray:
    """NaN in any coordinate marks a cell that the map leaves out. All its coordinates are NaN in the result."""
    left_out = np.isnan(z).any(1, keepdims=True)
    if left_out.all():
        raise ValueError(f'obsm["{slot}"] has coordinates for 0 cells of these {len(z)}. Draw cells that it maps.')
    check_finite(np.where(left_out, 0, z), f'obsm["{slot}"]', names)
    return np.where(left_out, np.nan, z)


def reads_raw(
    adata: AnnData, layer: str | None, use_raw: bool | None, gene_symbols: str | None, gene: str | None = None
) -> bool:
    """Whether the values of `gene`, or of all genes, come from `raw`.

    By default they do, as in scanpy, unless `raw` holds counts and X holds the logs that the recipe made.
    """
    possible = layer is None and adata.raw is not None
    if use_raw and not possible:
        raise ValueError("use_raw=True needs adata.raw, and no layer.")
    if use_raw is not None:
        return use_raw
    logged_in_x = holds_recipe_logs(adata) and (gene is None or gene in gene_names(adata.var, gene_symbols))
    return possible and not (logged_in_x and raw_kind(adata) == "counts")


def flagged_cells(adata: AnnData, kind: str) -> np.ndarray:
    """The mask of the cells that a kind of finding concerns."""
    # A column that the user has edited, or whose cells were renamed, no longer counts as scgeom's.
    column = next((name for name in (flag_column(adata, kind), FLAG + kind) if name in adata.obs), None)
    if column is None:
        raise KeyError(f'obs["{FLAG + kind}"] is gone. Run scgeom.tl.artefacts(adata) again.')
    return adata.obs[column].to_numpy(dtype=bool)


def scope_of_findings(adata: AnnData) -> list[str]:
    """A line on what `tl.artefacts` checked, and one on what it did not."""
    table = adata.uns[FINDINGS]
    parts = {
        "Checked": adata.uns.get(EVIDENCE, {}).get(CHECKED, ""),
        "Not checked": " ".join(table.loc[table["kind"] == "not_checked", "evidence"]),
    }
    return [f"{name}: {text}" for name, text in parts.items() if text]
