"""Common causes of an odd map other than wrong preprocessing: batches, depth, cell states and doublets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..drivers.counts import DEPTH, DETECTED, MITO, Counts
from ..drivers.layout import MOST_CELLS, Layout
from ..ops.arrays.matrix import random_rows
from . import samples, states
from .doublets import doublets
from .expression import Expression, Points
from .features import scaled_genes
from .finding import CAUSES, Finding
from .report import SCALES, Report
from .subsample import Subsample

# These faults dominate the representation, so the other causes cannot be assessed until they are fixed.
DOMINATING_FAULTS = {*SCALES, "quantized", "too_few_genes", "smoothed", "non_gene_features"}
FEWEST_CELLS = 100  # with fewer, no cause is looked for
FEWEST_GENES = 200  # the counts of fewer are not used


@dataclass(frozen=True)
class Context:
    """What is known of the cells beside their representation."""

    counts: Counts | None
    covariates: Callable[[], pd.DataFrame]
    columns: Mapping[str, samples.Samples]
    unintegrated: np.ndarray | None
    """A PCA from before any integration, which is used if there are no counts."""
    scaled: bool


def examine_causes(report: Report, expression: Expression | None, points: Points | None, context: Context) -> None:
    if "transposed" in report.problems():
        return
    if points is None:
        assert expression is not None
        name, coordinates = expression.name, expression.coordinates
    else:
        name, coordinates = points.name, points.values

    def add(finding: Finding | None) -> None:
        report.add(name, [finding]) if points is None else report.add_obsm(points.key, [finding])

    if expression is None:
        report.skip("there is no expression matrix", "scaled_genes")
    add(scaled_genes(coordinates) if context.scaled else None)
    not_empty = np.flatnonzero(~report.cells("empty_cells", len(coordinates)))
    if len(not_empty) < FEWEST_CELLS:
        report.skip(f"at least {FEWEST_CELLS} cells are needed", *CAUSES)
        return
    if DOMINATING_FAULTS & set(report.problems()):
        report.skip("the problems above would hide them, so fix those first", *CAUSES)
        return
    counts = context.counts if context.counts and len(context.counts.symbols) >= FEWEST_GENES else None
    rows = not_empty[random_rows(len(not_empty), MOST_CELLS, np.random.default_rng(0))]
    subsample = Subsample(coordinates, context.covariates(), counts, rows)

    if context.columns:
        add(samples.batch_effect(subsample, context.columns))
    else:
        report.skip("no obs column looks like sample labels; pass batch_key", "batch_effect")
    # A plain PCA was not integrated, although it may lack the genes that separate two populations.
    if points and not (expression and points.key == "X_pca" and _is_usual_pca(expression, points)):
        add(_over_integrated(report, subsample, context))
    if {DEPTH, DETECTED} & set(subsample.covariates):
        add(states.depth_effect(subsample, usual_pca=lambda: _is_usual_pca(expression, points)))
    else:
        report.skip("there are no counts", "depth_effect")
    if MITO in subsample.covariates:
        add(states.dying_cells(subsample))
    else:
        report.skip("there are no mitochondrial genes (MT-, mt-)", "dying_cells")
    if counts is None:
        report.skip(f"the counts of at least {FEWEST_GENES} genes are needed", "cell_cycle", "doublets")
        return
    if counts.phase_genes:
        add(states.cell_cycle(subsample))
    else:
        report.skip("there are too few human or mouse cell-cycle genes", "cell_cycle")
    add(found := doublets(subsample))
    # A doublet has all the genes of each of its two cells, so it can be mistaken for a duplicate of one.
    copies = report.cells("duplicate_cells", len(coordinates))
    if found and (found.mask(len(copies)) & copies).sum() > copies.sum() / 2:
        report.drop("duplicate_cells")


def _over_integrated(report: Report, subsample: Subsample, context: Context) -> Finding | None:
    if subsample.counts is not None:
        before = subsample.downsampled_pca
    elif context.unintegrated is not None:
        before = Layout(context.unintegrated[subsample.rows].astype(np.float64))
    else:
        report.skip("there are neither counts nor an earlier PCA to compare with", "over_integrated")
        return None
    if not (matchings := samples.sample_columns(before, context.columns, subsample.rows)):
        report.skip("no obs column looks like sample labels; pass batch_key", "over_integrated")
        return None
    return samples.over_integrated(subsample, before, context.columns, matchings)


def _is_usual_pca(expression: Expression | None, points: Points | None) -> bool:
    """Whether the representation is, or could be, a PCA of log-normalised counts."""
    if expression is None or points is None:
        return points is None or points.key == "X_pca"
    logged = expression.history is not None and (expression.history.n_logs == 1).mean() > 0.5
    return bool(logged or expression.kind == "scaled") and expression.has_components(points.values, points.loadings)
