"""A rough k-means, for splitting points into many small buckets."""

import numpy as np
import torch
from torch import Tensor

from ..arrays.graph import membership
from ..arrays.matrix import random_rows
from .nearest import Index

SAMPLE_SIZE = 24  # sampled points for each centre
PASSES = 4  # of Lloyd's algorithm


def k_means(
    x: Tensor, count: int, rng: np.random.Generator, device: torch.device, *, nearest: int = 1
) -> tuple[Tensor, Tensor]:
    """Centres, and every point's `nearest` centres. Distances are taken on `device`."""
    centres = fit_centres(x, count, rng, device)
    return centres, Index(centres, device).nearest(x, nearest)[1]


def fit_centres(x: Tensor, count: int, rng: np.random.Generator, device: torch.device, passes: int = PASSES) -> Tensor:
    """Centres from a few passes of Lloyd's algorithm over a sample."""
    sample = x[random_rows(len(x), SAMPLE_SIZE * count, rng)]
    centres, on_host = sample[random_rows(len(sample), count, rng)], sample.detach().cpu().numpy()
    for _ in range(passes if count > 1 else 0):
        home = Index(centres, device).nearest(sample, 1)[1][:, 0].cpu().numpy()
        used, sizes = np.unique(home, return_counts=True)
        centres[used] = torch.from_numpy(membership(home).T @ on_host / sizes[:, None]).to(centres)
    return centres
