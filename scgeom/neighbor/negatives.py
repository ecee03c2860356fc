"""Repulsion from random cells. A cell's partners are a window into one shuffled copy of the map, so they need no
gathering of their own."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..ops.ranks import block_size, combined, own
from ..ops.threads import spans
from .forces import Factor, Force, Job, gather, squared_length


class _Windows(Force):
    def __init__(self, z: Tensor, rng: np.random.Generator, count: int) -> None:
        n = z.shape[1]
        self.order = rng.permutation(n)
        self.shuffled = torch.from_numpy(np.resize(self.order, 2 * n + count)).to(z.device)
        self.rng, self.count, self.value = rng, count, torch.zeros_like(z)
        self.blocks = own(spans(n, block_size(n * count, z.device) // count))
        self.window = self.shuffled[: n + count].clone()

    def prepare(self, z: Tensor, step: int) -> None:
        self.shift = int(self.rng.integers(z.shape[1]))
        self.window.copy_(self.shuffled[self.shift :][: len(self.window)])

    def jobs(self, z: Tensor) -> list[Job]:
        def work(rows: slice) -> None:
            window = self.window[rows.start : rows.stop + self.count - 1]
            partners = gather(z, window).unfold(1, rows.stop - rows.start, 1)
            self._push(rows, torch.sub(z[:, None, rows], partners, out=z.new_empty(partners.shape)))

        return [partial(work, rows) for rows in self.blocks]

    def _push(self, rows: slice, offsets: Tensor) -> None:
        raise NotImplementedError


class SampledPush(_Windows):
    """The mean of push(d²) (z_i - z_j) over `count` cells j, each coordinate capped at `limit`."""

    def __init__(
        self,
        push: Factor,
        z: Tensor,
        rng: np.random.Generator,
        count: int,
        limit: float | None = None,
        weights: Tensor | None = None,
    ) -> None:
        super().__init__(z, rng, count)
        self.push, self.limit, self.weights = push, limit, weights

    def _push(self, rows: slice, offsets: Tensor) -> None:
        offsets.mul_(self.push(squared_length(offsets)))
        if self.limit is not None:
            offsets.clamp_(-self.limit, self.limit)
        torch.mean(offsets, 1, out=self.value[:, rows])

    def result(self) -> Tensor:
        return combined(self.value if self.weights is None else self.value * self.weights)


class LogOfSamples(_Windows):
    """A quarter of the descent on mean_i log Σ_j k over `count` cells j, for Student's k. Both ends are pushed."""

    replayable = False  # where the recoil lands depends on the shift

    def __init__(self, z: Tensor, rng: np.random.Generator, count: int) -> None:
        super().__init__(z, rng, count)
        self.position = torch.from_numpy(np.argsort(self.order)).to(z.device)
        self.recoil: dict[int, Tensor] = {}

    def _push(self, rows: slice, offsets: Tensor) -> None:
        (dims, count, size), squared = offsets.shape, squared_length(offsets)
        kernel = squared.sign().div_(squared.add_(1))  # a cell that draws itself does not count
        factor = (kernel / kernel.sum(0).add_(1e-20)).mul_(kernel)
        # Read with rows one shorter, row j moves right by j: each partner's forces then stand in one column.
        padded = offsets.new_zeros(dims, count, size + count)
        torch.sum(torch.mul(offsets, factor, out=padded[:, :, :size]), 1, out=self.value[:, rows])
        self.recoil[rows.start] = padded.view(dims, -1)[:, :-count].view(dims, count, -1).sum(1)

    def result(self) -> Tensor:
        dims, n = self.value.shape
        recoil = self.value.new_zeros(dims, 3 * n)
        for rows in self.blocks:
            part = self.recoil[rows.start]
            recoil[:, self.shift + rows.start :][:, : part.shape[1]] += part
        return combined(self.value - gather(recoil.view(dims, 3, n).sum(1), self.position)) / (2 * n)
