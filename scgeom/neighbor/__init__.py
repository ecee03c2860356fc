"""Neighbour embeddings: the edges of a graph attract cells, and a repulsion keeps them apart."""

from .entropic import EntropicEmbedding
from .framework import NeighborEmbedding
from .largevis import LargeVis
from .matcher import AffinityMatcher
from .pacmap import PaCMAP
from .repulsion import AllPairs, Contrastive, Negatives
from .schedules import Annealing, Exaggeration
from .tsne import TSNE
from .tsne_variants import SNE, InfoTSNE, TSNEkhorn
from .umap import UMAP

__all__ = [
    "SNE",
    "TSNE",
    "UMAP",
    "AffinityMatcher",
    "AllPairs",
    "Annealing",
    "Contrastive",
    "EntropicEmbedding",
    "Exaggeration",
    "InfoTSNE",
    "LargeVis",
    "Negatives",
    "NeighborEmbedding",
    "PaCMAP",
    "TSNEkhorn",
]
