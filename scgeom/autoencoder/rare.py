"""Cells of rare types. Random batches hold too few of them to earn them a place of their own."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..ops.knn import knn, knn_among
from ..ops.matrix import random_rows

SURVEYED = 2**16
LANDMARKS = 2048
SHARE = 0.004


def rare_rows(x: Tensor, rng: np.random.Generator) -> Tensor:
    """The cells that stand furthest off the common ones, in a direction that others share: noise is not shared."""
    rows = torch.from_numpy(random_rows(len(x), SURVEYED, rng)).to(x.device)
    cells, landmarks = x[rows], x[random_rows(len(x), LANDMARKS, rng)]
    # The very nearest landmarks may be of the rare type themselves.
    offsets = cells - embedding_bag(knn_among(cells, landmarks, 16).indices[:, 3:], landmarks, mode="mean")
    remote = offsets.norm(dim=1).topk(len(rows) // 20).indices
    mates = knn(cells[remote], 10)
    shared = embedding_bag(mates.indices, offsets[remote], mode="mean").square().sum(1)
    spread = mates.distances.mean(1)
    return rows[remote[(shared / (spread + 0.2 * spread.median() + 1e-12)).topk(int(SHARE * len(rows))).indices]]


def rare_places(x: Tensor, steps: int, count: int, rng: np.random.Generator) -> Tensor:
    """`count` rows for each step: rare cells at first, and once those have their places, mostly cells of any kind."""
    rare, shape = rare_rows(x, rng).cpu().numpy(), (steps, count)
    chosen = rng.random(shape) < np.interp(np.arange(steps) / steps, [0.4, 0.8], [1, 0.1])[:, None]
    return torch.from_numpy(np.where(chosen, rng.choice(rare, shape), rng.integers(len(x), size=shape))).to(x.device)
