"""The points of an affinity, and the pairs on which it is evaluated."""

from typing import Any

import torch
from scipy import sparse
from torch import Tensor

from ..ops.arrays.graph import as_graph
from ..ops.search.knn import METRICS, Neighbors, for_metric, knn, knn_among, others
from ..ops.sums.edges import EdgeMatrix, Edges
from ..ops.sums.lazy import Formulas, LazyMatrix
from ..ops.sums.pairs import Formula, Pairs, Points
from ..ops.validation.memory import total_memory

TYPICAL_RANK_DIVISOR = 3  # of k neighbours, the one of rank k over this gives a point's typical cost
MAX_TYPICAL_COST = 4  # the cap on a point's typical cost, in multiples of the median one
CACHE_DIVISOR = 8  # a solver's cached matrix must be smaller than the memory over this


class Space:
    """All pairs, or with `n_neighbors` those of a kNN graph. Sums over either look the same to an affinity."""

    def __init__(
        self,
        x: Tensor,
        y: Tensor | None,
        metric: str,
        *,
        keops: bool,
        zero_diag: bool,
        support: str,
        n_neighbors: int | None = None,
        dense: bool = False,
    ) -> None:
        self.x, self.metric, self.keops, self.zero_diag, self.dense = x, metric, keops, zero_diag, dense
        self.points = Points(for_metric(x, metric), None if y is None else for_metric(y, metric), precise=True)
        self.n, self.most_neighbors = len(x), n_neighbors or len(x) - 1
        self.edges: Edges | None = None
        self._found: Neighbors | None = None
        self.solver_cache: Any = None
        """What a solver keeps between its iterations."""
        if n_neighbors is not None:
            self._found = knn(x.detach(), n_neighbors, metric=metric)
            pattern = as_graph(torch.ones_like(self._found.distances), self._found.indices)
            if support == "balanced" and n_neighbors < self.n - 1:
                pattern = pattern + as_graph(
                    torch.ones_like(self._found.distances), self._balancing_neighbors(n_neighbors)
                )
            pattern = pattern if support == "directed" else pattern + pattern.T
            self.edges = Edges(self.points, pattern if zero_diag else (pattern + sparse.eye(self.n)).tocsr())

    def _balancing_neighbors(self, k: int) -> Tensor:
        """Each point's `k` nearest by C_ij - r_j, where r_j is the typical cost from j to its own neighbours.

        Outlying points all have the same few hubs as neighbours. For columns to sum to 1, they need further edges.
        """
        assert self._found is not None
        x = self.points.rows.detach()
        typical = (x - x[self._found.indices[:, k // TYPICAL_RANK_DIVISOR]]).square().sum(1, keepdim=True)
        cap = MAX_TYPICAL_COST * typical.median()
        # With this extra coordinate, the squared distance from i to j is C_ij - r_j plus a constant.
        lifted = torch.cat([x, (cap - typical).relu().sqrt()], dim=1)
        found = knn_among(torch.nn.functional.pad(x, (0, 1)), lifted, k + 1).indices
        return others(found, torch.arange(self.n, device=x.device))

    def cost(self, pairs: Pairs) -> Any:
        if METRICS[self.metric] == 1:
            return pairs.manhattan_distance
        if self.metric in ("euclidean", "l2"):
            return (pairs.squared_distance + 1e-30).sqrt()
        return pairs.squared_distance if self.metric == "sqeuclidean" else pairs.squared_distance / 2

    def nearest_costs(self, k: int) -> Tensor:
        """The costs of each point's `k` nearest others, ascending."""
        found = self._found
        if found is None or found.indices.shape[1] < k:
            found = self._found = knn(self.x.detach(), k, metric=self.metric, exact=self.edges is None)
        if not torch.is_grad_enabled():
            return found.distances[:, :k]
        pattern = as_graph(found.distances[:, :k], found.indices[:, :k])
        return self.cost(Edges(self.points, pattern)).view(self.n, k)

    def matrix(self, formula: Formula, *, log: bool = False) -> LazyMatrix:
        if self.edges is not None:
            return EdgeMatrix(formula, self.points, False, self.zero_diag, log, edges=self.edges)
        return LazyMatrix(formula, self.points, self.keops, self.zero_diag, log)

    def row_sums(self, formulas: Formulas) -> list[Tensor]:
        return self.matrix(self.cost).products(formulas, None)

    @property
    def can_cache_matrix(self) -> bool:
        """Whether a solver may store an (n, n) matrix: only for a dense result, which needs that memory anyway."""
        fits = self.n**2 * self.x.element_size() < total_memory(self.x.device) / CACHE_DIVISOR
        return self.dense and fits and not (self.keops or torch.is_grad_enabled())

    def cache_distances(self) -> None:
        if self.can_cache_matrix and METRICS[self.metric] == 2:
            self.points.squared_distances = LazyMatrix(lambda pairs: pairs.squared_distance, self.points).dense()
