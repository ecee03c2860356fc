"""Metric multidimensional scaling."""

import numpy as np
import torch
from torch import Tensor

from ..ops.arrays.linalg import principal_axes
from ..ops.sums.lazy import LazyMatrix
from ..ops.sums.pairs import Pairs, Points

SOFTENING = 1e-5  # added to squared distances on the map, as a share of the start's mean squared coordinate
MAX_MOMENTUM = 0.9  # the momentum rises towards 1 with the steps, and is capped at this


def metric_scaling(x: Tensor, dims: int, steps: int, rng: np.random.Generator) -> Tensor:
    """The points whose distances best match those of the rows of `x`: SMACOF with momentum, from PCA."""
    x = x - x.mean(0)
    z = x @ principal_axes(x, dims, rng)[1]
    z = torch.nn.functional.pad(z, (0, dims - z.shape[1]))
    wanted = LazyMatrix(lambda pairs: pairs.squared_distance.sqrt(), Points(x)).dense()
    softening, before = SOFTENING * float(z.square().mean()) + 1e-30, z

    def ratio(pairs: Pairs) -> Tensor:
        return (pairs.squared_distance + softening).rsqrt_().mul_(wanted[pairs.rows, pairs.columns])

    for step in range(steps):
        ahead = z + min(MAX_MOMENTUM, step / (step + 3)) * (z - before)
        sums = LazyMatrix(ratio, Points(ahead)) @ torch.nn.functional.pad(ahead, (1, 0), value=1)
        before, z = z, (sums[:, :1] * ahead - sums[:, 1:]) / len(z)
    return z
