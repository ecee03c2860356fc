"""The pull of a cell's neighbours: Σ_j P_ij pull(d²) (z_j - z_i). Only gathers, so GPUs repeat it exactly."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..ops.graph import weighted_draws
from ..ops.ranks import block_size, combined, own
from ..ops.threads import block_values, in_parallel, spans
from .forces import Factor, Force, Job, gather, squared_length


class EdgePull(Force):
    """Over all edges. Cells of similar degree form padded blocks that stay in cache."""

    def __init__(self, graph: sparse.csr_matrix, pull: Factor, z: Tensor) -> None:
        degree, region = np.diff(graph.indptr), block_values(z.device) // 4
        # Sorting by degree only within regions keeps a block's partners close together in memory.
        order = np.lexsort((-degree, np.arange(len(degree)) // region))
        self.pull, self.value = pull, torch.zeros_like(z)
        self.order, self.back = (torch.from_numpy(a).to(z.device) for a in (order, np.argsort(order)))
        self.spans = [
            slice(first + span.start, first + span.stop)
            for first in range(0, len(degree), region)
            for span in _similar(degree[order[first : first + region]], block_size(graph.nnz, z.device))
        ]

        def pad(span: slice) -> tuple[Tensor, Tensor]:
            rows = order[span]
            slot = np.arange(degree[rows[0]])[:, None]
            at = graph.indptr[rows] + np.minimum(slot, degree[rows] - 1)
            weights = torch.from_numpy(graph.data[at] * (slot < degree[rows]))
            return torch.from_numpy(graph.indices[at]).to(z.device), weights.to(z)

        self.spans = list(own(self.spans))
        self.blocks = in_parallel(pad, self.spans)

    def jobs(self, z: Tensor) -> list[Job]:
        ordered = gather(z, self.order)

        def work(rows: slice, partners: Tensor, weights: Tensor) -> None:
            offsets = gather(z, partners).sub_(ordered[:, None, rows])
            torch.sum(offsets.mul_(self.pull(squared_length(offsets)).mul_(weights)), 1, out=self.value[:, rows])

        return [partial(work, rows, *block) for rows, block in zip(self.spans, self.blocks)]

    def result(self) -> Tensor:
        return gather(combined(self.value), self.back)


def _similar(degree: np.ndarray, most: int) -> Iterator[slice]:
    """Runs of descending degrees that hold about `most` edges once padded. A hub must not set a whole run's width."""
    start, rising, end = 0, -degree, np.count_nonzero(degree)
    while start < end:
        stop = min(start + most // degree[start] + 1, int(np.searchsorted(rising, -(degree[start] // 2))))
        yield slice(start, stop)
        start = stop


class SampledPull(Force):
    """For P whose rows sum to 1, from a few neighbours a step. Over `ROUND` steps each is drawn by its weight."""

    ROUND = 16

    def __init__(self, graph: sparse.csr_matrix, pull: Factor, z: Tensor, rng: np.random.Generator, draws: int) -> None:
        table = torch.from_numpy(weighted_draws(graph, draws * self.ROUND, rng)).to(z.device)
        table = table.view(-1, draws, self.ROUND).permute(2, 1, 0)
        self.spans = own(spans(z.shape[1], block_size(z.shape[1] * draws, z.device) // draws))
        self.tables = [table[:, :, rows].contiguous() for rows in self.spans]
        self.drawn = [torch.empty_like(part[0]) for part in self.tables]
        self.pull, self.value = pull, torch.zeros_like(z)

    def prepare(self, z: Tensor, step: int) -> None:
        for drawn, table in zip(self.drawn, self.tables):
            # A stride of 7 keeps the draws of consecutive steps apart.
            drawn.copy_(table[7 * step % self.ROUND])

    def jobs(self, z: Tensor) -> list[Job]:
        def work(rows: slice, partners: Tensor) -> None:
            offsets = gather(z, partners).sub_(z[:, None, rows])
            torch.mean(offsets.mul_(self.pull(squared_length(offsets))), 1, out=self.value[:, rows])

        return [partial(work, *block) for block in zip(self.spans, self.drawn)]

    def result(self) -> Tensor:
        return combined(self.value)
