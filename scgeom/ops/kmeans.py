"""A rough k-means, for splitting points into many small cells."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .matrix import random_rows
from .nearest import closest
from .threads import block_values, in_parallel

SAMPLE_SIZE = 24  # points for each centre


def k_means(
    x: Tensor, count: int, rng: np.random.Generator, device: torch.device, *, nearest: int = 1
) -> tuple[Tensor, Tensor]:
    """Centres from four passes over a sample, and every point's `nearest` centres. Distances are taken on `device`."""
    middle = x[random_rows(len(x), 255, rng)].median(0).values
    sample = x[random_rows(len(x), SAMPLE_SIZE * count, rng)] - middle
    centres = sample[random_rows(len(sample), count, rng)]

    def assign(points: Tensor, k: int, origin: Tensor | float = 0) -> Tensor:
        there = centres.to(device)

        def of_block(part: Tensor) -> Tensor:
            return closest((part - origin).to(device), there, k).to(x.device)

        return torch.cat(in_parallel(of_block, points.split(block_values(device) // 128), device))

    for _ in range(4 if count > 1 else 0):
        home, order = assign(sample, 1)[:, 0].sort(stable=True)
        starts = torch.searchsorted(home, torch.arange(count, device=x.device))
        means = F.embedding_bag(order, sample, starts, mode="mean")
        centres = means.where(home.bincount(minlength=count)[:, None] > 0, centres)
    return centres, assign(x, nearest, middle)
