"""Whether points span enough dimensions to have a geometry."""

import numpy as np
from torch import Tensor

from ..ops.arrays.linalg import principal_axes
from ..ops.arrays.matrix import random_rows

SAMPLE_ROWS = 2**14  # the most cells that the axes are fitted to
FLAT_VARIANCE = 1e-6  # an axis with at most this share of the largest variance adds no dimension


def spanning_axes(x: Tensor, dims: int, rng: np.random.Generator, name: str = "The data") -> tuple[Tensor, float]:
    """The top `dims` principal axes of `x` and its deviation along them; an error if it is flatter than that."""
    sample = x[random_rows(len(x), SAMPLE_ROWS, rng)]
    variances, axes = principal_axes(sample - sample.mean(0), dims, rng)
    rank = int((variances > FLAT_VARIANCE * variances[0]).sum())
    if not variances[0] > 0:
        raise ValueError(f"{name} is identical in all cells, so there is nothing to map. Check the input.")
    if rank < dims:
        raise ValueError(
            f"{name} spans only {rank} dimension{'s' * (rank > 1)} (n_features={x.shape[1]}, rank {rank}), so a "
            f"{dims}-D geometry is undefined. Add features, or pass n_components={rank}."
        )
    return axes, float(variances.mean().sqrt())
