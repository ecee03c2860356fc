"""Tools: make maps, and measure them."""

from ._artefacts import artefacts
from ._embed import embed
from ._geom_ae import geom_ae
from ._geometry import geometry
from ._neighbor_maps import tsne_torch, umap_torch
from ._quality import quality

__all__ = ["artefacts", "embed", "geom_ae", "geometry", "quality", "tsne_torch", "umap_torch"]
