"""A sketch of the data: a sample of the cells that favours rare ones, with their neighbours and local noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..ops.arrays.graph import distinct_rows
from ..ops.arrays.linalg import column_medians, squared_distances, sum_rows
from ..ops.arrays.matrix import random_rows, spread_rows
from ..ops.search.kmeans import k_means
from ..ops.search.knn import knn

MOST_CELLS = 8192  # about; their neighbours are searched exactly
SCREENED_CELLS = 2**17  # the sketch is drawn from a uniform sample of this many cells
NEIGHBOURS = 12  # of each cell, within the sketch
CENTRES = 128  # of the k-means clustering that decides which cells are rare
ALIKE = 0.6  # denoised cells are alike if their squared distance is below this share of their noise
COUNTED_CELLS = 2048  # the sample from which the number of alike cells is estimated
COUNTED_AT_ONCE = 128  # so that their distances to all cells take only a few MB


@dataclass(frozen=True)
class Sketch:
    """Distinct cells `x`, which are the `rows` of the data, on the CPU. Rare cells are more likely to be included."""

    rows: np.ndarray
    x: Tensor
    neighbours: Tensor
    distances: Tensor

    @classmethod
    def of(cls, x: Tensor, rng: np.random.Generator) -> "Sketch":
        rows = random_rows(len(x), SCREENED_CELLS, rng)
        cells = x[rows].cpu()
        kept = distinct_rows(cells)[0]  # duplicates count once
        if len(kept) > MOST_CELLS:
            kept = kept[rng.random(len(kept)) < _sampling_chances(cells[kept], rng)]
        found = knn(cells := cells[kept], min(NEIGHBOURS, len(cells) - 1), exact=True)
        return cls(rows[kept], cells, found.indices, found.distances)

    @classmethod
    def of_raw(cls, x: Tensor, rng: np.random.Generator) -> "Sketch":
        """The sketch of cells in any units, which are first centred and brought to unit scale."""
        centred = x - column_medians(x)
        lengths = centred.abs().amax(1)
        return cls.of((centred / (lengths[lengths > 0].median() if lengths.any() else 1)).clamp_(-1e6, 1e6), rng)

    @cached_property
    def dimension(self) -> float:
        return local_dimension(self.distances)

    def neighbour_mean(self, values: Tensor) -> Tensor:
        """The mean of `values` (cells, columns) over each cell and its neighbours."""
        count = self.neighbours.shape[1]
        return (sum_rows(values, self.neighbours) + values) / (count + 1)

    @cached_property
    def denoised(self) -> Tensor:
        return self.neighbour_mean(self.x)

    @cached_property
    def noise(self) -> Tensor:
        """The variance among a cell's neighbours: in a cloud, its noise; on a thin sheet, the spacing of the cells."""
        variance = (self.x[self.neighbours] - self.denoised[:, None]).square().sum(2).mean(1, keepdim=True)
        return self.neighbour_mean(variance + 1e-6 * variance.median() + 1e-20)[:, 0]

    def relative_distances(self, rows: Tensor) -> Tensor:
        """Squared distances from the denoised `rows` to all denoised cells, in units of their noise."""
        unit = self.noise.rsqrt()
        squared = squared_distances(self.denoised[rows], self.denoised)
        return squared.mul_(unit[rows, None]).mul_(unit)

    def count_alike(self) -> np.ndarray:
        """For each cell, about how many of the sketch's cells are like it."""
        rows = torch.from_numpy(spread_rows(len(self.x), COUNTED_CELLS))
        by_block = [self.relative_distances(block).lt_(ALIKE).sum(0) for block in rows.split(COUNTED_AT_ONCE)]
        counts = torch.stack(by_block).sum(0)
        return self.neighbour_mean(counts[:, None])[:, 0].double().numpy() * len(self.x) / len(rows)


def local_dimension(distances: Tensor) -> float:
    """From the ascending distances to each cell's neighbours, by maximum likelihood (Levina & Bickel 2004)."""
    return float(1 / ((distances[:, -1:] + 1e-6) / (distances[:, :-1] + 1e-6)).log().mean().clamp(min=1e-3))


def _sampling_chances(x: Tensor, rng: np.random.Generator) -> np.ndarray:
    """Higher for cells that lie far from all k-means centres, or whose centre has few cells (Bachem et al. 2018)."""
    centres, cluster = k_means(x, CENTRES, rng, x.device)
    cluster = cluster[:, 0]
    sizes = cluster.bincount(minlength=len(centres)).clamp_(min=1)
    means = torch.zeros_like(centres).index_add_(0, cluster, x) / sizes[:, None]
    squared = (x - means[cluster]).square_().sum(1)
    sensitivity = (squared / squared.sum().clamp(min=1e-30) + 1 / (len(centres) * sizes[cluster])).double().numpy()
    return (sensitivity * MOST_CELLS / sensitivity.sum()).clip(max=1)
