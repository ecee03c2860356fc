"""The data manifold: the part of a decoder's surface that is covered by cells. Elsewhere the decoder extrapolates."""

from copy import deepcopy
from functools import cached_property, partial

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree
from torch import Tensor

from ..ops.arrays.graph import chosen_edges, distinct_rows
from ..ops.arrays.matrix import to_numpy, to_tensor
from ..ops.runtime.threads import in_blocks, in_parallel, spans
from . import surface
from .decoder import Decoder
from .local import LocalExperts
from .network import Network

NEIGHBOURS = 20  # on the map; the candidates for a cell's edges in the graph
RADIUS_NEIGHBOUR = 10  # the distance to this neighbour is a cell's radius
WIDEST_GAP = 10  # no edge is longer than this many median radii
LONGEST_EDGE = 2  # within an island, no edge is longer than this many radii of either end
LARGEST_RADIUS = 3  # on the map, in median radii, so that an outlier does not cover empty space


class Manifold:
    """A decoder together with the cells at `z` on its map, and their neighbour graph.

    It works in the network's scaled coordinates and in double precision. `transform` and `inverse_transform` convert
    map points from and to the user's units, and a decoded length times `scale` is a length in the data.

    Duplicate points count once: `codes` holds the rows `kept` of `z`, and `place` gives each cell's row in `codes`.
    """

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
    def _decoded_distances(self) -> tuple[np.ndarray, np.ndarray]:
        """The decoded distances to each cell's neighbours on the map, and its radius among them."""
        near = self._nearest[1]

        def of_block(rows: slice) -> Tensor:
            ends = self.decoded.index_select(0, torch.from_numpy(near[rows]).flatten())
            return ends.view(-1, near.shape[1], ends.shape[1]).sub_(self.decoded[rows, None]).norm(dim=2)

        lengths = torch.cat(in_parallel(of_block, spans(len(near), 256))).double().numpy() + 1e-12
        return lengths, np.sort(lengths, axis=1)[:, min(RADIUS_NEIGHBOUR, near.shape[1]) - 1]

    @cached_property
    def spacing(self) -> np.ndarray:
        """The local distance between cells on the surface.

        One cell's radius varies by a sixth by chance, so this is the geometric mean of its own and its neighbours'.
        """
        logs = np.log(self._decoded_distances[1])
        return np.exp((logs + logs[self._nearest[1]].mean(1)) / 2)

    @cached_property
    def graph(self) -> sparse.csr_matrix:
        """Cells that are neighbours on the map, joined by their decoded distance unless a gap lies between them."""
        near, n, (lengths, radius) = self._nearest[1], len(self.codes), self._decoded_distances
        possible = lengths <= WIDEST_GAP * np.median(radius)
        edges = partial(chosen_edges, lengths, near)
        short = possible & (lengths <= LONGEST_EDGE * np.minimum(radius[:, None], radius[near]))
        graph = edges(short)
        # An outlier is attached to the nearest island by one path, so it can be reached but cannot join two islands.
        label = connected_components(graph, directed=False)[1]
        on_island = np.flatnonzero(_on_an_island(label))
        if 0 < len(on_island) < n:
            candidates = edges(possible)
            _, previous, island = dijkstra(candidates, False, on_island, return_predecessors=True, min_only=True)
            outliers = np.flatnonzero(previous >= 0)
            label[outliers] = label[island[outliers]]
            graph = edges(short & (label[:, None] == label[near]))
            links = (self.decoded[outliers] - self.decoded[previous[outliers]]).norm(dim=1).numpy() + 1e-12
            graph = graph.maximum(sparse.csr_matrix((links, (outliers, previous[outliers])), (n, n)))
        return graph

    @cached_property
    def island(self) -> np.ndarray:
        """A number for each cell, shared by those that the graph connects."""
        return connected_components(self.graph, directed=False)[1]

    @cached_property
    def on_island(self) -> np.ndarray:
        """False for outliers that are too far from any island to be attached to it."""
        return _on_an_island(self.island)

    @cached_property
    def map_radius(self) -> np.ndarray:
        """The radius on the map within which each cell supports the decoder."""
        radius = self._nearest[0][:, min(RADIUS_NEIGHBOUR, len(self.codes) - 1) - 1]
        return np.minimum(radius, LARGEST_RADIUS * np.median(radius))


def nearest_cells(tree: KDTree, points: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """`tree.query` for points that may have diverged: those that are not finite count as very far away."""
    return tree.query(points.nan_to_num(1e9, 1e9, -1e9).numpy())


def _on_an_island(label: np.ndarray) -> np.ndarray:
    """Whether each cell's component is larger than one neighbourhood."""
    return np.bincount(label)[label] > min(NEIGHBOURS, len(label) // 4)
