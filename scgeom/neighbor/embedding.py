"""The stages of every neighbour embedding: neighbours, affinities, a start, and a layout."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ..base.module import DRModule, like
from ..ops.arrays.graph import check_distinct, distinct_rows, membership
from ..ops.arrays.matrix import Matrix, to_numpy, to_tensor
from ..ops.runtime.device import DeviceLike, resolve_device
from ..ops.runtime.ranks import check_alike
from ..ops.search.knn import GRAPH_BYTES, METRICS, Neighbors, for_metric, knn
from ..ops.sums.keops import Keops, use_keops
from ..ops.validation.checks import RandomState, check_choice, check_count
from ..ops.validation.memory import FEWER_FEATURES, check_dense, home_of
from .reference import Placed
from .start import given_start, leading_scores, named_start, spectral_start

# From this many cells, similar ones are put together in memory, so that their neighbours are found in the cache.
SORTED_FROM = 100_000


class GraphEmbedding(DRModule):
    """The base class of methods that lay out a graph.

    A subclass implements `_resolve_params`, `_graph` and `_layout`. Identical cells are embedded as one, and get the
    same coordinates. `fit(X, graph=...)` lays out a given graph instead.

    Parameters
    ----------
    metric
        The distance between cells: "euclidean", "cosine", "correlation" or "manhattan".
    init
        The initial map: "pca", "spectral", "random", or an array of coordinates, which is centred and rescaled.
    learning_rate
        A factor on the default step size.
    coeff_repulsion
        A factor on the repulsion. A larger one spreads the cells further apart.
    keops
        It has no effect, since this method has no sums over all pairs of cells. The value is still checked, and True is
        an error where KeOps cannot work.
    """

    metric: str

    def __init__(
        self, n_components: int, init: Any, random_state: RandomState, device: DeviceLike, keops: Keops, progress: bool
    ) -> None:
        self.n_components, self.init, self.random_state = n_components, init, random_state
        self.device, self.keops, self.progress = device, keops, progress

    def _resolve_params(self, n: int, device: torch.device) -> None:
        raise NotImplementedError

    def _graph(self, x: Tensor, rng: np.random.Generator) -> sparse.csr_matrix:
        raise NotImplementedError

    def _layout(self, graph: sparse.csr_matrix, x: Tensor, start: np.ndarray, rng: np.random.Generator) -> Tensor:
        """The map, (dimensions, cells)."""
        raise NotImplementedError

    def _fit(self, x: Matrix, device: torch.device, rng: np.random.Generator, graph: Any = None) -> np.ndarray:
        n = x.shape[0]
        check_count("n_components", self.n_components)
        check_choice("metric", self.metric, METRICS)
        start = given_start(self.init, n, self.n_components)
        use_keops(self.keops, device, useful=False)
        self._resolve_params(n, device)
        # The cells, the copy that `transform` keeps, and the search's.
        check_dense(x.shape, 4, FEWER_FEATURES, copies=3 - isinstance(x, np.ndarray | Tensor))
        cells = to_tensor(x, home_of(x.shape, device))
        check_distinct(cells)
        self.cells_ = to_numpy(cells).copy()
        check_alike(cells, rng)
        kept, place = distinct_rows(cells)
        graph = None if graph is None else self._checked_graph(graph, n)
        if len(kept) >= SORTED_FROM:
            order = KDTree(
                leading_scores(for_metric(cells, self.metric), 8, rng)[kept], 256, balanced_tree=False
            ).indices
            kept, place = kept[order], np.argsort(order)[place]
        if len(kept) < n or len(kept) >= SORTED_FROM:
            cells, graph = cells[kept], None if graph is None else _merged(graph, place)
        with torch.no_grad():
            # The search has a generator of its own, so a given graph leads to the same map as an equal built one.
            graph = self._graph(cells, np.random.default_rng(0)) if graph is None else graph
            points = for_metric(cells, self.metric)
            start = named_start(self.init, points, self.n_components, rng) if start is None else start[kept]
            return to_numpy(self._layout(graph, cells, start, rng).T)[place]

    def transform(self, X: Matrix) -> Any:
        """Place new cells on the fitted map, and return their coordinates.

        Each goes where its nearest fitted cells are densest on the map, independently of the other new cells.
        """
        check_is_fitted(self)
        cells, reference = to_tensor(self._validate(X, reset=False)), to_tensor(self.cells_)
        return like(Placed.among(cells, reference, self._device, self.metric).position(self.embedding_), X)

    @property
    def _device(self) -> torch.device:
        return resolve_device(self.device)

    def _neighbors(self, x: Tensor, k: int, rng: np.random.Generator, graph_bytes: int = GRAPH_BYTES) -> Neighbors:
        k, device = min(k, len(x) - 1), self._device
        return knn(x, k, metric=self.metric, rng=rng, device=device, progress=self.progress, graph_bytes=graph_bytes)

    def _begin(self, graph: sparse.csr_matrix, start: np.ndarray, scale: float, rng: np.random.Generator) -> Tensor:
        """The start as (dimensions, cells). A little noise parts cells that begin on one spot or one line."""
        if isinstance(self.init, str) and self.init == "spectral":
            start = spectral_start(graph, start + 1e-3 * rng.standard_normal(start.shape))
        return to_tensor((scale * (start + 1e-3 * rng.standard_normal(start.shape))).T, self._device).contiguous()

    @staticmethod
    def _checked_graph(graph: Any, n: int) -> sparse.csr_matrix:
        """Made symmetric: an edge pulls on both its ends."""
        graph = sparse.csr_matrix(graph, dtype=np.float32)
        if graph.shape != (n, n):
            raise ValueError(f"The graph must be {n} x {n}, not {graph.shape}.")
        if not (np.isfinite(graph.data).all() and (graph.data >= 0).all() and graph.data.any()):
            raise ValueError("The graph has no edges, or negative or NaN weights. Run scgeom.pp.neighbors(adata).")
        return ((graph + graph.T) / 2).tocsr()


def _merged(graph: sparse.csr_matrix, place: np.ndarray) -> sparse.csr_matrix:
    """Cells that share a place become one, whose edges are no stronger than any was."""
    member = membership(place)
    merged = (member.T @ graph @ member).tocsr()
    merged.data.clip(max=graph.data.max(), out=merged.data)
    return merged
