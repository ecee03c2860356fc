"""The PCA of some genes: making one, and recognising one that another tool made."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..ops.arrays.matrix import Matrix, spread_rows, take_rows, to_numpy
from ..spectral.components import Components

N_PCS = 50  # the default number of components, as in scanpy
CHECKED_CELLS = 100  # on which a projection is repeated, to compare it with the stored scores
SCORE_TOLERANCE = 1e-3  # how far repeated scores may be from the stored ones, relative to their size


@dataclass(frozen=True)
class GenePCA:
    """The `scores` of the cells on the `components` of the columns `genes`."""

    components: Components
    scores: np.ndarray
    genes: np.ndarray

    @classmethod
    def fit(cls, x: Matrix, genes: np.ndarray, count: int) -> Self:
        """`x` holds only the columns `genes`."""
        components = Components.fit(x, count)
        return cls(components, components.project(x), genes)


def pca_from_loadings(scores: Matrix, x: Matrix, loadings: np.ndarray) -> Components | None:
    """The projection by `loadings` (features, components), if it takes `x` to the `scores` but for a shift."""
    if x.shape[0] < 3 or scores.shape[1] > loadings.shape[1]:
        return None
    rows, axes = spread_rows(x.shape[0], CHECKED_CELLS), to_numpy(loadings[:, : scores.shape[1]])
    wanted = to_numpy(take_rows(scores, rows), np.float64)
    shift = take_rows(x, rows) @ axes.astype(np.float64) - wanted
    if not shift.std(0).max() < SCORE_TOLERANCE * wanted.std(0).max():
        return None
    mean = np.linalg.lstsq(axes.T.astype(np.float64), shift.mean(0), rcond=None)[0]
    return Components(mean * axes.any(1), axes, np.empty(0), np.inf)


def same_scores(found: np.ndarray, stored: np.ndarray) -> bool:
    """Whether a repeated projection gave the stored scores, but for rounding."""
    found = found[:, : stored.shape[1]]
    return found.shape == stored.shape and bool(np.abs(found - stored).max() < SCORE_TOLERANCE * np.abs(stored).max())
