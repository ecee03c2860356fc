"""What was done to a matrix that came without a record, inferred from its values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy import sparse

from ..ops.arrays.matrix import Mapped, Matrix, by_rows, to_numpy
from .history import History
from .normalize import Normalization
from .scaling import Scaling
from .transforms import TRANSFORMS, UNKNOWN
from .values import SPARSE_SHARE, Kind, as_csr, kind_of_values, nonzero_share, sample_cells

SAMPLE = 2000  # the cells whose values are examined
FEW_CELLS = 200  # enough to tell how most cells were treated
DENSITY_CELLS = 20  # the cells that are read to tell whether a matrix is dense
MOST_SAMPLED_VALUES = 10**7  # the sample of a dense matrix is cut to about this many values
UNIT_TOLERANCE = 1e-4  # a cell was not scaled if the value of one count is this close to 1
EQUAL_TOTALS_RATIO = 1.01  # cells share a library size if its high quantile is under this many times its low one
TOTAL_QUANTILES = (0.01, 0.5, 0.99)
FEWEST_MIXED = 3  # the cells of logs, and of counts, that a matrix needs to count as a mixture of both
# A matrix may hold intensities if it has at most this many features, and at least this share of non-zeros.
MOST_MARKERS = 50
DENSE_SHARE = 0.8


@dataclass(frozen=True)
class Classified:
    """An expression matrix. Each answer is worked out when it is first asked for."""

    x: Matrix
    noted_scaling: Scaling | None = None
    """The mean and standard deviation that `sc.pp.scale` left in `var`. The matrix may have been replaced since."""

    @cached_property
    def stored_sample(self) -> sparse.csr_matrix:
        dense = sample_cells(self.x, DENSITY_CELLS).nnz > SPARSE_SHARE * DENSITY_CELLS * self.x.shape[1]
        return sample_cells(self.x, min(SAMPLE, 2 + MOST_SAMPLED_VALUES // self.x.shape[1]) if dense else SAMPLE)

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
            if _mostly_identified(_undo_scaling(scaling, _few_cells(self.stored_sample))):
                return scaling
        return centred if self.stored_sample.data.min(initial=0) < 0 else None

    @cached_property
    def unscaled(self) -> Matrix | None:
        """The matrix before any scaling of genes, with zeros for clipped values; None if it has negative values."""
        scaling = self.scaling
        if scaling is not None and _mostly_identified(_undo_scaling(scaling, _few_cells(self.stored_sample))):
            return Mapped(by_rows(self.x), lambda block: _undo_scaling(scaling, block), self.x.shape[1])
        return self.x if self.stored_sample.nnz and self.stored_sample.data.min() >= 0 else None

    @cached_property
    def sample(self) -> sparse.csr_matrix:
        as_stored = self.unscaled is None or self.unscaled is self.x
        return self.stored_sample if as_stored else sample_cells(self.unscaled, SAMPLE)

    @cached_property
    def history(self) -> History | None:
        """What was done to each cell; None if there are negative values."""
        return None if self.unscaled is None or self.sample.data.min() < 0 else History.of(self.unscaled)

    @cached_property
    def recovered_counts(self) -> sparse.csr_matrix | None:
        """The counts behind the values, if undoing each cell gives whole numbers. Clipped values become zeros."""
        return None if self.history is None else self.history.whole_counts(self.unscaled)

    @cached_property
    def sample_history(self) -> History | None:
        """What was done to a few cells, if that can be identified for most of them."""
        cells = _few_cells(self.sample)
        return History.of(cells) if self.unscaled is not None and _mostly_identified(cells) else None

    @cached_property
    def normalization(self) -> Normalization | None:
        """The target and the log that led from counts to `unscaled`, if they can be identified.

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
        if np.median(np.abs(history.unit[alike] - 1)) < UNIT_TOLERANCE:
            return Normalization(None, base)
        low, middle, high = np.quantile(history.total[alike], TOTAL_QUANTILES)
        return Normalization(float(middle) if high < EQUAL_TOTALS_RATIO * low else np.nan, base)

    @property
    def share_logged_among_counts(self) -> float:
        """The share of cells that hold logs, if others hold plain counts."""
        if (history := self.sample_history) is None:
            return 0.0
        logged, plain = history.n_logs > 0, (history.n_logs == 0) & (np.abs(history.unit - 1) < UNIT_TOLERANCE)
        return float(logged.mean()) if min((logged & history.whole).sum(), plain.sum()) >= FEWEST_MIXED else 0.0

    @property
    def has_cells_of_counts(self) -> bool:
        """Whether any cell holds nothing but whole numbers."""
        cells = _few_cells(self.stored_sample)
        return bool((((cells != cells.rint()).getnnz(axis=1) == 0) & (cells.getnnz(axis=1) > 0)).any())

    @property
    def is_counts(self) -> bool:
        """Whole numbers, or estimates as from salmon or kallisto; not normalised counts, and not intensities."""
        if self.kind != "fractional counts":
            return self.kind == "counts"
        cells = self.stored_sample
        sequencing = cells.shape[1] > MOST_MARKERS or nonzero_share(cells) < DENSE_SHARE
        return bool(sequencing and self.normalization is None)


C = TypeVar("C", bound=Classified)


def with_most_genes(matrices: Iterable[C], usable: Callable[[C], bool]) -> C | None:
    """The widest `usable` matrix, and the first of equally wide ones. Narrower ones are not tested."""
    return next(filter(usable, sorted(matrices, key=lambda matrix: -matrix.x.shape[1])), None)


def _few_cells(cells: sparse.csr_matrix) -> sparse.csr_matrix:
    return cells[:: 1 + cells.shape[0] // FEW_CELLS]


def _mostly_identified(cells: sparse.csr_matrix) -> bool:
    return bool(cells.nnz and cells.data.min() >= 0 and History.of(cells).known_share > 0.5)


def _undo_scaling(scaling: Scaling | None, block: Matrix) -> sparse.csr_matrix:
    """Clipped values become zeros, since they would look like counts that are not whole."""
    return as_csr(block if scaling is None else scaling.undo(block) * (to_numpy(block) < scaling.limit))
