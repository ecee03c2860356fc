"""A rough k-means, for splitting points into many small cells."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .device import CPU
from .matrix import random_rows
from .nearest import closest
from .threads import block_values, in_parallel

SAMPLE_SIZE = 24  # points for each centre
REGIONS = 64


def k_means(
    x: Tensor, count: int, rng: np.random.Generator, device: torch.device, *, nearest: int = 1
) -> tuple[Tensor, Tensor]:
    """Centres from four passes over a sample, and every point's `nearest` centres. Distances are taken on `device`."""
    middle = x[random_rows(len(x), 255, rng)].median(0).values
    sample = x[random_rows(len(x), SAMPLE_SIZE * count, rng)] - middle
    centres = sample[random_rows(len(sample), count, rng)]
    for _ in range(4 if count > 1 else 0):
        home, order = _assign(sample, 0, centres, 1, device)[:, 0].sort(stable=True)
        starts = torch.searchsorted(home, torch.arange(count, device=x.device))
        means = F.embedding_bag(order, sample, starts, mode="mean")
        centres = means.where(home.bincount(minlength=count)[:, None] > 0, centres)
    many = count >= 16 * REGIONS and len(x) > 100 * count and device == CPU
    return centres, (_assign_by_region if many else _assign)(x, middle, centres, nearest, device)


def _assign(x: Tensor, origin: Tensor | float, centres: Tensor, k: int, device: torch.device) -> Tensor:
    there = centres.to(device)

    def of_block(part: Tensor) -> Tensor:
        return closest((part - origin).to(device), there, k).to(x.device)

    return torch.cat(in_parallel(of_block, x.split(block_values(device) // 128), device))


def _assign_by_region(x: Tensor, origin: Tensor, centres: Tensor, k: int, device: torch.device) -> Tensor:
    """A region's points choose only among the centres that some of them are close to."""
    region, order = _assign(x, origin, centres[:: len(centres) // REGIONS], 1, device)[:, 0].sort(stable=True)
    near = order.new_empty(len(x), k)

    def of_region(rows: Tensor) -> None:
        points = x.index_select(0, rows)
        useful = _assign(points[::SAMPLE_SIZE], origin, centres, max(k, 12), device).unique()
        near[rows] = useful[_assign(points, origin, centres[useful], k, device)]

    in_parallel(of_region, [rows for rows in order.split(region.bincount().tolist()) if len(rows)])
    return near
