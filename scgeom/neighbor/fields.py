"""Σ_j w_j k(z_i, z_j) over all other cells, and its gradient at each cell: exactly, or on a grid."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..ops.grid import KernelGrid
from ..ops.lazy import LazyMatrix
from ..ops.pairs import Pairs, Points
from .kernels import Gaussian, Student

Field = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor]]


def exact_field(kernel: Student | Gaussian, keops: bool) -> Field:
    def field(z: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
        centred = (z - z.mean(1, keepdim=True)).T.contiguous()
        sources = torch.nn.functional.pad(centred, (1, 0), value=1)

        def terms(pairs: Pairs) -> list[Any]:
            return kernel.value_and_fall(pairs, pairs.squared_distance)

        matrix = LazyMatrix(terms, Points(centred), keops, hollow=True)
        values, falls = matrix.products(terms, sources if weights is None else sources * weights[:, None])
        return values[:, 0], 2 * (falls[:, 1:] - centred * falls[:, :1]).T

    return field


def grid_field(kernel: Student | Gaussian) -> Field:
    return KernelGrid(kernel.drop, kernel.spacing)
