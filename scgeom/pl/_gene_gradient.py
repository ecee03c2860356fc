from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from .._adata.genes import read_genes
from .._adata.maps import read_map, require_2d
from .._adata.options import tool
from ..geometry.indicatrix import nodes_on_cells
from ..ops.runtime.docstrings import explained
from ..ops.validation.checks import check_number
from ._cells import draw_map
from ._figure import Drawn, as_text
from ._indicatrices import indicatrices

# Light enough for black arrows, and grey at the low end, where yellow would vanish on paper.
UNDER_ARROWS = LinearSegmentedColormap.from_list("under arrows", ["#d4d4d4", "#fec44f", "#f03b20"])
STEEP_QUANTILE = 0.9  # the arrow at this quantile of the rates is as long as the distance between arrows
LONGEST_ARROW = 1.3  # times that distance; longer ones are cut


@tool
@explained(indicatrices)
def gene_gradient(
    adata: AnnData,
    basis: str = "geom_ae",
    *,
    gene: str | None = None,
    density: float = 1.0,
    layer: str | None = None,
    **kwargs: Any,
) -> Drawn:
    """Draw a gene's gradient under the metric: arrows point where it rises fastest for each step in the data.

    An arrow's length is that rate, whatever the map's distortion. The title gives the share of the gene's variance
    that the map explains. The cells are coloured by the gene.

    Parameters
    ----------
    gene
        The gene; `color` may name it instead.
    density
        Arrows per unit length, relative to the default.
    layer
        The expression to use, instead of `X`; by default the layer that the map was made from, if any.

    Returns
    -------
    The figure with `return_fig=True`, the axes with `show=False`, and otherwise `None`.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.geometry(adata, "umap")
    >>> scgeom.pl.gene_gradient(adata, "umap", gene="NKG7")
    """
    stored, gene = read_map(adata, basis), gene or kwargs.get("color")
    require_2d(stored, "Gradients")
    if not isinstance(gene, str):
        raise TypeError('Name one gene, as in gene="CD3E".')
    model = read_genes(adata, stored, gene, layer, kwargs.get("gene_symbols")).model
    spacing = stored.summary.grid_spacing / check_number("density", density, positive=True)

    def arrows(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nodes = nodes_on_cells(cells, spacing)
        nodes = nodes if len(nodes) else cells  # a handful of cells may all lie between the nodes
        slopes = model.slopes(nodes)[..., :1]
        gradient = (np.linalg.pinv(stored.decoder.metric(nodes).numpy()) @ slopes)[..., 0]
        rate = np.sqrt((gradient * slopes[..., 0]).sum(1).clip(0))
        return nodes, gradient * (rate / (np.linalg.norm(gradient, axis=1) + 1e-300))[:, None]

    steep = np.quantile(np.linalg.norm(arrows(stored.coordinates)[1], axis=1), STEEP_QUANTILE) or 1

    def overlay(ax: Axes, shown: np.ndarray) -> None:
        nodes, vectors = arrows(stored.coordinates[shown])
        vectors *= spacing / np.maximum(steep, np.linalg.norm(vectors, axis=1, keepdims=True) / LONGEST_ARROW)
        ax.quiver(*nodes.T, *vectors.T, angles="xy", scale_units="xy", scale=1, pivot="mid", width=0.004, minlength=0)

    own: dict[str, Any] = {"color": gene, "title": as_text(f"{gene}, R² = {model.r2[0]:.2f}")}
    own |= {} if {"cmap", "color_map"} & set(kwargs) else {"cmap": UNDER_ARROWS}
    keywords = own | kwargs | {"layer": layer, "use_raw": False}
    return draw_map(adata, stored.slot, stored.coordinates, stored, keywords, overlay=overlay)
