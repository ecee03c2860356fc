"""Neighbour embeddings: a graph pulls cells together, and a repulsion keeps them apart."""

from .tsne import TSNE
from .umap import UMAP

__all__ = ["TSNE", "UMAP"]
