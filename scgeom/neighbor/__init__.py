"""Neighbour embeddings: a graph pulls cells together, and a repulsion keeps them apart."""

from .entropic import SNE, TSNE, EntropicEmbedding, InfoTSNE, TSNEkhorn
from .largevis import LargeVis
from .matcher import AffinityMatcher
from .pacmap import PaCMAP
from .umap import UMAP

__all__ = ["SNE", "TSNE", "UMAP", "AffinityMatcher", "EntropicEmbedding", "InfoTSNE", "LargeVis", "PaCMAP", "TSNEkhorn"]
