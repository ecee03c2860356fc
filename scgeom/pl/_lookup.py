"""What the figures and the interactive page both read from an AnnData."""

from collections.abc import Sequence

import numpy as np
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
