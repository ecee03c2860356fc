"""What was done to each cell's counts.

A cell's smallest values correspond to 1, 2, 3 ... counts. Only the right inverse makes them whole multiples again,
which shows how often the cell was logged, and by which factor it was scaled.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ..ops.arrays.matrix import Matrix, map_blocks
from ..ops.runtime.threads import in_parallel, spans
from .values import as_csr, library_sizes, smallest_values

E, TWO, TEN = 1.0, np.log(2), np.log(10)
TRANSFORMS = [(), (E,), (TWO,), (TEN,), (E, E), (TWO, TWO), (E, TWO), (TWO, E), (TEN, TEN), (E, E, E), (TEN, E)]
"""The logs to undo, outermost first, each as the natural log of its base."""
N_LOGS = np.array([len(transform) for transform in TRANSFORMS])
TOLERANCE = 2e-4  # relative; single precision keeps a hundred times that
CACHED_CELLS = 256  # their values fit in a CPU's cache
UNKNOWN = -1
# The natural logs of the values that normalising may give one count, finely enough to interpolate in single precision.
LOG_UNITS = np.linspace(-9, 15, 20_001)


def undo(values: np.ndarray, transform: int, rescaling: np.ndarray | float = 1.0) -> np.ndarray:
    """`rescaling` is the factor that was applied just before the last of two logs."""
    values = values.astype(np.float64)
    for step, base in enumerate(TRANSFORMS[transform]):
        values = np.expm1(np.minimum(values * (base / rescaling if step == 1 else base), 60))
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
        return bool(self.whole.any() and self.whole[self.detected >= np.median(self.detected[self.whole])].mean() > 0.9)

    @property
    def depth(self) -> np.ndarray:
        """Each cell's counts, or where those cannot be recovered, its detected genes."""
        return (
            np.where(self.detected > 0, self.total / self.unit, 0) if self.from_counts else self.detected.astype(float)
        )

    @classmethod
    def of(cls, x: Matrix) -> "History":
        """Of a matrix without negative values."""
        smallest, totals, detected = (
            np.concatenate(part) for part in zip(*map_blocks(_cell_statistics, x, densifies=False))
        )
        transform, unit = _by_multiples(smallest)
        rescaling, rest = np.ones(len(unit)), np.flatnonzero((transform == UNKNOWN) & np.isfinite(smallest[:, 2]))
        transform[rest], unit[rest], rescaling[rest] = _by_rescaled_logs(smallest[rest])
        whole = transform != UNKNOWN
        # Counts that are not whole numbers leave only the totals: the right inverse makes many of them equal.
        # Normalising again makes the totals of logs equal too, so totals are not used where that is common.
        for index in range(len(TRANSFORMS)) if whole[rest].sum() <= len(rest) / 2 else ():
            left = (transform == UNKNOWN) & (detected > 1)
            transform[left] = np.where(_common_totals(totals[left, index], len(left)), index, UNKNOWN)
        # Cells with too few values to tell are taken to be like the others.
        too_sparse = (transform == UNKNOWN) & ~np.isfinite(smallest[:, 2])
        if (transform != UNKNOWN).mean() > 0.02:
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
            return cells if (np.abs(values - cells.data) < 0.02 + 1e-3 * values).all() else None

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


def _by_rescaled_logs(smallest: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The transform, unit and rescaling of cells that were normalised, logged, normalised and logged.

    With the last log undone, k counts have the value c log(1 + u k). The ratio of the two smallest values gives u,
    and the next ones must then give whole k. The base of the first log is a part of c.
    """
    n, present = len(smallest), np.isfinite(smallest)
    transform, unit, rescaling, best = np.full(n, UNKNOWN), np.ones(n), np.ones(n), np.full(n, TOLERANCE / 4)
    smallest, units = np.where(present, smallest, smallest[:, 2:3]), np.exp(LOG_UNITS[::-1])
    # Logs that were only normalised again are tried too: the log of very small values hardly changes them.
    for last_log in ((), (E,), (TWO,), (TEN,)):
        values = undo(smallest, TRANSFORMS.index(last_log))
        for second in (2, 3):
            ratios = np.log1p(second * units) / np.log1p(units)
            one = np.exp(np.interp(values[:, 1] / values[:, 0], ratios, LOG_UNITS[::-1]))
            factor = values[:, 0] / np.log1p(one)
            counts = np.expm1(np.minimum(values[:, 1:] / factor[:, None], 60)) / one[:, None]
            error = (np.abs(counts - counts.round()) / counts).max(1)
            fits = (error < best) & (np.abs(counts[:, 0] - second) < 0.01) & (counts[:, 1] > second + 0.5)
            fits &= counts[:, 1] < 12.5
            best[fits] = error[fits]
            transform[fits] = TRANSFORMS.index((*last_log, E)) if last_log else UNKNOWN
            unit[fits], rescaling[fits] = one[fits], factor[fits]
    # One value may be whole by chance, so cells with only three count if most cells agree.
    found = (transform != UNKNOWN) & (present[:, 3] | ((transform != UNKNOWN).sum() > n / 2))
    return np.where(found, transform, UNKNOWN), np.where(found, unit, 1), np.where(found, rescaling, 1)


def _common_totals(totals: np.ndarray, n: int) -> np.ndarray:
    """The totals that a tenth of these cells, and 1% of all, share to four digits."""
    ordered = np.sort(totals)
    alike = np.searchsorted(ordered, totals * (1 + 2e-4), "right") - np.searchsorted(ordered, totals * (1 - 2e-4))
    return (alike >= max(5, 0.1 * len(totals), 0.01 * n)) & (totals < 1e15)
