"""The part of a decoder's surface that cells stand on. The decoder has seen nothing else."""

from copy import deepcopy
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree
from torch import Tensor

from ..ops.arrays.graph import distinct_rows
from ..ops.arrays.matrix import to_numpy, to_tensor
from ..ops.runtime.threads import in_blocks, in_parallel, spans
from . import surface
from .decoder import Decoder
from .local import LocalExperts
from .network import Network

NEIGHBOURS = 20
AROUND = 10  # the neighbour whose distance is a cell's reach
WIDEST_GAP = 10  # typical reaches; nothing is joined across more


class Manifold:
    """Works in the network's own coordinates and double precision; it takes and gives the user's units."""

    def __init__(self, decoder: Decoder, z: np.ndarray) -> None:
        assert isinstance(decoder.network, Network | LocalExperts)
        self.decoder, self.scale, self.network = decoder, decoder.frame.scale, deepcopy(decoder.network).double()
        self.metric_root: Tensor | None = None
        if isinstance(decoder.output_metric, Tensor):
            if not isinstance(self.network, Network) or self.network.squashed:
                raise ValueError("This needs a decoder without both a sigmoid and an output metric. Run tl.geometry.")
            self.metric_root = torch.linalg.cholesky(decoder.output_metric.double())
            self.network.compose_output(self.metric_root)
        self.kept, self.place = distinct_rows(z)
        self.codes = self.transform(z[self.kept])

    def transform(self, z: np.ndarray) -> Tensor:
        return self.decoder.chart.transform(to_tensor(z)).double()

    def inverse_transform(self, codes: Tensor) -> np.ndarray:
        return to_numpy(self.decoder.chart.inverse_transform(codes.float()))

    def transform_data(self, x: Tensor) -> Tensor:
        """Observed cells, in the coordinates of `decoded`."""
        cells = self.decoder.frame.transform(x)
        return cells if self.metric_root is None else cells @ self.metric_root.float()

    def pointwise_curvature(self) -> np.ndarray:
        values = in_blocks(lambda part: surface.gaussian_curvature(self.network, part), self.codes)
        return to_numpy((values / self.scale**2).nan_to_num().clamp(-3e38, 3e38))[self.place]

    @cached_property
    def decoded(self) -> Tensor:
        return in_blocks(lambda part: self.network(part).float(), self.codes)

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.codes.numpy())

    @cached_property
    def _nearest(self) -> tuple[np.ndarray, np.ndarray]:
        distances, indices = self.tree.query(
            self.tree.data, range(2, min(NEIGHBOURS, len(self.codes) - 1) + 2), workers=-1
        )
        return distances, indices

    @cached_property
    def _steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The decoded distances to each cell's neighbours on the map, and its reach among them."""
        near = self._nearest[1]

        def chords(rows: slice) -> Tensor:
            ends = self.decoded.index_select(0, torch.from_numpy(near[rows]).flatten())
            return ends.view(-1, near.shape[1], ends.shape[1]).sub_(self.decoded[rows, None]).norm(dim=2)

        lengths = torch.cat(in_parallel(chords, spans(len(near), 256))).double().numpy() + 1e-12
        return lengths, np.sort(lengths, axis=1)[:, min(AROUND, near.shape[1]) - 1]

    @cached_property
    def spacing(self) -> np.ndarray:
        """How far apart cells are on the surface around each. One cell's reach varies by a sixth by chance, so this
        is a geometric mean: half its own, and half its neighbours'."""
        logs = np.log(self._steps[1])
        return np.exp((logs + logs[self._nearest[1]].mean(1)) / 2)

    @cached_property
    def graph(self) -> sparse.csr_matrix:
        """Cells that are neighbours on the map, joined by their decoded distance unless a gap lies between them."""
        near, n, (lengths, reach) = self._nearest[1], len(self.codes), self._steps
        possible = lengths <= WIDEST_GAP * np.median(reach)

        def edges(chosen: np.ndarray) -> sparse.csr_matrix:
            return sparse.csr_matrix((lengths[chosen], near[chosen], np.r_[0, chosen.sum(1).cumsum()]), (n, n))

        graph = edges(possible & (lengths <= 2 * np.minimum(reach[:, None], reach[near])))
        # A stray cell hangs on the nearest island by one path, so that it can be reached but is no bridge.
        label = connected_components(graph, directed=False)[1]
        settled = np.flatnonzero(_on_an_island(label))
        if 0 < len(settled) < n:
            candidates = edges(possible)
            _, before, island = dijkstra(candidates, False, settled, return_predecessors=True, min_only=True)
            strays = np.flatnonzero(before >= 0)
            label[strays] = label[island[strays]]
            graph = edges(
                possible & (label[:, None] == label[near]) & (lengths <= 2 * np.minimum(reach[:, None], reach[near]))
            )
            hang = (self.decoded[strays] - self.decoded[before[strays]]).norm(dim=1).numpy() + 1e-12
            graph = graph.maximum(sparse.csr_matrix((hang, (strays, before[strays])), (n, n)))
        return graph

    @cached_property
    def island(self) -> np.ndarray:
        """A number for each cell, shared by those that the graph connects."""
        return connected_components(self.graph, directed=False)[1]

    @cached_property
    def settled(self) -> np.ndarray:
        """False for strays that lie too far from any island to hang on it."""
        return _on_an_island(self.island)

    @cached_property
    def map_reach(self) -> np.ndarray:
        """How far on the map the surface counts as seen around each cell."""
        reach = self._nearest[0][:, min(AROUND, len(self.codes) - 1) - 1]
        return np.minimum(reach, 3 * np.median(reach))

    def outside(self, points: Tensor) -> Tensor:
        """Each point's distance from its nearest cell, in units of that cell's reach on the map."""
        distance, cell = self.tree.query(points.nan_to_num(1e9, 1e9, -1e9).numpy())
        return torch.from_numpy(distance / self.map_reach[cell])


def _on_an_island(label: np.ndarray) -> np.ndarray:
    """Whether each cell's component is larger than one neighbourhood."""
    return np.bincount(label)[label] > min(NEIGHBOURS, len(label) // 4)
