"""Σ_j w_j k(z_i, z_j) over all other cells, and its gradient at each cell: exactly, or on a grid."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..ops.grid import KernelGrid
from ..ops.lazy import LazyMatrix
from ..ops.pairs import Points
from .kernels import Gaussian, Student

Field = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor]]


def exact_field(kernel: Student | Gaussian, keops: bool) -> Field:
    def field(z: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
        centred = (z - z.mean(1, keepdim=True)).T.contiguous()
        norms = centred.square().sum(1, keepdim=True)
        sources = torch.cat([torch.ones_like(norms), norms, centred], dim=1)
        matrix = LazyMatrix(lambda pairs: kernel.fall(pairs, pairs.squared_distance), Points(centred), keops)
        sums = matrix @ (sources if weights is None else sources * weights[:, None])
        # One product gives all: Σ fall, Σ fall z_j, and by expanding the square, Σ fall d².
        fall, moment = sums[:, 0], sums[:, 2:]
        far = fall * norms[:, 0] + sums[:, 1] - 2 * (moment * centred).sum(1)
        own = 1 if weights is None else weights  # a cell's own term has no slope
        return fall + kernel.tail * far - own, 2 * (moment - centred * fall[:, None]).T

    return field


def grid_field(kernel: Student | Gaussian) -> Field:
    return KernelGrid(kernel.drop, kernel.spacing)
