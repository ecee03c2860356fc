"""A sample of the cells with what is known of their surroundings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..ops.arrays.graph import distinct_rows
from ..ops.arrays.linalg import column_medians, squared_distances, sum_rows
from ..ops.arrays.matrix import random_rows
from ..ops.search.kmeans import k_means
from ..ops.search.knn import knn

MOST_CELLS = 8192  # about; their neighbours are searched exactly
SCREENED_CELLS = 2**17
NEIGHBOURS = 12


@dataclass(frozen=True)
class Survey:
    """Distinct cells `x`, which are the `rows` of the data, on the CPU. Unusual cells are the likeliest to be in it."""

    rows: np.ndarray
    x: Tensor
    neighbours: Tensor
    distances: Tensor

    @classmethod
    def of(cls, x: Tensor, rng: np.random.Generator) -> "Survey":
        rows = random_rows(len(x), SCREENED_CELLS, rng)
        cells = x[rows].cpu()
        kept = distinct_rows(cells)[0]  # a heap of copies is one cell
        if len(kept) > MOST_CELLS:
            kept = kept[rng.random(len(kept)) < _sampling_chances(cells[kept], rng)]
        found = knn(cells := cells[kept], min(NEIGHBOURS, len(cells) - 1), exact=True)
        return cls(rows[kept], cells, found.indices, found.distances)

    @classmethod
    def of_raw(cls, x: Tensor, rng: np.random.Generator) -> "Survey":
        """Of cells in any units, which are first centred and brought to unit scale."""
        centred = x - column_medians(x)
        lengths = centred.abs().amax(1)
        return cls.of((centred / (lengths[lengths > 0].median() if lengths.any() else 1)).clamp_(-1e6, 1e6), rng)

    @cached_property
    def dimension(self) -> float:
        return local_dimension(self.distances)

    def around(self, values: Tensor) -> Tensor:
        """The mean of `values` (cells, columns) over each cell and its neighbours."""
        count = self.neighbours.shape[1]
        return (sum_rows(values, self.neighbours) + values) / (count + 1)

    @cached_property
    def denoised(self) -> Tensor:
        return self.around(self.x)

    @cached_property
    def noise(self) -> Tensor:
        """The variance among a cell's neighbours: in a cloud, its noise; on a thin sheet, the spacing of the cells."""
        variance = (self.x[self.neighbours] - self.denoised[:, None]).square().sum(2).mean(1, keepdim=True)
        return self.around(variance + 1e-6 * variance.median() + 1e-20)[:, 0]

    def apart(self, rows: Tensor | slice, columns: Tensor | slice = slice(None)) -> Tensor:
        """Squared distances between denoised cells, in units of their noise. Within one population they are small."""
        unit = self.noise.rsqrt()
        squared = squared_distances(self.denoised[rows], self.denoised[columns])
        return squared.mul_(unit[rows, None]).mul_(unit[columns])


def local_dimension(distances: Tensor) -> float:
    """From the ascending distances to each cell's neighbours, by maximum likelihood (Levina & Bickel 2004)."""
    return float(1 / ((distances[:, -1:] + 1e-6) / (distances[:, :-1] + 1e-6)).log().mean().clamp(min=1e-3))


def _sampling_chances(x: Tensor, rng: np.random.Generator) -> np.ndarray:
    """Higher for cells that lie far from all k-means centres, or whose centre has few cells (Bachem et al. 2018)."""
    centres, home = k_means(x, 128, rng, x.device)
    home = home[:, 0]
    sizes = home.bincount(minlength=len(centres)).clamp_(min=1)
    means = torch.zeros_like(centres).index_add_(0, home, x) / sizes[:, None]
    away = (x - means[home]).square_().sum(1)
    need = (away / away.sum().clamp(min=1e-30) + 1 / (len(centres) * sizes[home])).double().numpy()
    return (need * MOST_CELLS / need.sum()).clip(max=1)
