"""The subsample of cells on which batch effects, cell states and doublets are checked."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from ..drivers.counts import Counts
from ..drivers.layout import FEWEST_CELLS, Layout
from ..ops.arrays.linalg import principal_axes
from ..ops.arrays.matrix import to_tensor
from ..preprocessing.genes import mean_and_dispersion
from ..preprocessing.values import library_sizes

EVEN_DEPTH = 0.05  # the quantile of depth that all cells are downsampled to
N_GENES = 1000  # the most dispersed genes, which enter the PCA
N_PCS = 20


def _downsampled(cells: sparse.csr_matrix, depths: np.ndarray, target: float) -> sparse.csr_matrix:
    """Cells deeper than `target` lose counts at random, and shallower ones are scaled up to it."""
    result, factor = cells.copy(), np.repeat(target / depths.clip(1), np.diff(cells.indptr))
    whole = np.rint(cells.data).astype(np.int64)
    result.data[:] = np.random.default_rng(0).binomial(whole, factor.clip(max=1)) * factor.clip(min=1)
    result.eliminate_zeros()
    return result


@dataclass(frozen=True)
class DownsampledPCA:
    """A PCA of the logs of the most dispersed `genes`, with all cells brought to one `depth`."""

    depth: float
    genes: np.ndarray
    mean: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, cells: sparse.csr_matrix, depth: float) -> tuple["DownsampledPCA", np.ndarray]:
        """Also returns the cells' scores."""
        cells = _downsampled(cells, library_sizes(cells), depth)
        dispersion = np.nan_to_num(mean_and_dispersion(cells, FEWEST_CELLS)[1])
        genes = np.argsort(-dispersion, kind="stable")[:N_GENES]
        logs = cells[:, genes].log1p().toarray()
        centred = logs - logs.mean(0)
        axes = principal_axes(to_tensor(centred), min(N_PCS, *logs.shape), np.random.default_rng(0))[1].numpy()
        return cls(depth, genes, logs.mean(0), axes), centred @ axes

    def project(self, cells: sparse.csr_matrix, depths: np.ndarray) -> np.ndarray:
        """`cells` has only the `genes`, and `depths` counts all."""
        return _downsampled(cells, depths, self.depth).log1p() @ self.axes - self.mean @ self.axes


@dataclass(frozen=True)
class Subsample:
    """The embedded `points` and the `covariates` of all cells, and the `rows` of the sample that is examined."""

    points: np.ndarray
    covariates: pd.DataFrame
    counts: Counts | None
    rows: np.ndarray

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.points[self.rows].astype(np.float64))

    @cached_property
    def cells(self) -> sparse.csr_matrix:
        """The counts of the sample."""
        assert self.counts is not None
        return self.counts.of_rows(self.rows)

    @cached_property
    def even_depth(self) -> float:
        return max(1.0, float(np.quantile(library_sizes(self.cells), EVEN_DEPTH)))

    @cached_property
    def downsampled_pca(self) -> Layout:
        """The sample in a PCA of its counts, downsampled to one depth: free of both depth and any integration."""
        return Layout(DownsampledPCA.fit(self.cells, self.even_depth)[1])

    def sampled(self, covariate: str) -> np.ndarray:
        return self.covariates[covariate].to_numpy()[self.rows]

    def for_all_cells(self, values: np.ndarray) -> np.ndarray:
        """Values of the sample; each other cell takes that of the nearest sampled one."""
        return values if len(values) == len(self.points) else values[self.layout.closest(self.points)]
