import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from .._adata.maps import read_map, reading
from .._adata.options import tool
from ._figure import Drawn, Save, as_text, finish, panels
from ._lookup import map_name

NAMES = {"area": "uneven area, Var[log det g]", "shape": "uneven shape", "size": "error of sizes"}
WINDOW_DIVISOR = 50  # the running mean is over the number of steps divided by this
EARLY_DIVISOR = 10  # the first steps, their number divided by this, do not set the lower end of the axis


@tool
def loss(
    adata: AnnData,
    basis: str = "geom_ae",
    *,
    title: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool | None = None,
    save: Save = None,
) -> Drawn:
    """Draw each loss term of a map's fit, unweighted, as a running mean over 2% of the steps.

    The decoder of `tl.geometry` is fitted without steps. For it, this draws the held-out error at each smoothness.

    Parameters
    ----------
    title
        The title; by default the map's name.

    Returns
    -------
    The figure with `return_fig=True`, the axes with `show=False`, and otherwise `None`.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.geometry(adata, "umap")
    >>> scgeom.pl.loss(adata, "umap")
    """
    stored = read_map(adata, basis, check_input=False)
    with reading(stored.key, "history"):
        history = pd.DataFrame(dict(stored.record["history"]))
        smoothness = history.pop("smoothness") if "smoothness" in history else None
        history = history[["reconstruction", *sorted(set(history) - {"reconstruction", "total", "scale"})]]
    smooth = history.rolling(max(1, len(history) // WINDOW_DIVISOR), min_periods=1, center=True).mean()
    with panels(1, ax, margin=3.0) as (axis,):
        for name, values in smooth.items():
            axis.plot(
                np.arange(1, len(values) + 1) if smoothness is None else smoothness,
                values,
                label=NAMES.get(str(name), name),
            )
        # A fit starts from a linear map, whose unevenness is zero but for rounding.
        settled = smooth.iloc[len(smooth) // EARLY_DIVISOR :].min().min()
        axis.set(
            yscale="log", xlabel="step", ylabel="loss", title=as_text(map_name(stored.key)) if title is None else title
        )
        if smoothness is not None:
            axis.set(xscale="log", xlabel="smoothness", ylabel="held-out error")
        axis.set_ylim(bottom=max(settled, 1e-12) / 2)
        axis.spines[["top", "right"]].set_visible(False)
        axis.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return finish([axis], show=show, return_fig=return_fig, save=save)
