"""The graphs that neighbour embeddings lay out, straight from a kNN search."""

import torch
from scipy import sparse

from ..ops.graph import as_graph
from ..ops.knn import Neighbors
from ..ops.linalg import quick_exp
from ..ops.threads import block_values, in_parallel, one_thread, spans
from .bandwidth import entropic_bandwidths, fuzzy_bandwidths


@one_thread()
def fuzzy_graph(found: Neighbors) -> sparse.csr_matrix:
    """UMAP's graph: P + Pᵀ - P∘Pᵀ."""
    relative = found.distances / found.distances[:, -1:].clamp(min=1e-30)
    first, log_precision = fuzzy_bandwidths(relative, found.indices.shape[1] + 1)
    weights = quick_exp((first[:, None] - relative).clamp_(max=0).mul_(log_precision.exp()[:, None]))
    # Transposing sorts the rows, and sorted matrices add quickly.
    mirrored = as_graph(weights, found.indices).T.tocsr()
    graph = mirrored.T.tocsr()
    return (graph + mirrored - graph.multiply(mirrored)).tocsr()


@one_thread()
def entropic_graph(found: Neighbors, perplexity: float, *, square: bool = True) -> sparse.csr_matrix:
    """Rows that sum to 1 and have the given perplexity, from squared distances unless they are costs already."""
    weights = torch.empty_like(found.distances)

    def fill(rows: slice) -> None:
        costs = (found.distances[rows] / found.distances[rows, -1:].clamp(min=1e-30)).pow_(1 + square)
        precision = entropic_bandwidths(costs, perplexity).exp()
        kernel = quick_exp((costs[:, :1] - costs).mul_(precision[:, None]))
        torch.div(kernel, kernel.sum(1, keepdim=True), out=weights[rows])

    in_parallel(fill, spans(len(weights), block_values(weights.device) // weights.shape[1]), weights.device)
    return as_graph(weights, found.indices)
