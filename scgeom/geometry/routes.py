"""Paths and distances that follow the cells.

A route is chosen by its cost, in which a step counts for more where cells are few. It is then measured by its length.
"""

from copy import deepcopy
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from torch import Tensor

from ..ops.arrays.matrix import to_numpy
from .geodesics import arc_lengths, geodesic
from .manifold import Manifold, nearest_cells

# At the edge of an evenly sampled sheet, cells have half as many neighbours and so this much more spacing. Up to
# here a step costs its length, which keeps the geodesics of such a sheet exact.
EVEN_SPACING = 2**0.5
# Beyond that, the cost grows with this power of the spacing: the inverse square of the density. A route through a
# third as many cells must be nine times as short to win.
COST_POWER = 4


class Routes:
    """Shortest routes between cells of a manifold. An outlier among the `ends` is joined to the nearest island."""

    def __init__(self, manifold: Manifold, ends: list[int], *, prefer_dense: bool) -> None:
        self.manifold, self.ends, self.prefer_dense = manifold, manifold.place[ends], prefer_dense
        # The ends that are outliers.
        self.strays = (
            np.unique(self.ends[~manifold.on_island[self.ends]]) if manifold.on_island.any() else self.ends[:0]
        )

    @cached_property
    def sparseness(self) -> np.ndarray:
        """Each cell's spacing over the widest that counts as even on its island, and at least 1."""
        manifold = self.manifold
        if not self.prefer_dense:
            return np.ones(len(manifold.codes))
        order = np.lexsort((manifold.spacing, manifold.island))
        sizes = np.bincount(manifold.island)
        median = manifold.spacing[order[sizes.cumsum() - (sizes + 1) // 2]]
        return np.maximum(1, manifold.spacing / (EVEN_SPACING * median[manifold.island]))

    @cached_property
    def steps(self) -> sparse.csr_matrix:
        manifold = self.manifold
        if not len(self.strays):
            return manifold.graph
        on_island = np.flatnonzero(manifold.on_island)
        nearest = on_island[torch.cdist(manifold.decoded[self.strays], manifold.decoded[on_island]).argmin(1).numpy()]
        gaps = (self._decode(manifold.codes[self.strays]) - self._decode(manifold.codes[nearest])).norm(dim=1).numpy()
        joins = sparse.csr_matrix((gaps / manifold.scale + 1e-12, (self.strays, nearest)), manifold.graph.shape)
        return manifold.graph.maximum(joins)

    def _predecessors(self, root: int) -> np.ndarray:
        """The cell before each on its cheapest route from `root`; negative if there is none."""
        costs, weight = self.steps.tocoo(copy=True), self.sparseness**COST_POWER
        costs.data *= (weight[costs.row] + weight[costs.col]) / 2
        return dijkstra(costs.tocsr(), False, root, return_predecessors=True)[1]

    def distances(self) -> np.ndarray:
        """The length of each cell's route from the first end."""
        before = self._predecessors(self.ends[0])
        reached = np.flatnonzero(before >= 0)
        taken = sparse.csr_matrix((np.ones(len(reached)), (before[reached], reached)), self.steps.shape)
        tree = self.steps.maximum(self.steps.T).multiply(taken)
        return to_numpy(dijkstra(tree, True, self.ends[0]) * self.manifold.scale)[self.manifold.place]

    def path(self, n_points: int, *, on_cells: bool) -> tuple[np.ndarray, np.ndarray] | None:
        """The points of the geodesic through all ends, and the length up to each; None between islands."""
        legs = []
        for first, last in pairwise(self.ends):
            if (leg := self._leg(first, last, n_points, on_cells)) is None:
                return None
            legs.append(leg)
        points = torch.cat([legs[0], *(leg[1:] for leg in legs[1:])])
        along = self._lengths(points)
        if len(legs) > 1:
            wanted = np.linspace(0, along[-1], n_points)
            if n_points > 2:  # the point nearest to each stop moves onto it
                for stop in along[n_points - 1 : -1 : n_points - 1]:
                    wanted[1 + np.abs(wanted[1:-1] - stop).argmin()] = stop
            points = torch.from_numpy(np.stack([np.interp(wanted, along, axis) for axis in points.numpy().T], axis=1))
            along = wanted
        return self.manifold.inverse_transform(points), along

    def _leg(self, first: int, last: int, n_points: int, on_cells: bool) -> Tensor | None:
        network, before, route = self.manifold.network, self._predecessors(first), [last]
        while before[route[-1]] >= 0:
            route.append(before[route[-1]])
        if route[-1] != first and on_cells:
            return None
        guess = self.manifold.codes[[first, *route[::-1]]]
        if on_cells:
            corridor = self._corridor(np.array(route))
            confine = partial(self._confine, corridor, KDTree(self.manifold.tree.data[corridor]))
            return geodesic(network, guess, n_points, confine)
        paths = [geodesic(network, start, n_points) for start in (guess, guess[[0, -1]])]
        return min(paths, key=lambda points: self._lengths(points)[-1])

    def _corridor(self, route: np.ndarray) -> np.ndarray:
        """The cells over which a route may be straightened: those at least as dense as the route's nearest cell."""
        places = self.manifold.tree.data
        nearest = route[KDTree(places[route]).query(places)[1]]
        return np.union1d(np.flatnonzero(self.sparseness <= self.sparseness[nearest]), route)

    def _confine(self, corridor: np.ndarray, tree: KDTree, points: Tensor) -> Tensor:
        """Move the points back to within the radius of the corridor's nearest cell."""
        distance, nearest = nearest_cells(tree, points)
        cells, excess = self.manifold.codes[corridor[nearest]], distance / self.manifold.map_radius[corridor[nearest]]
        return cells + (points - cells) / torch.from_numpy(excess).clamp(min=1)[:, None]

    @cached_property
    def _network(self) -> torch.nn.Module:
        return deepcopy(self.manifold.decoder.network).double()

    def _decode(self, codes: Tensor) -> Tensor:
        """Decode to the data's units, in which lengths are measured: the scaler shortens gaps between islands."""
        cells, root = (
            self.manifold.decoder.frame.inverse_transform(self._network(codes)).detach(),
            self.manifold.metric_root,
        )
        return cells if root is None else cells @ root

    def _lengths(self, path: Tensor) -> np.ndarray:
        return arc_lengths(self._decode, path).numpy()
