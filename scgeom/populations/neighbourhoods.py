"""Groups of cells that differ by little more than noise. Unlike clusters, they need no borders, and overlap."""

import numpy as np
import torch

from .size import Groups
from .survey import NEIGHBOURS, Survey

ALIKE = 0.6  # denoised cells are alike if their squared distance is below this share of their noise
COUNT = 512
MOST_MEMBERS = 48


def neighbourhoods(
    survey: Survey,
    labels: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
    count: int = COUNT,
    alike: float = ALIKE,
) -> Groups:
    """Samples of the cells that are like some cell. Those cells are spread over the `labels`, by `weights`."""
    order, count = labels.argsort(kind="stable"), min(count, len(labels))
    running = weights[order].cumsum()
    anchors = order[np.searchsorted(running, (np.arange(count) + 0.5) / count * running[-1])]
    apart = survey.apart(torch.from_numpy(anchors)).div_(alike)
    # The cells that are alike come first, in a random order that favours rare ones; then the nearest others.
    waiting = torch.from_numpy(rng.standard_exponential(len(labels) + count, np.float32)).unfold(0, len(labels), 1)
    waiting = waiting[:count] / torch.from_numpy(weights * len(labels)).float()
    keys = torch.where(apart < 1, waiting / (1 + waiting), apart)
    first, members = (part.numpy() for part in keys.topk(min(MOST_MEMBERS, len(labels)), largest=False))
    kept = (first < 1) | (np.arange(members.shape[1]) < NEIGHBOURS)
    return Groups(members[kept], kept.sum(1))
