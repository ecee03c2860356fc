"""An expression matrix under examination."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from ..ops.arrays.matrix import Mapped, Matrix, by_rows, map_blocks, spread_rows, take_rows, to_numpy
from ..preprocessing.classify import Classified
from ..preprocessing.values import LARGEST_LOG, SPARSE_SHARE, as_csr, nonzero_share
from ..spectral.components import Components, column_moments
from .finding import obsm_name

MOST_FEATURES = 50  # up to here scanpy embeds a matrix as it is
# The PCA that is made if the user has no representation.
PCA_GENES = 1000  # those of the highest variance
PCA_CELLS = 5000  # it is fitted to at most this many
N_PCS = 30

COMPARED_PCS = 3  # the first components, which are computed again to tell whether scores are a PCA of a matrix
LEAST_CORRELATION = 0.99  # they are, if their mean correlation with those exceeds this


@dataclass(frozen=True)
class Points:
    """A representation in `obsm`."""

    key: str
    values: np.ndarray
    loadings: np.ndarray | None = None

    @property
    def name(self) -> str:
        return obsm_name(self.key)


@dataclass(frozen=True, kw_only=True)
class Expression(Classified):
    """`selected` marks the variable genes, and `is_gene` all but antibodies, hashtags and the like."""

    name: str
    genes: Sequence[str]
    symbols: np.ndarray
    is_gene: np.ndarray
    selected: np.ndarray | None = None

    @property
    def is_sequencing(self) -> bool:
        """Whether zeros mean that a gene was not detected, unlike in cytometry or imputed data."""
        if self.history is None:
            return False
        return bool(self.history.known_share > 0.5 or nonzero_share(self.sample) < SPARSE_SHARE)

    @property
    def used(self) -> np.ndarray:
        """The features that a PCA would use: the variable genes, or all if none are marked."""
        return np.ones(len(self.genes), dtype=bool) if self.selected is None else self.selected

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return column_moments(self.x)

    def detected_among_selected(self) -> np.ndarray | None:
        if self.selected is None or self.unscaled is None:
            return None
        parts = map_blocks(
            lambda block, _: as_csr(block)[:, self.selected].getnnz(axis=1), self.unscaled, densifies=False
        )
        return np.concatenate(list(parts))

    @cached_property
    def coordinates(self) -> np.ndarray:
        """The space for neighbours if the user has no representation: a few features, or principal components."""
        if self.x.shape[1] <= MOST_FEATURES:
            return to_numpy(self.x)
        chosen = np.sort(np.argsort(-self.moments[1])[:PCA_GENES])
        large = self.stored_sample.data.min(initial=0) >= 0 and self.stored_sample.data.max(initial=0) > LARGEST_LOG

        def prepare(block: Matrix) -> Matrix:
            cells = as_csr(block[:, chosen])
            return cells.log1p() if large else cells

        x = Mapped(by_rows(self.x), prepare, len(chosen))
        sample = take_rows(x, spread_rows(x.shape[0], PCA_CELLS))
        return Components.fit(sample, min(N_PCS, len(chosen), sample.shape[0] - 1)).project(x)

    def has_components(self, scores: np.ndarray, loadings: np.ndarray | None) -> bool:
        """Whether `scores` are principal components of this matrix, with its genes scaled or not."""
        scores = scores[:, :COMPARED_PCS] - scores[:, :COMPARED_PCS].mean(0)
        mean, variance = self.moments
        if loadings is not None:
            trials = [loadings[:, :COMPARED_PCS]]
        else:
            parts = map_blocks(lambda block, rows: as_csr(block).T @ scores[rows], self.x, densifies=False)
            axes = reduce(np.add, parts)
            trials = [axes] if self.selected is None else [axes, axes * self.selected[:, None]]
        power = 0.5 if loadings is not None else 1
        for axes in [*trials, *(trial / np.maximum(variance, 1e-12)[:, None] ** power for trial in trials)]:
            again = Components(mean, to_numpy(axes), variance, 0).project(self.x)
            norms = np.linalg.norm(again, axis=0) * np.linalg.norm(scores, axis=0)
            if np.mean((again * scores).sum(0) / (norms + 1e-30)) > LEAST_CORRELATION:
                return True
        return False
