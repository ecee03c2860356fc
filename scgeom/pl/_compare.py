from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from anndata import AnnData
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from .._adata.keys import STORE, find_slots, key_of, read_coordinates
from .._adata.maps import read_map, read_record, require_2d
from .._adata.options import tool
from .._adata.origin import shared_source
from .._adata.representation import choose
from .._adata.scaled import mention_scaled_genes
from ..ops.runtime.report import warn
from ..tl import geometry
from ._cells import draw_map
from ._crowds import dot_size
from ._det_heatmap import AREA_COLOURS, add_area_bar, colour_limit, draw_heat
from ._figure import Drawn, Save, as_text, check_save, finish, panels
from ._indicatrices import draw_ellipses
from ._labels import room_for_labels
from ._legends import legend_width
from ._lookup import as_list, map_name

ROWS = ("cells", "equal circles in the data", "area shown")
LARGEST_DOT = 12  # the size of a dot on a map of few cells
TOTAL_DOT_AREA = 60_000  # with more cells, a dot's size is this over their number


@tool
def compare(
    adata: AnnData,
    basis: str | Sequence[str] | None = None,
    *,
    color: str | None = None,
    refit: bool = False,
    use_rep: str | None = None,
    caption: bool = True,
    title: Sequence[str] | None = None,
    show: bool | None = None,
    return_fig: bool | None = None,
    save: Save = None,
    **kwargs: Any,
) -> Drawn:
    """Draw maps side by side: their cells, their indicatrices, and their heat maps on one colour scale.

    Parameters
    ----------
    basis
        The maps, a column each. The default is all that scgeom has a record of.
    refit
        Fit the same kind of decoder to every map, so that no autoencoder is judged by its own decoder. Maps
        without a geometry always get one. Nothing is stored.
    use_rep
        What those decoders are measured against; by default what the first map was made from.
    caption
        Say under each column how much of the data's variance that map's decoder explains.
    title
        A title for each map; by default its name.
    color
        One `obs` column or gene, which colours the top row.
    **kwargs
        Other keywords of :func:`scgeom.pl.embedding`, except `ax`, `split_by` and `ncols`.

    Returns
    -------
    The figure with `return_fig=True`, the axes with `show=False`, and otherwise `None`.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.pl.compare(adata, ["umap", "pca"], color="bulk_labels")
    """
    check_save(save)
    if not (color is None or isinstance(color, str)) or {"ax", "split_by", "ncols"} & set(kwargs):
        raise TypeError("compare lays out its own panels: it takes one color, and no ax, split_by or ncols.")
    recorded = [record.get("slot") for _, record in sorted(adata.uns.get(STORE, {}).items())]
    slots = find_slots(adata, [slot for slot in recorded if slot in adata.obsm] if basis is None else basis)
    maps = [_with_geometry(adata, slot, slots, use_rep, refit=refit or use_rep is not None) for slot in slots]
    for stored in maps:
        require_2d(stored, "Indicatrices")
    limit = max(colour_limit(stored.summary) for stored in maps)
    scale = ScalarMappable(Normalize(-limit, limit), AREA_COLOURS)
    titles = as_list(title)

    marked, scale_bar = {"mark_worst": kwargs.pop("mark_worst", 0)}, kwargs.pop("scale_bar", False)
    location, legend, room = kwargs.get("legend_loc", "right margin"), 0.0, 1.0
    if color in adata.obs and not pd.api.types.is_numeric_dtype(adata.obs[color]):
        groups = adata.obs[color].astype("category")
        legend, room = legend_width(groups, location), room_for_labels(groups.nunique())
    on_data = location == "on data"

    with panels(
        3 * len(maps), None, len(maps), margin=max(2.0, legend), side=3.0 * (room if on_data else room**0.5)
    ) as axes:
        options = (
            {"size": dot_size(adata.n_obs, LARGEST_DOT, TOTAL_DOT_AREA), "frameon": False}
            | kwargs
            | {"color": color, "show": False}
        )
        unlabelled = options | {"legend_loc": None, "colorbar_loc": None, "title": ""}
        # Ellipses are read best on plain cells. With `groups`, the colours say which cells are meant.
        plain = {} if kwargs.get("groups") is not None else {"color": None}
        heat = {name: value for name, value in unlabelled.items() if name not in ("cmap", "color_map", "vmin", "vmax")}
        for stored, middle, bottom in zip(maps, axes[len(maps) :], axes[2 * len(maps) :]):
            draw_ellipses(adata, stored, unlabelled | plain | {"ax": middle})
            values = stored.columns["logdet"] - stored.summary.logdet_mean
            draw_heat(adata, stored, values, scale, heat | marked | {"ax": bottom, "caption": caption})
        for ax, label in zip(axes[:: len(maps)], ROWS):
            ax.text(-0.02, 0.5, label, transform=ax.transAxes, rotation=90, ha="right", va="center", color="0.35")
        add_area_bar(axes[-1], scale, "right", maps[0], brief=True)
        # The top row comes last, since labels on the data are placed for the layout as it stands.
        for column, stored in enumerate(maps):
            first = options if on_data or column == len(maps) - 1 else unlabelled
            name = titles[column] if column < len(titles) else as_text(map_name(stored.key))
            own = {"ax": axes[column], "scale_bar": scale_bar, "title": name}
            draw_map(adata, stored.slot, stored.coordinates, stored, first | own)
    return finish(axes, show=show, return_fig=return_fig, save=save)


def _with_geometry(adata: AnnData, slot: str, slots: list[str], use_rep: str | None, *, refit: bool) -> Any:
    if not refit and "decoder" in (read_record(adata, slot) or {}):
        if not (stored := read_map(adata, slot, check_input=False)).input_changed(adata):
            mention_scaled_genes(adata, stored.source)
            return stored
        warn(f'{stored.source} has changed since "{stored.key}" was made. It is measured against the present data.')
    data = choose(
        adata, use_rep=use_rep, layer=None, n_pcs=None, recorded=None if use_rep else shared_source(adata, slots)
    )
    mention_scaled_genes(adata, data.source)
    z, key = read_coordinates(adata, slot), key_of(slot)
    scratch = AnnData(obsm={f"{key} data": data.matrix, slot: z})
    geometry(scratch, slot, use_rep=f"{key} data", n_components=z.shape[1])
    stored = read_map(scratch, slot)
    return replace(stored, fingerprint=replace(stored.fingerprint, source=data.source))  # for the colour bar's label
