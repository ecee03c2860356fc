"""Plots, with scanpy's keywords."""

from ._compare import compare
from ._det_heatmap import det_heatmap
from ._embedding import embedding
from ._indicatrices import indicatrices
from ._loss import loss

__all__ = ["compare", "det_heatmap", "embedding", "indicatrices", "loss"]
