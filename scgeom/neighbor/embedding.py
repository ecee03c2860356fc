"""The stages of every neighbour embedding: neighbours, affinities, a start, and a layout."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..base.module import DRModule
from ..ops.checks import check_choice, check_count, check_finite
from ..ops.graph import check_distinct, first_twins
from ..ops.knn import METRICS, Neighbors, for_metric, knn
from ..ops.matrix import Matrix, to_numpy, to_tensor
from .start import STARTS, pca_start, spectral_start


class NeighborEmbedding(DRModule):
    """A subclass checks its parameters in `_settle`, builds its graph in `_graph`, and lays it out in `_layout`.

    Identical cells are embedded as one, and share its place. `fit(X, graph=...)` lays out a given graph instead.
    """

    n_components: int
    metric: str
    init: Any
    progress: bool

    def _settle(self, n: int, device: torch.device) -> None:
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
        given = self._given_start(n)
        self._settle(n, device)
        cells = to_tensor(x, device)
        check_distinct(cells)
        first = first_twins(cells)
        kept = np.flatnonzero(first == np.arange(n))
        if graph is not None or len(kept) < 3:
            kept = np.arange(n)
        cells = cells if len(kept) == n else cells[kept]
        # The layout draws the same numbers whether or not the graph was given.
        graph = self._graph(cells, np.random.default_rng(0)) if graph is None else _checked_graph(graph, n)
        if given is not None:
            start = given[kept]
        elif self.init == "random":
            start = rng.standard_normal((len(kept), self.n_components), np.float32)
        else:
            start = pca_start(for_metric(cells, self.metric), self.n_components, rng)
        with torch.no_grad():
            z = to_numpy(self._layout(graph, cells, start, rng).T)
        return z[np.searchsorted(kept, first)]

    def _given_start(self, n: int) -> np.ndarray | None:
        if isinstance(self.init, str):
            check_choice("init", self.init, STARTS)
            return None
        start = to_numpy(self.init, np.float64)
        if start.shape != (n, self.n_components):
            raise ValueError(f"The start (init) must have shape {(n, self.n_components)}, not {start.shape}.")
        check_finite(start, "The start (init)")
        return start

    def _neighbors(self, x: Tensor, k: int, rng: np.random.Generator) -> Neighbors:
        return knn(x, min(k, len(x) - 1), metric=self.metric, rng=rng, progress=self.progress)

    def _begin(
        self, graph: sparse.csr_matrix, start: np.ndarray, scale: float, like: Tensor, rng: np.random.Generator
    ) -> Tensor:
        """The start as (dimensions, cells). A little noise parts cells that begin on one spot or one line."""
        if isinstance(self.init, str) and self.init == "spectral":
            start = spectral_start(graph, start + 1e-3 * rng.standard_normal(start.shape))
        return to_tensor((scale * (start + 1e-3 * rng.standard_normal(start.shape))).T, like.device)


def _checked_graph(graph: Any, n: int) -> sparse.csr_matrix:
    """Made symmetric: an edge pulls on both its ends."""
    graph = sparse.csr_matrix(graph, dtype=np.float32)
    if graph.shape != (n, n):
        raise ValueError(f"The graph must be {n} x {n}, not {graph.shape}.")
    if not (np.isfinite(graph.data).all() and (graph.data >= 0).all() and graph.data.any()):
        raise ValueError("The graph has no edges, or negative or NaN weights. Run scgeom.pp.neighbors(adata).")
    return ((graph + graph.T) / 2).tocsr()
