"""Cells of rare types. Random batches hold too few of them to earn them a place of their own."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..ops.graph import distinct_rows
from ..ops.knn import knn, knn_among
from ..ops.matrix import random_rows, spread_rows

SURVEYED = 2**16
LANDMARKS = 2048
SHARE = 0.004


def find_rare(x: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
    """The rows that stand furthest off the common cells, in a direction that others share: noise is not shared.

    Also the mean of each one's mates, and some ordinary cells' offsets from their own surroundings.
    """
    surveyed = random_rows(len(x), SURVEYED, rng)
    distinct = surveyed[distinct_rows(x[surveyed])[0]]  # a heap of copies would be everyone's surroundings
    rows = torch.from_numpy(distinct if len(distinct) > LANDMARKS else surveyed).to(x.device)
    cells = x[rows]
    landmarks = cells[random_rows(len(cells), LANDMARKS, rng)]
    # The very nearest landmarks may be of the rare type themselves.
    offsets = cells - embedding_bag(knn_among(cells, landmarks, 16).indices[:, 3:], landmarks, mode="mean")
    remote = offsets.norm(dim=1).topk(len(rows) // 20).indices
    mates = knn(cells[remote], 10)
    shared = embedding_bag(mates.indices, offsets[remote], mode="mean").square().sum(1)
    spread = mates.distances.mean(1)
    best = (shared / (spread + 0.2 * spread.median() + 1e-12)).topk(int(SHARE * len(rows))).indices
    means = embedding_bag(mates.indices[best], cells[remote], mode="mean")
    return rows[remote[best]], means, offsets[spread_rows(len(rows), 4096)]


def rare_draws(x: Tensor, steps: int, count: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
    """For each step `count` rows, and what to add to them: rare cells at first, and later mostly cells of any kind.

    A rare cell stands in as its mates' mean plus fresh noise. Shown as it is, so often, it would be learnt by heart,
    and its type spread out to make room for that.
    """
    (rare, means, noise), shape = find_rare(x, rng), (steps, count)
    is_rare = rng.random(shape) < np.interp(np.arange(steps) / steps, [0.4, 0.8], [1, 0.1])[:, None]
    draws = (is_rare, *(rng.integers(len(table), size=shape) for table in (rare, noise, x)))
    smoothing = means - x[rare]
    for chosen, which, lent, usual in zip(*(torch.from_numpy(part).to(x.device) for part in draws)):
        yield rare[which].where(chosen, usual), (smoothing[which] + noise[lent]) * chosen[:, None]
