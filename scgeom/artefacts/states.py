"""Depth, damage and the cell cycle, where they shape the representation."""

from collections.abc import Callable

import numpy as np
from scipy.stats import binom, rankdata

from ..drivers.counts import DEPTH, DETECTED, MITO, TARGET_SUM
from ..drivers.layout import FEWEST_CELLS, within
from ..preprocessing.normalize import Normalization
from .finding import NORMAL_IQR, Finding, Measure
from .subsample import Subsample

# A component's correlation with depth, from which it is a problem, and from which it is a note.
ONLY_DEPTH = 0.9  # depth then leaves under a fifth of the component's variance
MOSTLY_DEPTH = 0.75  # depth then explains over half
DEPTH_SHARE = 0.15  # the share of the variance within populations from which depth is reported
AREA_RATIO = 2  # between a population's shallowest and deepest cells, from which it is reported
LEAST_MITO = 0.05  # the lowest cut-off for the mitochondrial share that is in common use
# Dying cells have under this share of the others' genes. Cells that are rich in mitochondria by nature have as many.
LOST_GENES = 0.7
DYING_MORANS_I = 0.25  # the least Moran's I of dying cells; chance gives 0 +- 0.04 in 100 cells, and less in more
PHASE_MORANS_I = 0.2  # the same for a phase's score; its control genes differ by type, which alone gives about 0.1
PHASE_FOLD = 2  # how much more a phase's genes must be raised than the median gene
PHASE_P_VALUE = 1e-3  # of the sign test that a phase's genes are raised

DEPTH_QUANTILES = (0.02, 0.98)  # a note on depth flags the cells below the midpoint of these
DEPTH_BINS = 5  # the areas of the shallowest and the deepest of this many equal bins are compared
LEAST_AREA_Z = 5  # the standard errors by which those areas must differ

# A mitochondrial share is high above `LEAST_MITO`, this many times the median, and this many deviations above it.
MITO_FOLD = 2
MITO_DEVIATIONS = 3
SEVERE_MITO = 4 * LEAST_MITO  # such cells are a problem only if their median share exceeds this

CYCLING_QUANTILES = (0.5, 0.995)  # cells are cycling if their neighbours' score is above the midpoint of these
RESTING_QUANTILE = 0.25  # they are compared with the cells up to this quantile
PSEUDOCOUNT_SHARE = 0.05  # this share of the sum of two means is added to each before they are divided


def _correlations(columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    columns, values = columns - columns.mean(0), values - values.mean()
    return np.abs(values @ columns) / (np.linalg.norm(columns, axis=0) * np.linalg.norm(values) + 1e-300)


def depth_effect(subsample: Subsample, *, usual_pca: Callable[[], bool]) -> Finding | None:
    """Types differ in their RNA content, so depth is judged within populations that were found without it.

    Larger cells of one type differ from smaller ones too. So only a component that is nothing but depth is a problem,
    and not in the `usual_pca` of log-normalised counts, where no step was wrong.
    """
    logs = {
        name: np.log1p(subsample.covariates[name].to_numpy())
        for name in (DEPTH, DETECTED)
        if name in subsample.covariates
    }
    sampled = np.column_stack(list(logs.values()))[subsample.rows]
    populations = (subsample.layout if subsample.counts is None else subsample.downsampled_pca).populations
    points = subsample.layout.points
    inside, depths = within(points, populations), within(sampled, populations)
    ranks = rankdata(points, axis=0)
    overall = np.max([_correlations(ranks, rankdata(depth)) for depth in sampled.T], axis=0)
    strength = np.minimum(overall, np.max([_correlations(inside, depth) for depth in depths.T], axis=0))
    component = int(strength.argmax())
    share, areas = _depth_share(inside, depths, populations), _area_ratio(subsample, depths[:, 0], populations)
    sizes = max(areas, 1 / areas) >= AREA_RATIO
    reasons = {
        f"column {component} follows depth (r = {overall[component]:.2f})": strength[component] >= MOSTLY_DEPTH,
        f"depth explains {share:.0%} of the variance within populations": share >= DEPTH_SHARE,
        f"within populations, the shallowest fifth of cells takes {areas:.2g} times the area of the deepest": sizes,
    }
    if not any(reasons.values()):
        return None
    problem = bool(strength[component] >= ONLY_DEPTH and not usual_pca())
    name, depth = next(iter(logs.items()))
    return Finding(
        "depth_effect",
        "; ".join(reason for reason, holds in reasons.items() if holds)
        + ". Cells may also differ in their RNA content" * (not problem),
        Measure(name.replace("_", " "), np.expm1(depth), log=True),
        None if problem else depth < np.quantile(depth, DEPTH_QUANTILES).mean(),
        problem=problem,
        covariates={f"log_{name}": values for name, values in logs.items()},
        component=component if problem else None,
        even_depth=round(subsample.even_depth) if sizes and subsample.counts else None,
    )


def _depth_share(inside: np.ndarray, depths: np.ndarray, populations: np.ndarray) -> float:
    """The variance within populations that a line for each explains, less what as many random columns would."""
    explained = 0.0
    for population in np.flatnonzero(np.bincount(populations) >= FEWEST_CELLS):
        x, y = depths[populations == population], inside[populations == population]
        fitted = np.square(x @ np.linalg.lstsq(x, y, rcond=None)[0]).sum()
        explained += fitted - (np.square(y).sum() - fitted) * x.shape[1] / (len(x) - x.shape[1] - 1)
    return float(explained / max(np.square(inside).sum(), 1e-300))


def _area_ratio(subsample: Subsample, depth: np.ndarray, populations: np.ndarray) -> float:
    """The squared spacing of the shallowest fifth over that of the deepest, or 1 if that is not significant."""
    area = within(2 * np.log(subsample.layout.spacing + 1e-30), populations)
    shallow, *_, deep = np.array_split(area[np.argsort(depth, kind="stable")], DEPTH_BINS)
    gap = np.median(shallow) - np.median(deep)
    return float(np.exp(gap)) if abs(gap) > LEAST_AREA_Z * np.sqrt((shallow.var() + deep.var()) / len(deep)) else 1.0


def dying_cells(subsample: Subsample) -> Finding | None:
    """Cells far above the usual mitochondrial share that are each other's neighbours."""
    share = subsample.covariates[MITO].to_numpy()
    low, usual = np.quantile(share, [0.25, 0.5])
    # The deviation comes from the lower half, which dying cells do not reach.
    cut = max(LEAST_MITO, MITO_FOLD * usual, usual + MITO_DEVIATIONS * (usual - low) / (NORMAL_IQR / 2))
    cells = share > cut
    high = cells[subsample.rows]
    if high.sum() < FEWEST_CELLS or subsample.layout.morans_i(high.astype(float)) < DYING_MORANS_I:
        return None
    share_of_neighbours = subsample.layout.neighbour_mean(high)[high].mean()
    evidence = (
        f"{cells.sum():,} cells with a mitochondrial share over {cut:.0%} (median {np.median(share[cells]):.0%}, "
        f"against {np.median(share[~cells]):.1%}) are {share_of_neighbours:.0%} of each other's neighbours"
    )
    genes = np.nan
    if DETECTED in subsample.covariates:
        detected = subsample.covariates[DETECTED].to_numpy()
        genes = np.median(detected[cells]) / max(np.median(detected[~cells]), 1)
        evidence += f", and have {genes:.0%} of the others' detected genes"
    problem = bool(genes < LOST_GENES and np.median(share[cells]) > SEVERE_MITO)
    evidence += ". Some healthy types, such as muscle, are rich in mitochondria too" * (not problem)
    return Finding("dying_cells", evidence, Measure("mitochondrial share of the counts", share), cells, problem=problem)


def cell_cycle(subsample: Subsample) -> Finding | None:
    """Neighbours share a phase's score, and where it is high, most of the phase's genes are raised."""
    assert subsample.counts is not None
    cycling, reasons = np.zeros(len(subsample.rows), dtype=bool), []
    for phase, genes in subsample.counts.phase_genes.items():
        morans_i = subsample.layout.morans_i(subsample.sampled(phase))
        # Cells are chosen by their neighbours' scores, so that their own noise raises no gene.
        nearby = subsample.layout.neighbour_mean(subsample.sampled(phase))
        high, low = (
            nearby > np.quantile(nearby, CYCLING_QUANTILES).mean(),
            nearby <= np.quantile(nearby, RESTING_QUANTILE),
        )
        if high.sum() < FEWEST_CELLS:
            continue
        folds, seen = _fold_changes(subsample, high, low)
        own, usual = folds[genes & seen], np.median(folds[seen]) if seen.any() else 1
        chance = binom.sf((own > usual).sum() - 1, len(own), 0.5)
        if chance < PHASE_P_VALUE and np.median(own) >= PHASE_FOLD * usual and morans_i >= PHASE_MORANS_I:
            cycling |= high
            reasons.append(
                f"neighbours have a similar {phase} (r = {morans_i:.2f}), and where it is high "
                f"the phase's genes are raised {np.median(own) / usual:.1f}-fold"
            )
    if not reasons:
        return None
    scores = {phase: subsample.covariates[phase].to_numpy() for phase in subsample.counts.phase_genes}
    measure = Measure("the higher of the cell-cycle scores", np.max(list(scores.values()), axis=0))
    evidence = f"{'; '.join(reasons)}. That is biology, but it can split a cell type or bend it into a ring"
    return Finding("cell_cycle", evidence, measure, subsample.for_all_cells(cycling), problem=False, covariates=scores)


def _fold_changes(subsample: Subsample, high: np.ndarray, low: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's mean in one group over that in the other, and whether it is seen often enough to tell."""
    normalize = Normalization(TARGET_SUM, log_base=None)
    first, second = (normalize(subsample.cells[cells]).mean(0).A1 for cells in (high, low))
    pseudocount = PSEUDOCOUNT_SHARE * (first + second) + 1e-30
    return (first + pseudocount) / (second + pseudocount), subsample.cells[high | low].getnnz(axis=0) >= FEWEST_CELLS
