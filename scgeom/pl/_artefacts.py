from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from .._adata.inspection import EVIDENCE, FINDINGS, FLAG, flag_column
from .._adata.keys import find_slot, read_coordinates
from .._adata.options import tool, unknown
from ..artefacts.finding import MAP_KINDS, obsm_name
from ._cells import draw_map
from ._figure import Drawn, Save, as_text, check_save, finish, panels

FLAGGED, OTHER = "#d7301f", "#c8c8c8"


@tool
def artefacts(
    adata: AnnData,
    basis: str = "geom_ae",
    *,
    kind: str | None = None,
    show: bool | None = None,
    return_fig: bool | None = None,
    save: Save = None,
    **kwargs: Any,
) -> Drawn:
    """Draw each finding of :func:`scgeom.tl.artefacts`: its cells on the map, beside its evidence.

    Parameters
    ----------
    basis
        The map. If there is no "geom_ae", the default is UMAP, t-SNE or PCA. A finding about a map is drawn on it.
    kind
        Only findings of this kind.
    **kwargs
        As in :func:`embedding`. A finding that concerns all cells is coloured by `color`, if that is given.
    """
    check_save(save)
    if FINDINGS not in adata.uns:
        raise KeyError("There are no findings to draw. Run scgeom.tl.artefacts(adata).")
    table = adata.uns[FINDINGS].reset_index(drop=True).query("kind != 'not_checked'")
    if kind is not None and kind not in set(table["kind"]):
        raise KeyError(unknown("finding of kind", kind, table["kind"]))
    table = table if kind is None else table[table["kind"] == kind]
    if basis == "geom_ae" and not {"geom_ae", "X_geom_ae"} & set(adata.obsm):
        basis = next((slot for slot in ("X_umap", "X_tsne", "X_pca") if slot in adata.obsm), basis)
    default = find_slot(adata, basis)

    with panels(max(1, 2 * len(table)), None, 2, margin=2.0, side=3.8) as axes:
        if table.empty:
            draw_map(
                adata,
                default,
                read_coordinates(adata, default, allow_nan=True),
                None,
                kwargs | {"title": "no findings", "ax": axes[0], "show": False},
            )
        for row, left, right in zip(table.itertuples(), axes[::2], axes[1::2]):
            drawn = adata.uns[EVIDENCE][str(row.Index)]
            own = drawn["map"] if "map" in drawn else _map_of_older_finding(adata, row)
            _draw_cells(adata, own if own in adata.obsm else default, row, kwargs | {"ax": left, "show": False})
            _draw_evidence(right, drawn, row.evidence)
    return finish(axes, show=show, return_fig=return_fig, save=save)


def _map_of_older_finding(adata: AnnData, row: Any) -> str:
    """Findings that were stored without the key of their map have only its name in the table."""
    return next((slot for slot in adata.obsm if row.kind in MAP_KINDS and obsm_name(slot) == row.matrix), "")


def _draw_cells(adata: AnnData, slot: str, row: Any, options: dict[str, Any]) -> None:
    # A column that the user has edited, or whose cells were renamed, no longer counts as scgeom's.
    column = next((name for name in (flag_column(adata, row.kind), FLAG + row.kind) if name in adata.obs), None)
    if column is None:
        raise KeyError(f'obs["{FLAG + row.kind}"] is gone. Run scgeom.tl.artefacts(adata) again.')
    z, flagged = read_coordinates(adata, slot, allow_nan=True), adata.obs[column].to_numpy(dtype=bool)
    options = {"title": f"{row.severity}: {row.kind}\n{flagged.sum():,} of {adata.n_obs:,} cells"} | options
    if flagged.all() and options.get("color") is not None:
        draw_map(adata, slot, z, None, options)
        return
    flags = pd.Categorical.from_codes(flagged.astype(int), ["other", "flagged"])
    cells = AnnData(obs=pd.DataFrame({"flag": flags}, index=np.arange(len(z)).astype(str)))
    style = {"color": "flag", "palette": ["grey", FLAGGED], "groups": "flagged", "na_color": OTHER, "legend_loc": None}
    draw_map(cells, slot, z, None, options | style)


def _draw_evidence(ax: Axes, histogram: Any, evidence: str) -> None:
    ax.stairs(histogram["all"], histogram["edges"], fill=True, color=OTHER)
    ax.stairs(histogram["flagged"], histogram["edges"], fill=True, color=FLAGGED)
    ax.set(
        xscale="log" if histogram["log"] else "linear", yscale="log", xlabel=fill(histogram["name"], 50), ylabel="count"
    )
    ax.set_ylim(bottom=0.5)
    ax.set_title(as_text(fill(evidence, 60)), fontsize="small", loc="left")
    ax.set_box_aspect(0.75)
    ax.spines[["top", "right"]].set_visible(False)
