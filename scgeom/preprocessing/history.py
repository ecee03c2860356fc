"""What was done to each cell's counts.

A cell's smallest values stand for 1, 2, 3 ... counts. Only the right inverse makes them whole multiples again,
which shows how often the cell was logged, and by which factor it was scaled.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..ops.matrix import Matrix, map_blocks
from .values import as_csr, smallest_values

E, TWO, TEN = 1.0, np.log(2), np.log(10)
TRANSFORMS = [(), (E,), (TWO,), (TEN,), (E, E), (TWO, TWO), (E, TWO), (TWO, E), (TEN, TEN), (E, E, E)]
"""The logs to undo, outermost first, each as the natural log of its base."""
N_LOGS = np.array([len(transform) for transform in TRANSFORMS])
TOLERANCE = 2e-4  # relative; single precision keeps a hundred times that
UNKNOWN = -1


def undo(values: np.ndarray, transform: int) -> np.ndarray:
    values = values.astype(np.float64)
    for base in TRANSFORMS[transform]:
        values = np.expm1(np.minimum(values * base, 60))
    return values


def per_cell(reduce: np.ufunc, values: np.ndarray, cells: sparse.csr_matrix, empty: float) -> np.ndarray:
    result, filled = np.full(cells.shape[0], empty, dtype=np.float64), np.diff(cells.indptr) > 0
    if filled.any():
        result[filled] = reduce.reduceat(values, cells.indptr[:-1][filled])
    return result


@dataclass(frozen=True)
class History:
    """For each cell: its place in `TRANSFORMS`; and with that undone, the value of one count and the total."""

    transform: np.ndarray
    unit: np.ndarray
    total: np.ndarray
    detected: np.ndarray
    whole: np.ndarray
    """Whether the cell's values are multiples of `unit`. If not, `unit` is only its smallest value."""

    @property
    def n_logs(self) -> np.ndarray:
        return np.where(self.transform == UNKNOWN, UNKNOWN, N_LOGS[self.transform])

    @property
    def from_counts(self) -> bool:
        """Whether the counts can be read off nearly all cells that have enough genes to tell."""
        return bool(self.whole.any() and self.whole[self.detected >= np.median(self.detected[self.whole])].mean() > 0.9)

    @property
    def depth(self) -> np.ndarray:
        """Each cell's counts, or where those cannot be read off, its detected genes."""
        return (
            np.where(self.detected > 0, self.total / self.unit, 0) if self.from_counts else self.detected.astype(float)
        )

    @classmethod
    def of(cls, x: Matrix) -> "History":
        """Of a matrix without negative values."""
        smallest, totals, detected = (np.concatenate(part) for part in zip(*map_blocks(_survey, x, densifies=False)))
        transform, unit = _by_multiples(smallest)
        whole = transform != UNKNOWN
        # Counts that are not whole numbers leave only the totals: the right inverse makes many of them equal.
        for index in range(len(TRANSFORMS)):
            rest = (transform == UNKNOWN) & (detected > 1)
            transform[rest] = np.where(_in_a_crowd(totals[rest, index], len(rest)), index, UNKNOWN)
        # Cells with too few values to tell are taken to be like the others.
        untold = (transform == UNKNOWN) & ~np.isfinite(smallest[:, 2])
        if (transform != UNKNOWN).mean() > 0.02:
            transform[untold] = np.bincount(transform[transform != UNKNOWN]).argmax()
        for index in np.unique(transform):
            chosen = (transform == index) & ~whole
            unit[chosen] = undo(smallest[chosen, 0], max(index, 0))
        return cls(transform, unit, totals[np.arange(len(totals)), transform.clip(0)], detected, whole)

    def counts(self, block: Matrix, rows: slice) -> sparse.csr_matrix:
        """The counts behind a block of the matrix."""
        cells = as_csr(block).copy()
        sizes = np.diff(cells.indptr)
        transform, unit = np.repeat(self.transform[rows].clip(0), sizes), np.repeat(self.unit[rows], sizes)
        for index in np.unique(self.transform[rows].clip(0)):
            chosen = transform == index
            cells.data[chosen] = undo(cells.data[chosen], index) / unit[chosen]
        return cells


def _survey(block: Matrix, _: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's four smallest distinct values, its total under each inverse, and its detected genes."""
    cells = as_csr(block)
    undone: dict[tuple[float, ...], np.ndarray] = {(): cells.data}
    for transform in TRANSFORMS[1:]:
        undone[transform] = np.expm1(np.minimum(undone[transform[:-1]] * np.float32(transform[-1]), 60))
    totals = [per_cell(np.add, undone[transform], cells, 0) for transform in TRANSFORMS]
    return smallest_values(cells, 4), np.stack(totals, axis=1), np.diff(cells.indptr)


def _by_multiples(smallest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The simplest inverse under which the smallest values are multiples of the first, or of a half or third of it."""
    n, present = len(smallest), np.isfinite(smallest)
    transform, unit = np.full(n, UNKNOWN), np.ones(n)
    for first in (1, 2, 3):
        for index in range(len(TRANSFORMS)):
            # One ratio may be whole by chance, so with fewer values only a plain 2 counts.
            rows = np.flatnonzero((transform == UNKNOWN) & present[:, 1 if first == 1 else 3])
            values = undo(np.where(present[rows], smallest[rows], smallest[rows, :1]), index)
            multiples = first * values / values[:, :1]
            fits = (np.abs(multiples - multiples.round()) < TOLERANCE * np.minimum(multiples, 50)).all(1)
            fits &= (multiples[:, 1] > first + 0.5) & (multiples[:, 1] < np.where(present[rows, 2], 12.5, 3.5))
            transform[rows[fits]], unit[rows[fits]] = index, values[fits, 0] / first
    return transform, unit


def _in_a_crowd(totals: np.ndarray, n: int) -> np.ndarray:
    """The totals that a tenth of these cells, and 1% of all, share to four digits."""
    ordered = np.sort(totals)
    alike = np.searchsorted(ordered, totals * (1 + 2e-4), "right") - np.searchsorted(ordered, totals * (1 - 2e-4))
    return (alike >= max(5, 0.1 * len(totals), 0.01 * n)) & (totals < 1e15)
