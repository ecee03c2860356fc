"""The attraction of a cell's neighbours: Σ_j P_ij pull(d²) (z_j - z_i)."""

import math
from functools import partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..ops.arrays.graph import weighted_draws
from ..ops.forces.pair_forces import Job, edge_jobs, from_partners
from .forces import Force, own_cells


class EdgePull(Force):
    """The attraction, summed over all edges."""

    def __init__(self, graph: sparse.csr_matrix, pull: Tensor, z: Tensor) -> None:
        self.value = torch.zeros_like(z)
        self.work = edge_jobs(z, graph, pull, self.value)

    def jobs(self) -> list[Job]:
        return self.work


class SampledPull(Force):
    """The attraction, from `draws` sampled neighbours in each step, for P whose rows are scaled to sum to 1.

    The samples repeat every `ROUND` steps, in which each neighbour is drawn in proportion to its weight.
    """

    ROUND = 16

    def __init__(self, graph: sparse.csr_matrix, pull: Tensor, z: Tensor, rng: np.random.Generator, draws: int) -> None:
        table = torch.from_numpy(weighted_draws(graph, draws * self.ROUND, rng)).to(z.device)
        table = table.view(-1, draws, self.ROUND).permute(2, 1, 0)
        self.blocks = [(rows, table[:, :, rows].contiguous()) for rows in own_cells(z, draws)]
        self.z, self.factors, self.value = z, pull / -draws, torch.zeros_like(z)
        self.turn = torch.zeros(1, dtype=torch.long, device=z.device)

    def prepare(self, step: int) -> None:
        # A stride of 7 keeps the draws of consecutive steps apart.
        self.turn.fill_(7 * step % self.ROUND)

    def jobs(self) -> list[Job]:
        def work(rows: slice, table: Tensor) -> None:
            from_partners(self.z, table.index_select(0, self.turn)[0], self.factors, math.inf, self.value, rows)

        return [partial(work, *block) for block in self.blocks]
