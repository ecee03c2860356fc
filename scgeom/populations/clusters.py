"""Finding the populations: groups of cells whose neighbours are mostly of the same group."""

from collections.abc import Sequence

import numpy as np
import torch

from ..ops.search.kmeans import k_means
from .survey import Survey

CELLS_PER_PIECE = 12
FULL_WEIGHT_FROM = 20  # cells; a smaller population would be learnt by heart
POPULATION_LEAK = 0.25  # it gives groups like the cell types that people name


def find_populations(survey: Survey, leaks: Sequence[float], rng: np.random.Generator) -> list[np.ndarray]:
    """Labels of the surveyed cells for each of the falling `leaks`: the share of a group's edges that may leave it.

    The cells are cut into small pieces, and the piece that leaks most joins the one that it is closest to, again and
    again. A noisy cloud so stays whole however many cells it holds, and the number of groups follows the structure.
    """
    count, neighbours = max(1, len(survey.x) // CELLS_PER_PIECE), survey.neighbours.numpy()
    piece = _by_majority(k_means(survey.denoised, count, rng, survey.x.device)[1][:, 0].numpy(), neighbours)
    edges = np.bincount((piece[:, None] * count + piece[neighbours]).ravel(), minlength=count**2).reshape(count, -1)
    edges = (edges + edges.T).astype(float)
    volume, label, levels = edges.sum(1).clip(1), np.arange(count), []
    np.fill_diagonal(edges, 0)
    outside = edges.sum(1)
    # A cut through a sheet severs few edges, and one through many dimensions many.
    thickness = 1 - 2 / max(survey.dimension, 2.5)
    for allowed in leaks:
        while (leak := outside / volume).max() > allowed * thickness:
            joining = leak.argmax()
            joined = (edges[joining] / np.sqrt(volume)).argmax()
            edges[joined] += edges[joining]
            edges[joining] = edges[:, joining] = edges[joined, joined] = edges[joined, joining] = 0
            edges[:, joined] = edges[joined]
            volume[joined] += volume[joining]
            outside[joined], outside[joining] = edges[joined].sum(), 0
            label[label == joining] = joined
        levels.append(np.unique(_by_majority(label[piece], neighbours), return_inverse=True)[1])
    return levels


def even_weights(labels: np.ndarray) -> np.ndarray:
    """A weight for each cell, so that all populations but the tiniest weigh the same. They sum to 1."""
    weights = 1 / np.bincount(labels)[labels].clip(FULL_WEIGHT_FROM)
    return weights / weights.sum()


def _by_majority(labels: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Each cell takes the commonest label among itself and its neighbours."""
    return torch.from_numpy(np.c_[labels, labels[neighbours]]).mode(1).values.numpy()
