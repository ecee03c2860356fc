"""An expression matrix under examination."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from ..ops.matrix import Mapped, Matrix, by_rows, map_blocks, spread_rows, take_rows, to_numpy
from ..preprocessing.history import UNKNOWN, History
from ..preprocessing.values import as_csr, sample_cells
from ..spectral.components import Components, column_moments

SAMPLE = 2000


@dataclass(frozen=True)
class Expression:
    """`selected` marks the variable genes. `scaling` is the mean and deviation that a scaling step left on record."""

    name: str
    x: Matrix
    genes: Sequence[str]
    selected: np.ndarray | None = None
    scaling: tuple[np.ndarray, np.ndarray] | None = None

    @cached_property
    def stored_sample(self) -> sparse.csr_matrix:
        return sample_cells(self.x, min(SAMPLE, 2 + 10**7 // self.x.shape[1]) if self._dense else SAMPLE)

    @property
    def _dense(self) -> bool:
        return sample_cells(self.x, 20).nnz > 10 * self.x.shape[1]

    @cached_property
    def unscaled(self) -> Matrix | None:
        """The matrix before any scaling of genes, if it has no negative values then."""
        steps: list[_Unscale | None] = [None]
        if self.scaling is not None:
            (mean, deviation), top = self.scaling, float(self.stored_sample.max())
            steps += [_Unscale(shift, deviation, top) for shift in (mean, 0 * mean)]
        some = self.stored_sample[:: 1 + self.stored_sample.shape[0] // 200]
        for step in steps:
            cells = some if step is None else step(some)
            if cells.data.min(initial=0) >= 0 and (History.of(cells).transform != UNKNOWN).mean() > 0.5:
                return self.x if step is None else Mapped(by_rows(self.x), step, some.shape[1])
        return self.x if self.stored_sample.nnz and self.stored_sample.data.min() >= 0 else None

    @cached_property
    def sample(self) -> sparse.csr_matrix:
        return (
            self.stored_sample
            if self.unscaled is None or self.unscaled is self.x
            else sample_cells(self.unscaled, SAMPLE)
        )

    @cached_property
    def history(self) -> History | None:
        return None if self.unscaled is None or self.sample.data.min() < 0 else History.of(self.unscaled)

    @property
    def is_sequencing(self) -> bool:
        """Whether zeros mean that a gene was not detected, unlike in cytometry or imputed data."""
        if self.history is None:
            return False
        return bool(
            (self.history.transform != UNKNOWN).mean() > 0.5 or self.sample.nnz < 0.5 * np.prod(self.sample.shape)
        )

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

    def sketch(self) -> np.ndarray:
        """Principal components to find neighbours in, where the user has none."""
        chosen = np.sort(np.argsort(-self.moments[1])[:1000])
        large = self.stored_sample.data.min(initial=0) >= 0 and self.stored_sample.data.max(initial=0) > 30

        def prepare(block: Matrix) -> Matrix:
            cells = as_csr(block[:, chosen])
            return cells.log1p() if large else cells

        x = Mapped(by_rows(self.x), prepare, len(chosen))
        sample = take_rows(x, spread_rows(x.shape[0], 5000))
        return Components.fit(sample, min(30, len(chosen), sample.shape[0] - 1)).project(x)

    def gave(self, scores: np.ndarray, loadings: np.ndarray | None) -> bool:
        """Whether `scores` are principal components of this matrix, with its genes scaled or not."""
        scores = scores[:, :3] - scores[:, :3].mean(0)
        mean, variance = self.moments
        if loadings is not None:
            trials = [loadings[:, :3]]
        else:
            parts = map_blocks(lambda block, rows: as_csr(block).T @ scores[rows], self.x, densifies=False)
            axes = reduce(np.add, parts)
            trials = [axes] if self.selected is None else [axes, axes * self.selected[:, None]]
        power = 0.5 if loadings is not None else 1
        for axes in [*trials, *(trial / np.maximum(variance, 1e-12)[:, None] ** power for trial in trials)]:
            again = Components(mean, to_numpy(axes), variance, 0).project(self.x)
            if (
                np.mean(
                    (again * scores).sum(0) / (np.linalg.norm(again, axis=0) * np.linalg.norm(scores, axis=0) + 1e-30)
                )
                > 0.99
            ):
                return True
        return False


@dataclass(frozen=True)
class _Unscale:
    mean: np.ndarray
    deviation: np.ndarray
    top: float
    """Values that were clipped here are lost."""

    def __call__(self, block: Matrix) -> sparse.csr_matrix:
        values = to_numpy(block) * to_numpy(self.deviation) + to_numpy(self.mean)
        return as_csr(values * ((np.abs(values) > 1e-5 * to_numpy(np.abs(self.mean))) & (to_numpy(block) < self.top)))
