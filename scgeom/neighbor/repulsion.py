"""What keeps cells apart: random partners, or all pairs."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..ops.grid import KernelGrid
from ..ops.lazy import LazyMatrix
from ..ops.pairs import Points
from ..ops.threads import block_values, spans
from .forces import Factor, Job, gather, squared_length


class SampledPush:
    """The mean of push(d²) (z_i - z_j) over `count` random cells j, each coordinate capped at `limit`.

    A cell's partners are a window into one shuffled copy of the map, so they need no gathering of their own.
    """

    def __init__(
        self, push: Factor, z: Tensor, rng: np.random.Generator, count: int, limit: float | None = None
    ) -> None:
        n = z.shape[1]
        self.shuffled = torch.from_numpy(np.resize(rng.permutation(n), 2 * n + count)).to(z.device)
        self.push, self.rng, self.count, self.limit, self.value = push, rng, count, limit, torch.empty_like(z)
        self.blocks = spans(n, block_values(z.device) // count)

    def jobs(self, z: Tensor, step: int) -> list[Job]:
        shuffled = self.shuffled[self.rng.integers(z.shape[1]) :]

        def work(rows: slice) -> None:
            partners = gather(z, shuffled[rows.start : rows.stop + self.count - 1]).unfold(1, rows.stop - rows.start, 1)
            offsets = torch.sub(z[:, None, rows], partners, out=z.new_empty(partners.shape))
            offsets.mul_(self.push(squared_length(offsets)))
            if self.limit is not None:
                offsets.clamp_(-self.limit, self.limit)
            torch.mean(offsets, 1, out=self.value[:, rows])

        return [partial(work, rows) for rows in self.blocks]

    def result(self) -> Tensor:
        return self.value


class StudentPush:
    """t-SNE's Σ_j k² (z_i - z_j) / Σ_ij k for k = 1 / (1 + d²), over all pairs. `total` is that last sum."""

    def __init__(self, keops: bool) -> None:
        self.keops = keops

    def jobs(self, z: Tensor, step: int) -> list[Job]:
        # The reduction shares out its own tiles, so it is no job.
        centred = (z - z.mean(1, keepdim=True)).T.contiguous()
        kernel = LazyMatrix(lambda pairs: (1 + pairs.squared_distance) ** -2, Points(centred), self.keops, hollow=True)
        norms = centred.square().sum(1, keepdim=True)
        sums = kernel @ torch.cat([torch.ones_like(norms), norms, centred], dim=1)
        weight, far, towards = sums[:, :1], sums[:, 1:2], sums[:, 2:]
        # k = k² (1 + d²), so the same pass gives its sum.
        self.total = (weight * (1 + norms) + far - 2 * (centred * towards).sum(1, keepdim=True)).sum()
        self.value = (centred * weight - towards).T / self.total
        return []

    def result(self) -> Tensor:
        return self.value


class GridPush:
    """`StudentPush` in the plane, in linear time."""

    def __init__(self, spacing: float) -> None:
        self.grid = KernelGrid(lambda squared: -squared / (1 + squared), spacing)

    def jobs(self, z: Tensor, step: int) -> list[Job]:
        def work() -> None:
            drop, slope = self.grid(z)
            self.total = drop + z.shape[1] * (z.shape[1] - 1)
            self.value = slope.mul_(-0.5 / float(self.total))

        return [work]

    def result(self) -> Tensor:
        return self.value
