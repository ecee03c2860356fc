"""The part of a decoder's surface that cells stand on. The decoder has seen nothing else."""

from collections.abc import Iterator
from copy import deepcopy
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree
from torch import Tensor

from ..ops.graph import distinct_rows
from ..ops.matrix import to_numpy, to_tensor
from ..ops.threads import in_blocks, in_parallel, spans
from . import surface
from .decoder import Decoder
from .network import Network

NEIGHBOURS = 20
AROUND = 10  # the neighbour whose distance is a cell's reach
WIDEST_GAP = 10  # typical reaches; nothing is joined across more


class Terrain:
    """Works in the network's own coordinates and double precision; it takes and gives the user's units."""

    def __init__(self, decoder: Decoder, z: np.ndarray) -> None:
        assert isinstance(decoder.network, Network)
        self.decoder, self.scale, self.network = decoder, decoder.frame.scale, deepcopy(decoder.network).double()
        if isinstance(decoder.output_metric, Tensor):
            if self.network.squashed:
                raise ValueError("This needs a decoder without both a sigmoid and an output metric. Run tl.geometry.")
            self.network.put_before(torch.linalg.cholesky(decoder.output_metric.double()))
        self.kept, self.place = distinct_rows(z)
        self.codes = self.enter(z[self.kept])

    def enter(self, z: np.ndarray) -> Tensor:
        return self.decoder.chart.enter(to_tensor(z)).double()

    def leave(self, codes: Tensor) -> np.ndarray:
        return to_numpy(self.decoder.chart.leave(codes.float()))

    def curvature(self) -> np.ndarray:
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
    def graph(self) -> sparse.csr_matrix:
        """Cells that are neighbours on the map, joined by their decoded distance unless a gap lies between them."""
        near, n = self._nearest[1], len(self.codes)

        def chords(rows: slice) -> Tensor:
            ends = self.decoded.index_select(0, torch.from_numpy(near[rows]).flatten())
            return ends.view(-1, near.shape[1], ends.shape[1]).sub_(self.decoded[rows, None]).norm(dim=2)

        lengths = torch.cat(in_parallel(chords, spans(n, 256))).double().numpy() + 1e-12
        reach = np.sort(lengths, axis=1)[:, min(AROUND, near.shape[1]) - 1]
        possible = lengths <= WIDEST_GAP * np.median(reach)

        def edges(chosen: np.ndarray) -> sparse.csr_matrix:
            return sparse.csr_matrix((lengths[chosen], near[chosen], np.r_[0, chosen.sum(1).cumsum()]), (n, n))

        graph = edges(possible & (lengths <= 2 * np.minimum(reach[:, None], reach[near])))
        # A stray cell hangs on the nearest island by one path, so that it can be reached but is no bridge.
        label = connected_components(graph, directed=False)[1]
        settled = np.flatnonzero(np.bincount(label)[label] > min(NEIGHBOURS, n // 4))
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

    def distances_from(self, cell: int) -> np.ndarray:
        return to_numpy(dijkstra(self.graph, False, self.place[cell]) * self.scale)[self.place]

    def path(self, start: int, end: int, n_points: int, *, on_cells: bool) -> tuple[np.ndarray, np.ndarray] | None:
        """The geodesic's points and the length up to each; None between islands."""
        first, route = self.place[start], [self.place[end]]
        before = dijkstra(self.graph, False, first, return_predecessors=True)[1]
        while route[-1] != first and before[route[-1]] >= 0:
            route.append(before[route[-1]])
        if route[-1] != first and on_cells:
            return None
        guess = self.codes[[first, *route[::-1]]]
        path = surface.geodesic(self.network, guess, n_points, self._confine if on_cells else None)
        if not on_cells:
            straight = surface.geodesic(self.network, guess[[0, -1]], n_points)
            path = min(path, straight, key=lambda points: float(surface.arc_lengths(self.network, points)[-1]))
        return self.leave(path), surface.arc_lengths(self.network, path).numpy() * self.scale

    def _outside(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's nearest cell, and its distance from it in units of that cell's reach on the map."""
        distance, cell = self.tree.query(points.nan_to_num(1e9, 1e9, -1e9).numpy())
        reach = self._nearest[0][:, min(AROUND, len(self.codes) - 1) - 1]
        return self.codes[cell], torch.from_numpy(distance / np.minimum(reach[cell], 3 * np.median(reach)))

    def _confine(self, points: Tensor) -> Tensor:
        cells, excess = self._outside(points)
        return cells + (points - cells) / excess.clamp(min=1)[:, None]

    def islands(self, share: float = 0.02) -> list[np.ndarray]:
        """The cells of each island that holds that share of them."""
        label = connected_components(self.graph, directed=False)[1]
        return [
            np.flatnonzero(label == index) for index in np.flatnonzero(np.bincount(label) >= max(3, share * len(label)))
        ]

    def grid(self, spacing: float | None, origin: np.ndarray | None) -> tuple[list[np.ndarray], float]:
        """Lines like those of latitude and longitude on each island, and their spacing in the data.

        An equator leaves the island's middle along its long axis. Meridians leave it at equal distances, in the
        direction that parallel transport keeps square to it. Parallels join points equally far along the meridians.
        """
        islands, fine = self.islands(), 3
        if not islands:
            raise ValueError("The cells form no island that a grid could be drawn on.")
        reach = max(
            float(self.decoded[cells].sub(self.decoded[cells].mean(0)).norm(dim=1).quantile(0.98)) for cells in islands
        )
        step = reach / 7 if spacing is None else spacing / self.scale
        count = fine * int(np.clip(np.ceil(2 * reach / step), 2, 40))
        points = [self.codes[cells] for cells in islands]
        centres = torch.stack([part[(part - part.median(0).values).norm(dim=1).argmin()] for part in points])
        if origin is not None:
            chosen = self.enter(origin[None])
            centres[np.argmin([float((part - chosen).norm(dim=1).min()) for part in points])] = chosen[0]
        axes = torch.stack([torch.linalg.eigh(part.T.cov())[1].flip(1) for part in points])
        frames = axes @ torch.linalg.qr(self.network.with_jacobian(centres)[1] @ axes)[1].inverse()
        equator, carried, alive = self._both_ways(centres, frames, step / fine, count)
        meridians, _, inside = self._both_ways(equator.flatten(0, 1), carried.flatten(0, 1).flip(2), step / fine, count)
        shape = (2 * count + 1, 2 * count + 1, len(islands))
        nodes = self.leave(meridians.flatten(0, 1).nan_to_num(0, 0, 0)).reshape(*shape, 2)
        nodes[~(inside.view(shape) & alive).numpy()] = np.nan
        lines = [line for view in (nodes, nodes.swapaxes(0, 1)) for row in view[::fine] for line in row.swapaxes(0, 1)]
        return [piece for line in lines for piece in _unbroken(line)], step * self.scale

    def _both_ways(self, z: Tensor, frames: Tensor, step: float, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Geodesics forwards and backwards, and whether each of their points is reached without leaving the cells."""
        points, carried = surface.shoot(self.network, z.repeat(2, 1), torch.cat([frames, -frames]), step, count)
        inside = (self._outside(points.flatten(0, 1))[1] <= 1.5).view(count + 1, -1).cumprod(0).bool()
        carried[:, len(z) :] *= -1
        return tuple(torch.cat([part[1:, len(z) :].flip(0), part[:, : len(z)]]) for part in (points, carried, inside))  # type: ignore[return-value]


def _unbroken(line: np.ndarray) -> Iterator[np.ndarray]:
    for piece in np.split(line, np.flatnonzero(np.isnan(line[:, 0]))):
        if len(piece := piece[~np.isnan(piece[:, 0])]) > 1:
            yield piece
