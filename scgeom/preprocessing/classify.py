"""What was done to a matrix that came without a record, inferred from its values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy import sparse

from ..ops.arrays.matrix import Mapped, Matrix, by_rows, to_numpy
from .history import TRANSFORMS, UNKNOWN, History
from .normalize import Normalization
from .scaling import Scaling
from .values import Kind, as_csr, kind_of_values, nonzero_share, sample_cells

SAMPLE = 2000
FEW_CELLS = 200  # enough to tell how most cells were treated


@dataclass(frozen=True)
class Classified:
    """An expression matrix. Each answer is worked out when it is first asked for."""

    x: Matrix
    noted_scaling: Scaling | None = None
    """The mean and standard deviation that `sc.pp.scale` left in `var`. The matrix may have been replaced since."""

    @cached_property
    def stored_sample(self) -> sparse.csr_matrix:
        dense = sample_cells(self.x, 20).nnz > 10 * self.x.shape[1]
        return sample_cells(self.x, min(SAMPLE, 2 + 10**7 // self.x.shape[1]) if dense else SAMPLE)

    @cached_property
    def kind(self) -> Kind:
        return kind_of_values(sample_cells(self.x))

    @cached_property
    def scaling(self) -> Scaling | None:
        """The noted scaling, if the values show that it was applied, with or without centring."""
        if self.noted_scaling is None:
            return None
        top = self.stored_sample.data.max(initial=0)
        clipped = len(np.unique(self.stored_sample.indices[self.stored_sample.data == top])) > 1
        centred = replace(self.noted_scaling, limit=float(top) if clipped else np.inf)
        for scaling in (None, centred, replace(centred, mean=0 * centred.mean)):
            if _readable(_without(scaling, _few(self.stored_sample))):
                return scaling
        return centred if self.stored_sample.data.min(initial=0) < 0 else None

    @cached_property
    def unscaled(self) -> Matrix | None:
        """The matrix before any scaling of genes, with zeros for clipped values; None if it has negative values."""
        scaling = self.scaling
        if scaling is not None and _readable(_without(scaling, _few(self.stored_sample))):
            return Mapped(by_rows(self.x), lambda block: _without(scaling, block), self.x.shape[1])
        return self.x if self.stored_sample.nnz and self.stored_sample.data.min() >= 0 else None

    @cached_property
    def sample(self) -> sparse.csr_matrix:
        as_stored = self.unscaled is None or self.unscaled is self.x
        return self.stored_sample if as_stored else sample_cells(self.unscaled, SAMPLE)

    @cached_property
    def history(self) -> History | None:
        """Of every cell."""
        return None if self.unscaled is None or self.sample.data.min() < 0 else History.of(self.unscaled)

    @cached_property
    def recovered_counts(self) -> sparse.csr_matrix | None:
        """The counts behind the values, if undoing each cell gives whole numbers. Clipped values become zeros."""
        return None if self.history is None else self.history.whole_counts(self.unscaled)

    @cached_property
    def sample_history(self) -> History | None:
        """Of a few cells, if most of them can be read."""
        cells = _few(self.sample)
        return History.of(cells) if self.unscaled is not None and _readable(cells) else None

    @cached_property
    def normalization(self) -> Normalization | None:
        """The target and the log that led from counts to `unscaled`, if they can be read.

        The target is NaN if library sizes were summed over genes that are gone, or whose values were clipped.
        """
        history = self.sample_history
        if history is None:
            return None
        transform = np.bincount(history.transform[history.transform != UNKNOWN]).argmax()
        if len(logs := TRANSFORMS[transform]) > 1:
            return None
        alike = (history.transform == transform) & (history.detected > 0)
        base = float(np.exp(logs[0])) if logs else None
        if np.median(np.abs(history.unit[alike] - 1)) < 1e-4:
            return Normalization(None, base)
        low, middle, high = np.quantile(history.total[alike], [0.01, 0.5, 0.99])
        return Normalization(float(middle) if high < 1.01 * low else np.nan, base)

    @property
    def share_logged_among_counts(self) -> float:
        """The share of cells that hold logs, if others hold plain counts."""
        if (history := self.sample_history) is None:
            return 0.0
        logged, plain = history.n_logs > 0, (history.n_logs == 0) & (np.abs(history.unit - 1) < 1e-4)
        return float(logged.mean()) if min((logged & history.whole).sum(), plain.sum()) >= 3 else 0.0

    @property
    def has_cells_of_counts(self) -> bool:
        """Whether any cell holds nothing but whole numbers."""
        cells = _few(self.stored_sample)
        return bool((((cells != cells.rint()).getnnz(axis=1) == 0) & (cells.getnnz(axis=1) > 0)).any())

    @property
    def is_counts(self) -> bool:
        """Whole numbers, or estimates as from salmon or kallisto; not normalised counts, and not intensities."""
        if self.kind != "fractional counts":
            return self.kind == "counts"
        cells = self.stored_sample
        sequencing = cells.shape[1] > 50 or nonzero_share(cells) < 0.8
        return bool(sequencing and self.normalization is None)


C = TypeVar("C", bound=Classified)


def with_most_genes(matrices: Iterable[C], usable: Callable[[C], bool]) -> C | None:
    """The widest `usable` matrix, and the first of equally wide ones. Narrower ones are not tested."""
    return next(filter(usable, sorted(matrices, key=lambda matrix: -matrix.x.shape[1])), None)


def _few(cells: sparse.csr_matrix) -> sparse.csr_matrix:
    return cells[:: 1 + cells.shape[0] // FEW_CELLS]


def _readable(cells: sparse.csr_matrix) -> bool:
    return bool(cells.nnz and cells.data.min() >= 0 and History.of(cells).known_share > 0.5)


def _without(scaling: Scaling | None, block: Matrix) -> sparse.csr_matrix:
    """Clipped values become zeros, since they would look like counts that are not whole."""
    return as_csr(block if scaling is None else scaling.undo(block) * (to_numpy(block) < scaling.limit))
