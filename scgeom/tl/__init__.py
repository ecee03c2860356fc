"""Tools: make maps, and measure them."""

from ._areas import areas
from ._artefacts import artefacts
from ._drivers import drivers
from ._embed import embed
from ._geom_ae import geom_ae
from ._geometry import geometry
from ._heterogeneity import heterogeneity
from ._ingest import ingest
from ._neighbor_maps import tsne_torch, umap_torch
from ._paths import curvature, geodesic
from ._quality import quality
from ._resize import resize

__all__ = [
    "areas",
    "artefacts",
    "curvature",
    "drivers",
    "embed",
    "geodesic",
    "geom_ae",
    "geometry",
    "heterogeneity",
    "ingest",
    "quality",
    "resize",
    "tsne_torch",
    "umap_torch",
]
