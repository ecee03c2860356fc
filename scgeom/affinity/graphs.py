"""The symmetric graphs that t-SNE and UMAP lay out."""

from scipy import sparse

from ..ops.graph import as_graph
from ..ops.knn import Neighbors
from .bandwidth import entropic_weights, fuzzy_weights


def fuzzy_graph(found: Neighbors) -> sparse.csr_matrix:
    """UMAP's graph: P + Pᵀ - P∘Pᵀ."""
    graph = as_graph(fuzzy_weights(found.distances, found.indices.shape[1] + 1), found.indices)
    graph.sort_indices()
    mirrored = graph.T.tocsr()
    return (graph + mirrored - graph.multiply(mirrored)).tocsr()


def entropic_graph(found: Neighbors, perplexity: float, *, square: bool = True) -> sparse.csr_matrix:
    """Rows that sum to 1 and have the given perplexity, from squared distances unless they are costs already."""
    relative = found.distances / found.distances[:, -1:].clamp(min=1e-30)
    return as_graph(entropic_weights(relative.square() if square else relative, perplexity), found.indices)
