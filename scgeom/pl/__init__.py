"""Plots, with scanpy's keywords."""

from ._artefacts import artefacts
from ._compare import compare
from ._det_heatmap import det_heatmap
from ._embedding import embedding
from ._indicatrices import indicatrices
from ._loss import loss

__all__ = ["artefacts", "compare", "det_heatmap", "embedding", "indicatrices", "loss"]
