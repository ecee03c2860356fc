"""What was done to each cell's counts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ..ops.arrays.matrix import Matrix, map_blocks
from ..ops.runtime.threads import in_parallel, spans
from .transforms import (
    LARGEST_EXPONENT,
    N_LOGS,
    TRANSFORMS,
    UNKNOWN,
    has_common_total,
    identify_by_multiples,
    identify_rescaled_logs,
    undo,
)
from .values import as_csr, library_sizes, smallest_values

CACHED_CELLS = 256  # the cells that are processed at a time; their values fit in a CPU's cache
LEAST_RECOVERED_SHARE = 0.9  # a matrix comes from counts if those of more than this share of its cells can be recovered
LEAST_KNOWN_SHARE = 0.02  # above this share of identified cells, those with too few values are taken to be like them
# A recovered count is whole if it is off by less than the absolute tolerance plus the relative one.
ABSOLUTE_TOLERANCE = 0.02
RELATIVE_TOLERANCE = 1e-3


def per_cell(reduce: np.ufunc, values: np.ndarray, cells: sparse.csr_matrix, empty: float) -> np.ndarray:
    result, filled = np.full(cells.shape[0], empty, dtype=np.float64), np.diff(cells.indptr) > 0
    if filled.any():
        result[filled] = reduce.reduceat(values, cells.indptr[:-1][filled])
    return result


@dataclass(frozen=True)
class History:
    """For each cell: its index in `TRANSFORMS`, and with that undone, the value of one count (`unit`) and the total."""

    transform: np.ndarray
    unit: np.ndarray
    total: np.ndarray
    detected: np.ndarray
    whole: np.ndarray
    """Whether the cell's values are multiples of `unit`. If not, `unit` is only its smallest value."""
    rescaling: np.ndarray
    """The factor by which the cell was normalised again between two logs; otherwise 1."""

    @property
    def n_logs(self) -> np.ndarray:
        return np.where(self.transform == UNKNOWN, UNKNOWN, N_LOGS[self.transform])

    @property
    def known_share(self) -> float:
        """The share of the cells whose transform was identified."""
        return float((self.transform != UNKNOWN).mean())

    @property
    def from_counts(self) -> bool:
        """Whether the counts can be recovered for nearly all cells that have enough genes to tell."""
        if not self.whole.any():
            return False
        informative = self.detected >= np.median(self.detected[self.whole])
        return bool(self.whole[informative].mean() > LEAST_RECOVERED_SHARE)

    @property
    def depth(self) -> np.ndarray:
        """Each cell's counts, or where those cannot be recovered, its detected genes."""
        return (
            np.where(self.detected > 0, self.total / self.unit, 0) if self.from_counts else self.detected.astype(float)
        )

    @classmethod
    def of(cls, x: Matrix) -> "History":
        """Identify what was done to each cell of a matrix that has no negative values."""
        smallest, totals, detected = (
            np.concatenate(part) for part in zip(*map_blocks(_cell_statistics, x, densifies=False))
        )
        transform, unit = identify_by_multiples(smallest)
        rescaling, rest = np.ones(len(unit)), np.flatnonzero((transform == UNKNOWN) & np.isfinite(smallest[:, 2]))
        transform[rest], unit[rest], rescaling[rest] = identify_rescaled_logs(smallest[rest])
        whole = transform != UNKNOWN
        # Counts that are not whole numbers leave only the totals: the right inverse makes many of them equal.
        # Normalising again makes the totals of logs equal too, so totals are not used where that is common.
        for index in range(len(TRANSFORMS)) if whole[rest].sum() <= len(rest) / 2 else ():
            left = (transform == UNKNOWN) & (detected > 1)
            transform[left] = np.where(has_common_total(totals[left, index], len(left)), index, UNKNOWN)
        # Cells with too few values to tell are taken to be like the others.
        too_sparse = (transform == UNKNOWN) & ~np.isfinite(smallest[:, 2])
        if (transform != UNKNOWN).mean() > LEAST_KNOWN_SHARE:
            usual = np.bincount(transform[transform != UNKNOWN]).argmax()
            rescaling[too_sparse] = np.median(rescaling[transform == usual])
            transform[too_sparse] = usual
        for index in np.unique(transform):
            chosen = (transform == index) & ~whole
            unit[chosen] = undo(smallest[chosen, 0], max(index, 0), rescaling[chosen])
        history = cls(transform, unit, totals[np.arange(len(totals)), transform.clip(0)], detected, whole, rescaling)
        if (rescaling == 1).all():
            return history
        depth = np.concatenate(
            list(map_blocks(lambda block, rows: library_sizes(history.counts(block, rows)), x, densifies=False))
        )
        return replace(history, total=np.where(rescaling == 1, history.total, depth * np.where(detected, unit, 0)))

    def counts(self, block: Matrix, rows: slice) -> sparse.csr_matrix:
        """The counts behind a block of the matrix."""
        cells = as_csr(block).copy()
        sizes, transforms = np.diff(cells.indptr), np.unique(self.transform[rows])
        unit, rescaling = (np.repeat(values[rows], sizes) for values in (self.unit, self.rescaling))
        for index in transforms:
            chosen = np.repeat(self.transform[rows] == index, sizes) if len(transforms) > 1 else slice(None)
            cells.data[chosen] = undo(cells.data[chosen], max(index, 0), rescaling[chosen]) / unit[chosen]
        return cells

    def gives_counts(self, x: Matrix) -> bool:
        """Whether undoing every cell of the matrix leaves nothing but whole numbers. They are not kept in memory."""
        return self.from_counts and all(block is not None for block in self._rounded_blocks(x))

    def whole_counts(self, x: Matrix) -> sparse.csr_matrix | None:
        """The counts behind the matrix, if undoing every cell leaves nothing but whole numbers."""
        if not self.from_counts:
            return None
        blocks = []
        for block in self._rounded_blocks(x):
            if block is None:
                return None
            blocks.append(block)
        return sparse.vstack(blocks, format="csr")

    def _rounded_blocks(self, x: Matrix) -> Iterator[sparse.csr_matrix | None]:
        """The counts of each block of cells, or None if they are not whole numbers."""

        def rounded(block: Matrix, rows: slice) -> sparse.csr_matrix | None:
            cells = self.counts(block, rows)
            values, cells.data = cells.data, np.rint(cells.data)
            return (
                cells
                if (np.abs(values - cells.data) < ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * values).all()
                else None
            )

        return map_blocks(rounded, x, densifies=False)


def _cell_statistics(block: Matrix, _: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's four smallest distinct values, its total under each inverse, and its detected genes."""
    cells = as_csr(block)
    parts = in_parallel(lambda rows: _statistics_of_rows(cells[rows]), spans(cells.shape[0], CACHED_CELLS))
    smallest, totals, detected = map(np.concatenate, zip(*parts))
    return smallest, totals, detected


def _statistics_of_rows(cells: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    undone: dict[tuple[float, ...], np.ndarray] = {(): cells.data}
    for transform in TRANSFORMS[1:]:
        undone[transform] = np.expm1(np.minimum(undone[transform[:-1]] * np.float32(transform[-1]), LARGEST_EXPONENT))
    totals = [per_cell(np.add, undone[transform], cells, 0) for transform in TRANSFORMS]
    return smallest_values(cells, 4), np.stack(totals, axis=1), np.diff(cells.indptr)
