"""Empty droplets, and matrices with too few detected genes."""

import numpy as np
from scipy import sparse

from ..ops.arrays.matrix import Matrix, spread_rows, take_rows
from ..preprocessing.history import History
from ..preprocessing.values import as_csr
from .finding import Finding, Measure, robust_spread

FEWEST_GENES = 10  # detected in the median cell
FEWEST_TO_NORMALISE = 60  # the same, if library sizes were summed over only these genes
MOST_IN_A_DROPLET = 300  # the greatest depth of a droplet that may be called empty
MOST_IN_A_PANEL = 3000  # genes; variable genes and targeted panels are rarely more
FEWEST_TO_MISS = 100  # detected genes in a typical cell; with fewer, a real cell of another type may lack them all


def too_few_genes(history: History, selected: np.ndarray | None) -> Finding | None:
    """`selected` is each cell's detected genes among the variable ones, if only those are embedded."""
    cells = _real_cells(history.detected)
    genes, measure = np.median(history.detected[cells]), Measure("detected genes", history.detected)
    equal_totals = robust_spread(np.log(history.total[cells])) < 1e-3 and robust_spread(history.unit[cells]) > 0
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
    return depth >= max(typical / 5, 1e-9)


def empty_cells(x: Matrix, history: History, *, all_genes: bool) -> Finding | None:
    """A group far below the real cells in depth, which is either almost empty or holds only ambient RNA."""
    depth = history.depth
    unit, typical = "counts" if history.from_counts else "detected genes", np.median(depth[_real_cells(depth)])
    measure = Measure(f"{unit} + 1", depth + 1, log=True)
    low = depth <= _depth_cutoff(depth, min(MOST_IN_A_DROPLET, typical / (4 if all_genes else 20)))
    filled = np.flatnonzero(low & (depth > 0))
    middle = np.median(depth[filled]) if len(filled) else 0
    if not low.any():
        return None
    evidence = (
        f"{low.sum():,} cells have at most {depth[low].max():.0f} {unit}, against {typical:,.0f} in a typical cell"
    )
    if x.shape[1] <= MOST_IN_A_PANEL and np.median(history.detected[_real_cells(depth)]) < FEWEST_TO_MISS:
        evidence += f"; real cells may lack these {x.shape[1]:,} genes, so check them on all genes"
        return Finding("empty_cells", evidence, measure, low, problem=False)
    if middle <= min(25, typical / 20):
        # A cell may lack every one of a few selected genes, and still be a cell.
        return Finding("empty_cells", evidence, measure, low, problem=bool(all_genes or low.mean() > 0.005))
    if len(filled) >= 10 and _of_one_profile(as_csr(take_rows(x, filled[spread_rows(len(filled), 1000)]))):
        return Finding(
            "empty_cells", f"{evidence}, and vary no more than random samples of the same ambient RNA", measure, low
        )
    if (depth == 0).any():
        return Finding("empty_cells", f"{(depth == 0).sum():,} cells have no counts at all", measure, depth == 0)
    evidence += "; they vary as much as real cells do" * (len(filled) >= 10)
    return Finding("empty_cells", evidence, measure, low, problem=False)


def _depth_cutoff(depth: np.ndarray, highest: float) -> float:
    """The depth up to `highest` where cells are rarest, if that separates a group from the rest; else 0."""
    logs = np.sort(np.log(depth + 1))
    cuts = np.log(np.geomspace(3, max(highest, 3), 40) + 1)
    below = np.searchsorted(logs, cuts, "right")
    around = np.searchsorted(logs, cuts + 0.3) - np.searchsorted(logs, cuts - 0.3)
    # Any tail that thins out has more cells around a cut than beyond it.
    separated = (below > 0) & (around <= 0.3 * below) & (below < len(logs))
    if not separated.any():
        return 0.0
    return float(np.exp(cuts[np.where(separated, (around + 0.5) / np.maximum(below, 1), np.inf).argmin()]) - 1)


def _of_one_profile(cells: sparse.csr_matrix) -> bool:
    """Whether the detected genes are no more correlated than after shuffling each gene across the cells."""
    rng = np.random.default_rng(0)
    cells = cells[:, np.bincount(cells.indices, minlength=cells.shape[1]) >= 5]
    if min(cells.shape) < 5:
        return True
    seen = (cells > 0).astype(float).toarray()
    # Within groups of similar depth, so that depth itself does not count as structure.
    shuffled = seen.copy()
    for rows in np.array_split(seen.sum(1).argsort(), max(1, len(seen) // 20)):
        shuffled[rows] = rng.permuted(seen[rows], axis=0)
    return _top_residual_singular_value(seen) < 1.08 * _top_residual_singular_value(shuffled)


def _top_residual_singular_value(seen: np.ndarray) -> float:
    """The largest singular value once each gene's dependence on depth is taken out."""
    depth = seen.sum(1)
    basis = np.linalg.qr(np.c_[np.ones(len(seen)), depth, np.sqrt(depth)])[0]
    residuals = seen - basis @ (basis.T @ seen)
    residuals /= np.sqrt(residuals.var(0) + 0.01)
    return float(np.sqrt(np.linalg.eigvalsh(residuals @ residuals.T)[-1]))
