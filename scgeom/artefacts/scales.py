"""Faults of normalisation and of the logarithm."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ..preprocessing.history import History, per_cell
from ..preprocessing.transforms import UNKNOWN, undo
from ..preprocessing.values import LARGEST_LOG, SPARSE_SHARE, kind_of_values, nonzero_share, shrinking_steps
from .finding import Finding, Measure, nonzero_values, robust_spread
from .mixed import DENSE_SHARE, FEWEST_GENES, informative_cells, mixed_scales

# In units of the median value, the logs of abundant genes stay low and vary less than their mean. Counts vary more.
RANGE_OF_LOGS = 12
NOISE_OF_LOGS = 0.7
TOP_GENES = 10  # the abundant genes in which that is measured
LOGS_FEWEST_CELLS = 100  # a smaller or narrower sample is not tested for a second log in that way
LOGS_FEWEST_GENES = 1000

LEAST_UNLOGGED_SHARE = 0.6  # if more cells seem neither logged nor counts, they may be logs that were normalised
LOG_RATIO_TOLERANCE = 1e-3  # how far the ratio of a cell's two smallest values may be from that of log 3 to log 2

# Signs that cells were not normalised. Spreads are standard deviations of logs.
NORMALISED_SPREAD = 0.1  # totals with a smaller spread count as normalised
UNSCALED_SPREAD = 0.02  # cells were not scaled if the value of one count has a smaller spread
POWER_CORRELATION = -0.99  # cells were scaled by a power of depth if that value's correlation with depth is below this
LEAST_DEPTH_SLOPE = 0.45  # totals then follow depth if they rise faster than this power of it
FEWEST_TOTALS = 20  # where counts cannot be recovered, totals are tested in more than this many cells
GENES_CORRELATION = 0.8  # they were not normalised if their correlation with the detected genes exceeds this


def scale_faults(history: History, sample: sparse.csr_matrix, batch: np.ndarray | None) -> Iterator[Finding]:
    """`sample` is some of the matrix' rows."""
    informative = informative_cells(history)
    totals = Measure("total, with any log undone", history.total, log=True)
    known = informative & (history.transform != UNKNOWN)
    unlogged = known & (history.transform == 0) & ~history.whole
    if unlogged.sum() > LEAST_UNLOGGED_SHARE * informative.sum() and (ratio := shrinking_steps(sample)) is not None:
        # Equal totals of logs. After normalising and the log, that is correct (Booeshaghi et al. 2022).
        if np.mean(np.abs(ratio - np.log2(3)) < LOG_RATIO_TOLERANCE) > 0.5:
            evidence = "the values are scaled logs of raw counts: the log was taken before normalising"
            yield Finding("not_normalized", evidence, nonzero_values(sample, log=True))
        return
    if known.sum() < 0.5 * informative.sum():
        yield from _without_history(sample)
        return
    n_logs = int(np.bincount(history.n_logs[known]).argmax())
    if mixed := mixed_scales(history, known, batch):
        yield mixed
        return
    if n_logs > 1:
        signs = _signs_of_counts(history, known)
        evidence = f"the values are still logs after undoing log1p once; undoing it {n_logs} times gives {signs}"
        if np.mean(history.rescaling[known] != 1) > 0.5:
            evidence += ", once a second normalisation between the logs is undone too"
        yield Finding(
            "logged_twice", f"{evidence} (largest value {sample.max():.3g})", nonzero_values(sample, log=True)
        )
    usual = int(np.bincount(history.transform[known]).argmax())
    if n_logs == 1 and not history.from_counts and _still_logs(sample, usual):
        evidence = "undoing log1p once gives equal totals, but the values still vary as little as logs do"
        yield Finding("logged_twice", evidence, nonzero_values(sample, log=True))
    if n_logs == 0:
        evidence = (
            f"the values reach {sample.max():,.0f} and, with no log undone, give {_signs_of_counts(history, known)}"
        )
        yield Finding("not_logged", evidence, nonzero_values(sample, log=True))
    low, high = np.quantile(history.total[known], [0.05, 0.95])
    if _follows_depth(history, known):
        evidence = f"totals run from {low:,.0f} to {high:,.0f} (5% to 95%), and rise with sequencing depth"
        yield Finding("not_normalized", evidence, totals)


def _still_logs(sample: sparse.csr_matrix, transform: int) -> bool:
    """Whether undoing the transform leaves logs, at any scale. The median value is taken as one count."""
    if (
        sample.shape[0] < LOGS_FEWEST_CELLS
        or sample.shape[1] < LOGS_FEWEST_GENES
        or nonzero_share(sample) > SPARSE_SHARE
    ):
        return False
    cells = sample.copy()
    cells.data = undo(sample.data, transform)
    cells.data /= np.median(cells.data)
    mean = np.asarray(cells.mean(0)).ravel()
    top = np.argsort(mean)[-TOP_GENES:]
    noise = np.median(cells[:, top].toarray().var(0) / np.maximum(mean[top], 1e-30))
    return bool(1 < mean.max() < RANGE_OF_LOGS and noise < NOISE_OF_LOGS)


def _signs_of_counts(history: History, known: np.ndarray) -> str:
    if history.from_counts:
        return f"whole multiples of a single count in {history.whole[known].mean():.0%} of the cells"
    return "equal totals"


def _follows_depth(history: History, cells: np.ndarray) -> bool:
    """Unscaled counts have one unit. Scaling by any fixed power of the depth below a half leaves most of its effect."""
    total, unit = np.log(history.total[cells]), np.log(history.unit[cells])
    if not history.from_counts or robust_spread(total) < NORMALISED_SPREAD:
        return False
    if robust_spread(unit) < UNSCALED_SPREAD:
        return True
    depth = total - unit
    return bool(
        np.corrcoef(depth, unit)[0, 1] < POWER_CORRELATION and np.polyfit(depth, total, 1)[0] > LEAST_DEPTH_SLOPE
    )


def _without_history(sample: sparse.csr_matrix) -> Iterator[Finding]:
    """Counts that are not whole numbers, and whose totals no inverse makes equal."""
    if nonzero_share(sample) > DENSE_SHARE or kind_of_values(sample) == "scaled":
        return
    cells, largest = sample[np.diff(sample.indptr) >= FEWEST_GENES], sample.max()
    if kind_of_values(sample) != "logged" and largest > LARGEST_LOG:
        yield Finding(
            "not_logged",
            f"the values reach {largest:,.0f}, more than the log of any count",
            nonzero_values(sample, log=True),
        )
    elif largest < LARGEST_LOG:
        cells = cells.expm1()
    total, genes = np.log(per_cell(np.add, cells.data, cells, 1)), np.log(np.diff(cells.indptr))
    # A cell with more genes has more counts of each, so totals that were never scaled rise at least as fast.
    if (
        len(total) > FEWEST_TOTALS
        and robust_spread(total) > NORMALISED_SPREAD
        and (r := np.corrcoef(total, genes)[0, 1]) > GENES_CORRELATION
        and np.polyfit(genes, total, 1)[0] > 1
    ):
        measure = Measure("total, with any log undone", np.exp(total), log=True)
        yield Finding("not_normalized", f"totals follow the number of detected genes (r = {r:.2f})", measure)
