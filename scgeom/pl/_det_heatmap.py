from typing import Any, Literal

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize, TwoSlopeNorm
from matplotlib.ticker import FixedFormatter

from .._adata.maps import StoredMap, read_map
from .._adata.options import tool
from .._adata.scaled import mention_scaled_genes
from ..geometry.summary import Summary
from ..ops.runtime.docstrings import explained
from ..ops.validation.checks import check_choice
from ._cells import draw_map
from ._figure import Drawn, as_text
from ._indicatrices import indicatrices
from ._legends import add_colour_bar

# Grey, not white, in the middle: cells of true size must stay visible.
AREA_COLOURS = LinearSegmentedColormap.from_list("area", ["#08306b", "#3f8fc5", "#bdbdbd", "#e8663c", "#7f0000"])
DOUBLING = 2 * np.log(2)  # the log-determinant of a twofold area
LEAST_LIMIT = 2 * DOUBLING  # the colours span at least this either way, so that a map of even area looks flat
NORMALISED_MEAN = 5e-3  # with scale="paper", a map with a smaller mean logdet is taken in its network's coordinates
ZERO_MEAN = 1e-3  # a mean that is then still smaller than this is an error
MOST_TICK_STEPS = 7  # between the ticks of the colour bar


@tool
@explained(indicatrices)
def det_heatmap(
    adata: AnnData,
    basis: str = "geom_ae",
    *,
    scale: Literal["centred", "paper"] = "centred",
    split_by: str | None = None,
    mark_worst: float = 0,
    caption: bool = True,
    **kwargs: Any,
) -> Drawn:
    """Colour the cells by how much the map enlarges (blue) or shrinks (red) areas there.

    The colours span the 5% to 95% quantiles of the whole fit, and at least a fourfold change of area either
    way, so an undistorted map looks flat. Flat means even area; it does not mean that the neighbours are right.

    Parameters
    ----------
    scale
        "centred" shows L - mean(L) for L = log det g. "paper" shows the paper's L / mean(L) - 1, which
        depends on the map's scale; a map with mean(L) = 0 is taken in its network's own coordinates.
    **kwargs
        Other keywords of :func:`scgeom.pl.embedding`. `color` only names the column that `groups` refers to. `vmin` and
        `vmax` are on the chosen scale.

    Returns
    -------
    The figure with `return_fig=True`, the axes with `show=False`, and otherwise `None`.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.geometry(adata, "umap")
    >>> scgeom.pl.det_heatmap(adata, "umap")
    """
    check_choice("scale", scale, ["centred", "paper"])
    stored = read_map(adata, basis)
    mention_scaled_genes(adata, stored.source)
    values, limit = _centred(stored) if scale == "centred" else _relative(stored)
    for name in ("vmin", "vmax"):
        if isinstance(kwargs.get(name), str):
            kwargs[name] = np.percentile(values, float(kwargs[name].removeprefix("p")))
    low, high, centre = kwargs.pop("vmin", None), kwargs.pop("vmax", None), kwargs.pop("vcenter", None)
    high = limit if high is None else high
    low = -high if low is None else low
    norm = kwargs.pop("norm", None) or (Normalize(low, high) if centre is None else TwoSlopeNorm(centre, low, high))
    colours = kwargs.pop("color_map", None) or kwargs.pop("cmap", None) or AREA_COLOURS
    location = kwargs.pop("colorbar_loc", "right")

    def add_key(axes: list[Axes]) -> None:
        if location is not None:
            add_area_bar(axes[-1], ScalarMappable(norm, colours), location, stored, centred=scale == "centred")

    keywords = kwargs | {"split_by": split_by, "mark_worst": mark_worst, "caption": caption}
    return draw_heat(adata, stored, values, ScalarMappable(norm, colours), keywords, add_key)


def draw_heat(
    adata: AnnData, stored: StoredMap, values: np.ndarray, scale: Any, keywords: dict[str, Any], add_key: Any = None
) -> Drawn:
    # Drawing the highest values on top would make the map look more compressed than it is.
    keywords = {"sort_order": False} | keywords | {"norm": scale.norm, "cmap": scale.cmap, "colorbar_loc": None}
    return draw_map(adata, stored.slot, stored.coordinates, stored, keywords, values=values, add_key=add_key)


def colour_limit(summary: Summary, least: float = LEAST_LIMIT) -> float:
    """The distance from the mean logdet to the further of its two quantiles, or `least` if that is more."""
    return max(summary.logdet_high - summary.logdet_mean, summary.logdet_mean - summary.logdet_low, least)


def _centred(stored: StoredMap) -> tuple[np.ndarray, float]:
    return stored.columns["logdet"] - stored.summary.logdet_mean, colour_limit(stored.summary)


def _relative(stored: StoredMap) -> tuple[np.ndarray, float]:
    summary, mean = stored.summary, stored.summary.logdet_mean
    if abs(mean) < NORMALISED_MEAN:
        mean += 2 * stored.decoder.n_components * np.log(stored.decoder.chart.scale)
    if abs(mean) < ZERO_MEAN:
        raise ValueError('The mean log-determinant is 0, so L / mean(L) is undefined. Use scale="centred".')
    reach = colour_limit(summary, least=1e-6)
    return (stored.columns["logdet"] - summary.logdet_mean) / mean, reach / abs(mean)


def add_area_bar(
    ax: Axes, colours: ScalarMappable, location: str, stored: StoredMap, *, centred: bool = True, brief: bool = False
) -> None:
    if not centred:
        add_colour_bar(ax, colours, location, extend="both", label="log det g / mean − 1")
        return
    low, high = np.array(colours.get_clim()) / DOUBLING
    step = max(1, int(np.ceil((high - low) / MOST_TICK_STEPS))) if high - low >= 2 else (high - low) / 4
    doublings = step * np.arange(np.ceil(low / step - 1e-6), np.floor(high / step + 1e-6) + 1)
    labels = [f"{2 ** abs(d):,.{3 if abs(d) < 9 else 9}g}× too {'small' if d > 0 else 'large'}" for d in doublings]
    names = FixedFormatter([text if d else "true size" for d, text in zip(doublings, labels)])
    bar = add_colour_bar(ax, colours, location, extend="both", ticks=doublings * DOUBLING, format=names)
    bar.ax.tick_params(labelsize="small")
    measure = {1: "length", 2: "area"}.get(stored.decoder.n_components, "volume")
    bar.set_label(
        as_text(f"in {stored.source}")
        if brief
        else as_text(f"{measure} shown, over that in {stored.source}\n(relative to the average cell)")
    )
