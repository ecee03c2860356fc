"""Repulsion from random cells. A cell's partners are a window into one shuffled order of the cells."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..ops.forces.pair_forces import Job, contrast, from_partners, gather
from ..ops.runtime.ranks import combined
from .forces import Force, own_cells
from .kernels import Kernel


class _Windows(Force):
    def __init__(self, z: Tensor, rng: np.random.Generator, count: int) -> None:
        n = z.shape[1]
        self.order = rng.permutation(n).astype(np.int32)
        self.shuffled = torch.from_numpy(np.resize(self.order, 2 * n + count)).to(z.device)
        self.z, self.rng, self.count, self.value = z, rng, count, torch.zeros_like(z)
        self.window = self.shuffled[: n + count].clone()
        self.blocks = [(rows, self.window[rows.start : rows.stop + count - 1]) for rows in own_cells(z, count)]

    def prepare(self, step: int) -> None:
        self.shift = int(self.rng.integers(len(self.order)))
        self.window.copy_(self.shuffled[self.shift : self.shift + len(self.order) + self.count])


class SampledPush(_Windows):
    """The mean of push(d²) (z_i - z_j) over `count` cells j, each coordinate capped at `limit`."""

    def __init__(
        self,
        push: Tensor,
        z: Tensor,
        rng: np.random.Generator,
        count: int,
        limit: float = math.inf,
        weights: Tensor | None = None,
    ) -> None:
        super().__init__(z, rng, count)
        self.weights, factors = weights, push / count
        self.work: list[Job] = [
            partial(from_partners, z, window[None], factors, limit / count, self.value, rows)
            for rows, window in self.blocks
        ]

    def jobs(self) -> list[Job]:
        return self.work

    def result(self) -> Tensor:
        return combined(self.value if self.weights is None else self.value * self.weights)


class LogOfSamples(_Windows):
    """A quarter of the negative gradient of mean_i log Σ_j k, over `count` cells j. Both i and j are repelled."""

    replayable = False  # which cells get the opposite force depends on the shift

    def __init__(self, kernel: Kernel, z: Tensor, rng: np.random.Generator, count: int) -> None:
        super().__init__(z, rng, count)
        self.position = torch.from_numpy(np.argsort(self.order)).to(z.device)
        self.similarity, self.negative_slope = kernel.similarity.clone(), kernel.negative_slope
        self.similarity[0] = 0  # a cell that draws itself does not count
        self.reaction: dict[int, Tensor] = {}

    def jobs(self) -> list[Job]:
        def work(rows: slice, window: Tensor) -> None:
            self.reaction[rows.start] = contrast(self.z, window, self.similarity, self.negative_slope, self.value, rows)

        return [partial(work, *block) for block in self.blocks]

    def result(self) -> Tensor:
        dims, n = self.value.shape
        reaction = self.value.new_zeros(dims, 3 * n)
        for rows, window in self.blocks:
            reaction.narrow(1, self.shift + rows.start, len(window)).add_(self.reaction[rows.start])
        return combined(self.value - gather(reaction.view(dims, 3, n).sum(1), self.position)) / (2 * n)
