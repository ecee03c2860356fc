"""What the checks for the causes of an odd map look at."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from ..drivers.counts import Counts, normalised
from ..drivers.layout import FEWEST_CELLS, Layout
from ..preprocessing.values import library_sizes
from ..spectral.components import column_moments

EVEN_DEPTH = 0.05  # the quantile of depth that all cells are thinned to
N_GENES = 1000
N_PCS = 20


@dataclass(frozen=True)
class Scene:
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
    def plain(self) -> Layout:
        """The sample in a PCA of its counts, thinned to one depth: free of both depth and any integration."""
        cells = self.cells.copy()
        kept = np.minimum(1, self.even_depth / library_sizes(cells).clip(1))
        whole = np.rint(cells.data).clip(max=1e9).astype(np.int64)
        cells.data[:] = np.random.default_rng(0).binomial(whole, np.repeat(kept, np.diff(cells.indptr)))
        cells.eliminate_zeros()
        cells = normalised(cells, self.even_depth)
        mean, variance = column_moments(cells)
        dispersion = variance / mean.clip(1e-30) * (cells.getnnz(axis=0) >= FEWEST_CELLS)
        logs = cells[:, np.argsort(-dispersion, kind="stable")[:N_GENES]].log1p().toarray()
        scores, lengths, _ = randomized_svd(logs - logs.mean(0), min(N_PCS, *logs.shape), n_iter=3, random_state=0)
        return Layout(scores * lengths)

    def sampled(self, covariate: str) -> np.ndarray:
        return self.covariates[covariate].to_numpy()[self.rows]

    def for_all_cells(self, values: np.ndarray) -> np.ndarray:
        """Values of the sample; each other cell takes that of the nearest sampled one."""
        return values if len(values) == len(self.points) else values[self.layout.closest(self.points)]
