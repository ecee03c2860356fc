"""A sample of cells in one space, with their neighbours and populations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..ops.arrays.graph import membership
from ..ops.arrays.matrix import to_tensor
from ..ops.search.knn import knn
from ..ops.search.nearest import nearest
from ..populations.clusters import POPULATION_CONDUCTANCE, find_populations
from ..populations.sketch import Sketch

MOST_CELLS = 5000  # the size of the subsample; a group of 1% then has 50 cells
FEWEST_CELLS = 10  # of a group that is compared with another
NEIGHBOURS = 15  # of each cell, for its spacing and for Moran's I
FEWEST_TO_CLUSTER = 4 * FEWEST_CELLS  # with fewer distinct cells, all are one population


def group_means(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A row for each label; the labels must run from 0 without gaps."""
    return (membership(labels).T @ values.reshape(len(labels), -1)) / np.bincount(labels)[:, None]


def within(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each value less the mean of its group."""
    return values - group_means(values, labels)[labels].reshape(values.shape)


@dataclass(frozen=True)
class Layout:
    points: np.ndarray

    @cached_property
    def _nearby(self) -> tuple[np.ndarray, np.ndarray]:
        distances, indices = knn(to_tensor(self.points), min(NEIGHBOURS, len(self.points) - 1), exact=True)
        return distances.numpy(), indices.numpy()

    @property
    def neighbours(self) -> np.ndarray:
        return self._nearby[1]

    @property
    def spacing(self) -> np.ndarray:
        """Each cell's mean distance to its neighbours."""
        return self._nearby[0].mean(1)

    @cached_property
    def populations(self) -> np.ndarray:
        if len(np.unique(self.points, axis=0)) < FEWEST_TO_CLUSTER:
            return np.zeros(len(self.points), dtype=int)
        rng = np.random.default_rng(0)
        sketch = Sketch.of_raw(to_tensor(self.points), rng)
        labels = find_populations(sketch, [POPULATION_CONDUCTANCE], rng)[0]
        if len(labels) < len(self.points):
            labels = labels[Layout(self.points[sketch.rows]).closest(self.points)]
        return np.unique(labels, return_inverse=True)[1]

    def closest(self, points: np.ndarray) -> np.ndarray:
        """For each of `points`, the nearest of these cells."""
        return nearest(to_tensor(points), to_tensor(self.points), 1)[1][:, 0].numpy()

    def neighbour_mean(self, values: np.ndarray) -> np.ndarray:
        """The mean over each cell's neighbours, without the cell itself."""
        return values[self.neighbours].mean(1)

    def morans_i(self, values: np.ndarray) -> float:
        """The correlation of a cell's value with a neighbour's (Moran's I): 0 if the layout ignores the values."""
        centred = values - values.mean()
        return float(centred @ self.neighbour_mean(centred) / max(centred @ centred, 1e-300))
