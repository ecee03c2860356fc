"""A rough k-means, for splitting points into many small cells."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .matrix import random_rows
from .nearest import closest
from .threads import in_parallel


def k_means(
    x: Tensor, count: int, rng: np.random.Generator, *, sample_size: int = 24, nearest: int = 1
) -> tuple[Tensor, Tensor]:
    """Centres from four passes over `sample_size` points for each, and every point's `nearest` centres."""
    middle = x[random_rows(len(x), 255, rng)].median(0).values
    sample = x[random_rows(len(x), sample_size * count, rng)] - middle
    centres = sample[random_rows(len(sample), count, rng)]

    def assign(points: Tensor, k: int, origin: Tensor | float = 0) -> Tensor:
        return torch.cat(in_parallel(lambda part: closest(part - origin, centres, k), points.split(2048), x.device))

    for _ in range(4 if count > 1 else 0):
        home, order = assign(sample, 1)[:, 0].sort(stable=True)
        starts = torch.searchsorted(home, torch.arange(count, device=x.device))
        means = F.embedding_bag(order, sample, starts, mode="mean")
        centres = means.where(home.bincount(minlength=count)[:, None] > 0, centres)
    return centres, assign(x, nearest, middle)
