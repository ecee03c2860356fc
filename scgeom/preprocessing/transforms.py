"""Identifying the logs and the scaling that a cell's counts have been through.

A cell's smallest values correspond to 1, 2, 3 ... counts. Only the right inverse makes them whole multiples again,
which shows how often the cell was logged, and by which factor it was scaled.
"""

import numpy as np

E, TWO, TEN = 1.0, np.log(2), np.log(10)
TRANSFORMS = [(), (E,), (TWO,), (TEN,), (E, E), (TWO, TWO), (E, TWO), (TWO, E), (TEN, TEN), (E, E, E), (TEN, E)]
"""The logs to undo, outermost first, each as the natural log of its base."""
N_LOGS = np.array([len(transform) for transform in TRANSFORMS])
TOLERANCE = 2e-4  # the relative error allowed in a whole multiple; single precision is a hundred times finer
UNKNOWN = -1
# The natural logs of the values that normalising may give one count, finely enough to interpolate in single precision.
LOG_UNITS = np.linspace(-9, 15, 20_001)
LARGEST_EXPONENT = 60  # values are clipped to this before a log is undone, so that the result stays finite
LARGEST_TOLERANCE_FACTOR = 50  # the tolerance grows with the number of counts, up to this many
LOW_COUNT_LIMIT = 12.5  # the count that a cell's second or third smallest value stands for must be below this
LOW_COUNT_LIMIT_OF_TWO = 3.5  # the same, in a cell that has only two distinct values
SECOND_COUNT_TOLERANCE = 0.01  # after two logs, how far the second smallest value may be from its count

# A total is common if enough cells share it: a number of cells, a share of those tested, and a share of all.
TOTAL_TOLERANCE = 2e-4  # totals with a smaller relative difference are the same
FEWEST_WITH_TOTAL = 5
SHARE_OF_TESTED = 0.1
SHARE_OF_ALL = 0.01
LARGEST_TOTAL = 1e15  # a larger total never counts as common


def undo(values: np.ndarray, transform: int, rescaling: np.ndarray | float = 1.0) -> np.ndarray:
    """`rescaling` is the factor that was applied just before the last of two logs."""
    values = values.astype(np.float64)
    for step, base in enumerate(TRANSFORMS[transform]):
        values = np.expm1(np.minimum(values * (base / rescaling if step == 1 else base), LARGEST_EXPONENT))
    return values


def identify_by_multiples(smallest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The simplest inverse under which the smallest values are multiples of the first, or of a half or third of it."""
    n, present = len(smallest), np.isfinite(smallest)
    transform, unit = np.full(n, UNKNOWN), np.ones(n)
    for first in (1, 2, 3):
        for index in range(len(TRANSFORMS)):
            # One ratio may be whole by chance, so a cell with only two values must have a ratio of 2 or 3.
            rows = np.flatnonzero((transform == UNKNOWN) & present[:, 1 if first == 1 else 3])
            values = undo(np.where(present[rows], smallest[rows], smallest[rows, :1]), index)
            multiples = first * values / values[:, :1]
            fits = (
                np.abs(multiples - multiples.round()) < TOLERANCE * np.minimum(multiples, LARGEST_TOLERANCE_FACTOR)
            ).all(1)
            fits &= (multiples[:, 1] > first + 0.5) & (
                multiples[:, 1] < np.where(present[rows, 2], LOW_COUNT_LIMIT, LOW_COUNT_LIMIT_OF_TWO)
            )
            transform[rows[fits]], unit[rows[fits]] = index, values[fits, 0] / first
    return transform, unit


def identify_rescaled_logs(smallest: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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
            counts = np.expm1(np.minimum(values[:, 1:] / factor[:, None], LARGEST_EXPONENT)) / one[:, None]
            error = (np.abs(counts - counts.round()) / counts).max(1)
            fits = (
                (error < best)
                & (np.abs(counts[:, 0] - second) < SECOND_COUNT_TOLERANCE)
                & (counts[:, 1] > second + 0.5)
            )
            fits &= counts[:, 1] < LOW_COUNT_LIMIT
            best[fits] = error[fits]
            transform[fits] = TRANSFORMS.index((*last_log, E)) if last_log else UNKNOWN
            unit[fits], rescaling[fits] = one[fits], factor[fits]
    # One value may be whole by chance, so cells with only three count if most cells agree.
    found = (transform != UNKNOWN) & (present[:, 3] | ((transform != UNKNOWN).sum() > n / 2))
    return np.where(found, transform, UNKNOWN), np.where(found, unit, 1), np.where(found, rescaling, 1)


def has_common_total(totals: np.ndarray, n: int) -> np.ndarray:
    """Whether each cell shares its total with many others. `n` is the number of all cells, tested or not."""
    ordered = np.sort(totals)
    alike = np.searchsorted(ordered, totals * (1 + TOTAL_TOLERANCE), "right") - np.searchsorted(
        ordered, totals * (1 - TOTAL_TOLERANCE)
    )
    return (alike >= max(FEWEST_WITH_TOTAL, SHARE_OF_TESTED * len(totals), SHARE_OF_ALL * n)) & (totals < LARGEST_TOTAL)
