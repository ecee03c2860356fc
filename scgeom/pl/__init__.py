"""Plots, with scanpy's keywords."""

from ._areas import areas
from ._artefacts import artefacts
from ._compare import compare
from ._det_heatmap import det_heatmap
from ._drivers import drivers
from ._embedding import embedding
from ._explore import explore
from ._gene_gradient import gene_gradient
from ._geodesic import geodesic
from ._grid import grid
from ._heterogeneity import heterogeneity
from ._indicatrices import indicatrices
from ._loss import loss
from ._path_genes import path_genes

__all__ = [
    "areas",
    "artefacts",
    "compare",
    "det_heatmap",
    "drivers",
    "embedding",
    "explore",
    "gene_gradient",
    "geodesic",
    "grid",
    "heterogeneity",
    "indicatrices",
    "loss",
    "path_genes",
]
