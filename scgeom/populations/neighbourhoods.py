"""Groups of cells that differ by little more than noise. Unlike clusters, they need no borders, and overlap."""

import numpy as np
import torch

from .size import Groups
from .sketch import NEIGHBOURS, Sketch

MOST_MEMBERS = 48  # a neighbourhood with more cells is subsampled


def neighbourhoods(
    sketch: Sketch, labels: np.ndarray, weights: np.ndarray, rng: np.random.Generator, count: int, alike: float
) -> Groups:
    """For each of `count` anchor cells, a sample of the cells within the relative distance `alike` of it.

    The anchors cover `labels` by `weights`.
    """
    order, count = labels.argsort(kind="stable"), min(count, len(labels))
    running = weights[order].cumsum()
    anchors = order[np.searchsorted(running, (np.arange(count) + 0.5) / count * running[-1])]
    distances = sketch.relative_distances(torch.from_numpy(anchors)).div_(alike)
    # The cells that are alike come first, in a random order that favours rare ones; then the nearest others.
    # Sorting exponential draws divided by the weights gives a weighted sample without replacement.
    draws = torch.from_numpy(rng.standard_exponential(len(labels) + count, np.float32)).unfold(0, len(labels), 1)
    draws = draws[:count] / torch.from_numpy(weights * len(labels)).float()
    keys = torch.where(distances < 1, draws / (1 + draws), distances)
    first, members = (part.numpy() for part in keys.topk(min(MOST_MEMBERS, len(labels)), largest=False))
    kept = (first < 1) | (np.arange(members.shape[1]) < NEIGHBOURS)
    return Groups(members[kept], kept.sum(1))
