"""Finding the populations: groups of cells whose neighbours are mostly of the same group."""

from collections.abc import Sequence

import numpy as np
import torch

from ..ops.search.kmeans import k_means
from .sketch import Sketch

CELLS_PER_PIECE = 12  # the mean size of the k-means clusters from which merging starts
FULL_WEIGHT_FROM = 20  # cells; smaller populations weigh less, or they would be overfitted
POPULATION_CONDUCTANCE = 0.25  # this limit gives groups like the cell types that people name


def find_populations(sketch: Sketch, conductances: Sequence[float], rng: np.random.Generator) -> list[np.ndarray]:
    """Labels of the sketch's cells for each of the descending limits in `conductances`.

    A group's conductance is the share of its edges in the neighbour graph that leave it. The cells are first split
    into small pieces by k-means. The group with the highest conductance is then merged with the one that it is most
    connected to, until none exceeds the limit. A noisy cloud therefore stays whole however many cells it holds, and
    the number of groups follows the structure of the data.
    """
    count, neighbours = max(1, len(sketch.x) // CELLS_PER_PIECE), sketch.neighbours.numpy()
    piece = _by_majority(k_means(sketch.denoised, count, rng, sketch.x.device)[1][:, 0].numpy(), neighbours)
    edges = np.bincount((piece[:, None] * count + piece[neighbours]).ravel(), minlength=count**2).reshape(count, -1)
    edges = (edges + edges.T).astype(float)
    volume, label, levels = edges.sum(1).clip(1), np.arange(count), []
    np.fill_diagonal(edges, 0)
    outside = edges.sum(1)
    # A cut through a 2-D sheet crosses fewer edges than one through a cloud, so the limit falls with the dimension.
    dimension_factor = 1 - 2 / max(sketch.dimension, 2.5)
    for allowed in conductances:
        while (conductance := outside / volume).max() > allowed * dimension_factor:
            joining = conductance.argmax()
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


def rarity_weights(sketch: Sketch, labels: np.ndarray) -> np.ndarray:
    """Like `even_weights`, but a cell also weighs more if few cells are like it, as on a population's thin branch."""
    weights = np.sqrt(even_weights(labels) / sketch.count_alike().clip(FULL_WEIGHT_FROM))
    return weights / weights.sum()


def _by_majority(labels: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Each cell takes the commonest label among itself and its neighbours."""
    return torch.from_numpy(np.c_[labels, labels[neighbours]]).mode(1).values.numpy()
