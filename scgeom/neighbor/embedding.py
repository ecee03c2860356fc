"""The stages of every neighbour embedding: neighbours, affinities, a start, and a layout."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ..affinity.graphs import symmetric_graph
from ..base.module import DRModule, like
from ..ops.arrays.graph import check_distinct, distinct_rows, membership
from ..ops.arrays.matrix import Matrix, to_numpy, to_tensor
from ..ops.runtime.device import DeviceLike, resolve_device
from ..ops.runtime.ranks import check_alike
from ..ops.search.knn import GRAPH_BYTES, METRICS, Neighbors, for_metric, knn
from ..ops.sums.keops import Keops, use_keops
from ..ops.validation.checks import RandomState, check_choice, check_count
from ..ops.validation.memory import FEWER_FEATURES, check_dense, storage_device
from .reference import Placed
from .start import JITTER, given_start, leading_scores, named_start, spectral_start

# From this many cells, similar ones are put together in memory, so that their neighbours are found in the cache.
SORTED_FROM = 100_000
SORT_COMPONENTS, SORT_LEAF_SIZE = 8, 256  # they are sorted by a k-d tree on their principal components


class GraphEmbedding(DRModule):
    """The base class of methods that lay out a graph.

    A subclass implements `_resolve_params`, `_graph` and `_layout`. Identical cells are embedded as one, and get the
    same coordinates. `fit(X, graph=...)` lays out a given graph instead.

    Parameters
    ----------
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
        # Three copies must fit: the dense cells, the one kept for `transform`, and the search's.
        check_dense(x.shape, 4, FEWER_FEATURES, copies=3 - isinstance(x, np.ndarray | Tensor))
        cells = to_tensor(x, storage_device(x.shape, device))
        check_distinct(cells)
        self.cells_ = to_numpy(cells).copy()
        check_alike(cells, rng)
        graph = None if graph is None else symmetric_graph(graph, n)
        kept, place, start = self._order_and_start(cells, start, rng)
        if not np.array_equal(kept, np.arange(n)):
            cells, graph = cells[kept], None if graph is None else _merged(graph, place)
        with torch.no_grad():
            # The search has a generator of its own, so a given graph leads to the same map as an equal built one.
            graph = self._graph(cells, np.random.default_rng(0)) if graph is None else graph
            return to_numpy(self._layout(graph, cells, start, rng).T)[place]

    def _order_and_start(
        self, cells: Tensor, given: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct rows in the order in which they are laid out, each cell's index among them, and their start."""
        (kept, place), points = distinct_rows(cells), for_metric(cells, self.metric)
        if len(kept) >= SORTED_FROM:
            scores = leading_scores(points, SORT_COMPONENTS, rng)[kept]
            order = KDTree(scores, SORT_LEAF_SIZE, balanced_tree=False).indices
            kept, place = kept[order], np.argsort(order)[place]
        start = named_start(self.init, points[kept], self.n_components, rng) if given is None else given[kept]
        return kept, place, start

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

    def _initial_map(
        self, graph: sparse.csr_matrix, start: np.ndarray, scale: float, rng: np.random.Generator
    ) -> Tensor:
        """The start as (dimensions, cells). A little noise separates cells that begin on one point or line."""
        if isinstance(self.init, str) and self.init == "spectral":
            start = spectral_start(graph, start + JITTER * rng.standard_normal(start.shape))
        return to_tensor((scale * (start + JITTER * rng.standard_normal(start.shape))).T, self._device).contiguous()


def _merged(graph: sparse.csr_matrix, place: np.ndarray) -> sparse.csr_matrix:
    """The graph with duplicate cells merged. Their edge weights are summed, and capped at the largest weight."""
    member = membership(place)
    merged = (member.T @ graph @ member).tocsr()
    merged.data.clip(max=graph.data.max(), out=merged.data)
    return merged
