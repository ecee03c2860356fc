from textwrap import fill
from typing import Any

import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._adata.inspection import EVIDENCE, FINDINGS
from .._adata.keys import find_slot, read_coordinates
from .._adata.options import tool, unknown
from ..artefacts.finding import MAP_KINDS, obsm_name
from ._cells import draw_map
from ._figure import Drawn, Save, as_text, check_save, finish, panels
from ._lookup import basis_or_fallback, cells_with, flagged_cells, scope_of_findings

FLAGGED, OTHER = "#d7301f", "#c8c8c8"
FONT_SIZE, LETTERS_PER_INCH, LINE_HEIGHT = 8, 15, 0.14  # points; what fits at that size; inches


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

    A note below the panels lists what was and was not checked.

    Parameters
    ----------
    basis
        The map. If there is no "geom_ae", the default is UMAP, t-SNE or PCA. A finding about a map is drawn on it.
    kind
        Draw only the findings of this kind, such as "doublets".
    **kwargs
        Other keywords of :func:`scgeom.pl.embedding`, for the maps. A finding that concerns all cells is coloured by
        `color`, if that is given. A finding about samples or depth is coloured by those.

    Returns
    -------
    The figure with `return_fig=True`, the axes with `show=False`, and otherwise `None`.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.artefacts(adata)
    >>> scgeom.pl.artefacts(adata)
    """
    check_save(save)
    if FINDINGS not in adata.uns:
        raise KeyError("There are no findings to draw. Run scgeom.tl.artefacts(adata).")
    table = adata.uns[FINDINGS].reset_index(drop=True).query("kind != 'not_checked'")
    if kind is not None and kind not in set(table["kind"]):
        raise KeyError(unknown("finding of kind", kind, table["kind"]))
    table = table if kind is None else table[table["kind"] == kind]
    default = find_slot(adata, basis_or_fallback(adata, basis, ("X_umap", "X_tsne", "X_pca")))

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
            slot, options = own if own in adata.obsm else default, kwargs | {"ax": left, "show": False}
            _draw_cells(adata, slot, row, drawn.get("color", ""), options)
            _draw_evidence(right, drawn, row.evidence)
        _write_scope(adata, axes[0].figure.figure)
    return finish(axes, show=show, return_fig=return_fig, save=save)


def _write_scope(adata: AnnData, figure: Figure) -> None:
    """What was and was not checked, in room that is added below the panels."""
    width, height = figure.get_size_inches()
    text = "\n".join(fill(line, int(LETTERS_PER_INCH * width)) for line in scope_of_findings(adata))
    figure.set_size_inches(width, height + LINE_HEIGHT * (1 + text.count("\n")))
    figure.supxlabel(as_text(text), x=0.01, ha="left", fontsize=FONT_SIZE)


def _map_of_older_finding(adata: AnnData, row: Any) -> str:
    """Findings that were stored without the key of their map have only its name in the table."""
    return next((slot for slot in adata.obsm if row.kind in MAP_KINDS and obsm_name(slot) == row.matrix), "")


def _draw_cells(adata: AnnData, slot: str, row: Any, cause: str, options: dict[str, Any]) -> None:
    z, flagged = read_coordinates(adata, slot, allow_nan=True), flagged_cells(adata, row.kind)
    options = {"title": f"{row.severity}: {row.kind}\n{flagged.sum():,} of {adata.n_obs:,} cells"} | options
    if cause in adata.obs:
        values = adata.obs[cause].astype("category") if row.kind == "batch_effect" else adata.obs[cause]
        cells = cells_with(values, cause)
        draw_map(cells, slot, z, None, options | {"color": cause, "title": f"{options['title']}, by {as_text(cause)}"})
        return
    if flagged.all() and options.get("color") is not None:
        draw_map(adata, slot, z, None, options)
        return
    flags = pd.Categorical.from_codes(flagged.astype(int), ["other", "flagged"])
    cells = cells_with(pd.Series(flags), "flag")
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
