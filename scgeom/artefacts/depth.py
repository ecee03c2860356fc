"""Empty droplets, and matrices with too few detected genes."""

import numpy as np
from scipy import sparse

from ..ops.arrays.matrix import Matrix, spread_rows, take_rows
from ..preprocessing.history import History
from ..preprocessing.values import EQUAL_SPREAD, as_csr
from .finding import Finding, Measure, robust_spread

FEWEST_GENES = 10  # detected in the median cell
FEWEST_TO_NORMALISE = 60  # the same, if library sizes were summed over only these genes
MOST_IN_A_DROPLET = 300  # the greatest depth of a droplet that may be called empty
MOST_IN_A_PANEL = 3000  # genes; variable genes and targeted panels are rarely more
FEWEST_TO_MISS = 100  # detected genes in a typical cell; with fewer, a real cell of another type may lack them all
REAL_DEPTH_RATIO = 5  # a cell is certainly real if the typical one is at most this many times as deep
# An empty droplet is this many times shallower than a typical cell: in all genes, or in a selection of them.
EMPTY_RATIO_ALL_GENES = 4
EMPTY_RATIO_SELECTED = 20
# A group is empty without further tests if its median depth is at most this, and this many times below the typical one.
NEARLY_EMPTY_DEPTH = 25
NEARLY_EMPTY_RATIO = 20
LEAST_EMPTY_SHARE = 0.005  # in a selection of genes, a smaller share of empty cells is only a note

# The search for a depth that separates the droplets from the cells.
LOWEST_CUTOFF = 3
N_CUTOFFS = 40  # the depths that are tried, on a log scale
CUTOFF_WINDOW = 0.3  # cells within this natural log of a cut-off are around it
MOST_AROUND_CUTOFF = 0.3  # the most cells around a cut-off, relative to those below it

# The test for ambient RNA.
FEWEST_DROPLETS = 10  # with fewer, it is not run
MOST_DROPLETS = 1000  # more are subsampled
FEWEST_DETECTIONS = 5  # genes that are detected in fewer droplets are left out
SMALLEST_MATRIX = 5  # with fewer droplets or genes left, the droplets count as ambient RNA
SHUFFLED_TOGETHER = 20  # the droplets in a group of similar depth, within which genes are shuffled
AMBIENT_RATIO = 1.08  # in ambient RNA, the top singular value is under this many times that after shuffling
VARIANCE_FLOOR = 0.01  # added to each gene's variance before the gene is scaled by it


def too_few_genes(history: History, selected: np.ndarray | None) -> Finding | None:
    """`selected` is each cell's detected genes among the variable ones, if only those are embedded."""
    cells = _real_cells(history.detected)
    genes, measure = np.median(history.detected[cells]), Measure("detected genes", history.detected)
    equal_totals = robust_spread(np.log(history.total[cells])) < EQUAL_SPREAD and robust_spread(history.unit[cells]) > 0
    if genes < FEWEST_GENES or (equal_totals and genes < FEWEST_TO_NORMALISE):
        evidence = f"the median cell has {genes:.0f} detected genes"
        return Finding(
            "too_few_genes",
            evidence + ", and its library size was computed from only those" * bool(equal_totals),
            measure,
        )
    if selected is not None and (genes := np.median(selected[cells])) < FEWEST_GENES:
        evidence = f"the median cell has {genes:.0f} detected genes among the variable ones"
        return Finding("too_few_genes", evidence, Measure("detected variable genes", selected), in_selection=True)
    return None


def _real_cells(depth: np.ndarray) -> np.ndarray:
    """Empty droplets may be most of the rows, but they hold few of the counts."""
    ordered = np.sort(depth)
    typical = ordered[np.searchsorted(ordered.cumsum(), ordered.sum() / 2)]
    return depth >= max(typical / REAL_DEPTH_RATIO, 1e-9)


def empty_cells(x: Matrix, history: History, *, all_genes: bool) -> Finding | None:
    """A group far below the real cells in depth, which is either almost empty or holds only ambient RNA."""
    depth = history.depth
    unit, typical = "counts" if history.from_counts else "detected genes", np.median(depth[_real_cells(depth)])
    measure = Measure(f"{unit} + 1", depth + 1, log=True)
    low = depth <= _depth_cutoff(
        depth, min(MOST_IN_A_DROPLET, typical / (EMPTY_RATIO_ALL_GENES if all_genes else EMPTY_RATIO_SELECTED))
    )
    filled = np.flatnonzero(low & (depth > 0))
    group_depth = np.median(depth[filled]) if len(filled) else 0
    if not low.any():
        return None
    evidence = (
        f"{low.sum():,} cells have at most {depth[low].max():.0f} {unit}, against {typical:,.0f} in a typical cell"
    )
    if x.shape[1] <= MOST_IN_A_PANEL and np.median(history.detected[_real_cells(depth)]) < FEWEST_TO_MISS:
        evidence += f"; real cells may lack these {x.shape[1]:,} genes, so check them on all genes"
        return Finding("empty_cells", evidence, measure, low, problem=False)
    if group_depth <= min(NEARLY_EMPTY_DEPTH, typical / NEARLY_EMPTY_RATIO):
        # A cell may lack every one of a few selected genes, and still be a cell.
        return Finding("empty_cells", evidence, measure, low, problem=bool(all_genes or low.mean() > LEAST_EMPTY_SHARE))
    if len(filled) >= FEWEST_DROPLETS and _is_ambient_rna(
        as_csr(take_rows(x, filled[spread_rows(len(filled), MOST_DROPLETS)]))
    ):
        return Finding(
            "empty_cells", f"{evidence}, and vary no more than random samples of the same ambient RNA", measure, low
        )
    if (depth == 0).any():
        return Finding("empty_cells", f"{(depth == 0).sum():,} cells have no counts at all", measure, depth == 0)
    evidence += "; they vary as much as real cells do" * (len(filled) >= FEWEST_DROPLETS)
    return Finding("empty_cells", evidence, measure, low, problem=False)


def _depth_cutoff(depth: np.ndarray, highest: float) -> float:
    """The depth up to `highest` where cells are rarest, if that separates a group from the rest; else 0."""
    logs = np.sort(np.log(depth + 1))
    cuts = np.log(np.geomspace(LOWEST_CUTOFF, max(highest, LOWEST_CUTOFF), N_CUTOFFS) + 1)
    below = np.searchsorted(logs, cuts, "right")
    around = np.searchsorted(logs, cuts + CUTOFF_WINDOW) - np.searchsorted(logs, cuts - CUTOFF_WINDOW)
    # Any tail that thins out has more cells around a cut than beyond it.
    separated = (below > 0) & (around <= MOST_AROUND_CUTOFF * below) & (below < len(logs))
    if not separated.any():
        return 0.0
    return float(np.exp(cuts[np.where(separated, (around + 0.5) / np.maximum(below, 1), np.inf).argmin()]) - 1)


def _is_ambient_rna(cells: sparse.csr_matrix) -> bool:
    """Whether the detected genes are no more correlated than after shuffling each gene across the cells."""
    rng = np.random.default_rng(0)
    cells = cells[:, np.bincount(cells.indices, minlength=cells.shape[1]) >= FEWEST_DETECTIONS]
    if min(cells.shape) < SMALLEST_MATRIX:
        return True
    seen = (cells > 0).astype(float).toarray()
    # Within groups of similar depth, so that depth itself does not count as structure.
    shuffled = seen.copy()
    for rows in np.array_split(seen.sum(1).argsort(), max(1, len(seen) // SHUFFLED_TOGETHER)):
        shuffled[rows] = rng.permuted(seen[rows], axis=0)
    return _top_residual_singular_value(seen) < AMBIENT_RATIO * _top_residual_singular_value(shuffled)


def _top_residual_singular_value(seen: np.ndarray) -> float:
    """The largest singular value once each gene's dependence on depth is taken out."""
    depth = seen.sum(1)
    basis = np.linalg.qr(np.c_[np.ones(len(seen)), depth, np.sqrt(depth)])[0]
    residuals = seen - basis @ (basis.T @ seen)
    residuals /= np.sqrt(residuals.var(0) + VARIANCE_FLOOR)
    return float(np.sqrt(np.linalg.eigvalsh(residuals @ residuals.T)[-1]))
