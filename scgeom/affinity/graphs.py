"""The graphs that neighbour embeddings lay out, straight from a kNN search."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..ops.arrays.graph import as_graph
from ..ops.arrays.linalg import quick_exp
from ..ops.runtime.threads import block_values, in_parallel, one_thread, spans
from ..ops.search.knn import Neighbors
from .bandwidth import entropic_bandwidths, fuzzy_bandwidths


class NeighborSearch(NamedTuple):
    """An estimator's kNN search, which is started by `run()` or `run(graph_bytes)`; see `knn`."""

    n_neighbors: int
    metric: str
    run: Callable[..., Neighbors]


def symmetric_graph(graph: Any, n: int) -> sparse.csr_matrix:
    """`graph`, checked and averaged with its transpose, since an edge attracts both its ends."""
    graph = sparse.csr_matrix(graph, dtype=np.float32)
    if graph.shape != (n, n):
        raise ValueError(f"The graph must be {n} x {n}, not {graph.shape}.")
    if not (np.isfinite(graph.data).all() and (graph.data >= 0).all() and graph.data.any()):
        raise ValueError("The graph has no edges, or negative or NaN weights. Run scgeom.pp.neighbors(adata).")
    return ((graph + graph.T) / 2).tocsr()


@one_thread()
def fuzzy_graph(found: Neighbors) -> sparse.csr_matrix:
    """UMAP's graph: P + Pᵀ - P∘Pᵀ."""

    def log_complement(relative: Tensor) -> Tensor:
        first, log_precision = fuzzy_bandwidths(relative, relative.shape[1] + 1)
        return quick_exp((first[:, None] - relative).clamp_(max=0).mul_(log_precision.exp()[:, None])).neg_().log1p_()

    # The union is 1 - (1 - P)∘(1 - Pᵀ), so in logarithms it takes only one sum of sparse matrices.
    # Transposing sorts the rows, and sorted matrices add quickly.
    mirrored = _weighted(found, log_complement).T.tocsr()
    graph = mirrored.T.tocsr() + mirrored
    torch.from_numpy(graph.data).expm1_().neg_()
    return graph


@one_thread()
def entropic_graph(found: Neighbors, perplexity: float, *, square: bool = True) -> sparse.csr_matrix:
    """Rows that sum to 1 and have the given perplexity, from squared distances unless they are costs already."""

    def softmax(relative: Tensor) -> Tensor:
        costs = relative.pow_(1 + square)
        kernel = quick_exp((costs[:, :1] - costs).mul_(entropic_bandwidths(costs, perplexity).exp()[:, None]))
        return kernel.div_(kernel.sum(1, keepdim=True))

    return _weighted(found, softmax)


def _weighted(found: Neighbors, weigh: Callable[[Tensor], Tensor]) -> sparse.csr_matrix:
    """The directed graph. `weigh` takes blocks of distances, as shares of each row's largest."""
    weights = torch.empty_like(found.distances)

    def fill(rows: slice) -> None:
        weights[rows] = weigh(found.distances[rows] / found.distances[rows, -1:].clamp(min=1e-30))

    in_parallel(fill, spans(len(weights), block_values(weights.device) // weights.shape[1]), weights.device)
    return as_graph(weights, found.indices)
