"""All checks, ordered so that a cause is reported and its consequences are not."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..preprocessing.values import EQUAL_SPREAD
from . import depth, maps, similarity, values
from .expression import MOST_FEATURES, Expression, Points
from .features import non_gene_features
from .finding import robust_spread
from .mixed import mixed_counts, partly_scaled
from .orientation import transposed
from .report import SCALES, Report
from .scales import scale_faults

FEWEST_GENES_FOR_SMOOTHING = 200  # a narrower matrix is not tested for smoothing
MOST_DUPLICATE_SHARE = 0.05  # above this share, duplicates are left out of the test for smoothing
ORDERED_PCS = 5  # in a PCA, the variances of this many first components must descend


def examine(
    expression: Expression | None,
    counts: Expression | None,
    points: Points | None,
    batch: np.ndarray | None,
    *,
    cell_names: Sequence[str],
    all_genes: Expression | None,
) -> Report:
    """`counts` is the layer that should hold them, and may be `expression` itself. `all_genes` is the same cells
    with more genes."""
    report = Report()
    if expression is not None and not expression.moments[1].any():
        raise ValueError(
            f"All cells are identical in {expression.name}, so there is nothing to examine. Check the input."
        )
    if matrix := counts or expression:
        report.add((expression or matrix).name, [transposed(matrix.x, cell_names, matrix.genes)])
    if report.findings:
        report.skipped["the rows are not cells"] = ["all other kinds"]
        return report
    if counts is not None:
        mixed = partly_scaled(counts.x) if counts.history is None else mixed_counts(counts.history, batch)
        report.add(counts.name, [mixed and replace(mixed, in_counts=True)])
    if expression is None:
        report.skipped["there is no expression matrix"] = [*SCALES, "empty_cells", "too_few_genes", "smoothed"]
        report.skip("there is no expression matrix", "non_gene_features")
    else:
        report.add(expression.name, [non_gene_features(expression, points)])
        _check_scales(report, expression, counts, points, batch)
    # A cell is empty, or a copy, only if it is so in all the genes that are known of it.
    detected = next((source for source in (all_genes, counts, expression) if source and source.is_sequencing), None)
    if detected is not None:
        _check_empty(report, detected)
    elif expression is not None:
        report.skipped[f"{expression.name} does not show which genes were detected"] = ["empty_cells"]
    embedded = next((source for source in (expression, counts) if source and source.is_sequencing), None)
    if embedded is not None and embedded.history is not None:
        report.add(embedded.name, [depth.too_few_genes(embedded.history, embedded.detected_among_selected())])
    elif expression is not None:
        report.skip(f"{expression.name} does not show which genes were detected", "too_few_genes")
    _check_similarity(report, expression, detected, points, detected or all_genes or expression)
    _check_features(report, expression, points)
    report.drop_consequences()
    return report


def _check_scales(
    report: Report, expression: Expression, counts: Expression | None, points: Points | None, batch: np.ndarray | None
) -> None:
    history = expression.history
    report.add(
        expression.name,
        [
            values.rounded_expression(
                expression.sample, history if expression.is_sequencing else None, expression.x.shape[1]
            )
        ],
    )
    report.add(expression.name, [partly_scaled(expression.x) if history is None else None])
    if history is None or history.known_share < 0.5:
        report.skipped[f"the counts cannot be recovered from {expression.name}"] = SCALES
    found = (
        [] if history is None or not expression.is_sequencing else list(scale_faults(history, expression.sample, batch))
    )
    raw_counts = {finding.kind for finding in found} == {"not_logged", "not_normalized"}
    if (
        raw_counts
        and points is not None
        and expression.unscaled is expression.x
        and not expression.has_components(points.values, points.loadings)
    ):
        # Keeping counts in X beside a representation made elsewhere, as for scVI, is correct.
        found = [replace(found[0], evidence=f"holds counts, but {points.name} was not made from them", problem=False)]
    if any(finding.in_counts for _, finding in report.findings):
        # What was made from mixed counts is mixed too, so only the counts are reported.
        report.add(expression.name, (finding for finding in found if finding.kind != "mixed_scales"))
        return
    report.add(expression.name, found)
    if (
        counts
        and counts.history
        and points
        and not found
        and counts.has_components(points.values, points.loadings)
        and not expression.has_components(points.values, points.loadings)
    ):
        faults = scale_faults(counts.history, counts.sample, batch)
        report.add_obsm(
            points.key, (replace(f, evidence=f"made from {counts.name}, where {f.evidence}") for f in faults)
        )


def _check_empty(report: Report, detected: Expression) -> None:
    history = detected.history
    assert history is not None
    totals = np.log(history.total[history.detected > 0])
    # Unscaled counts and equal totals both suggest that no genes were dropped, which would make scaled totals vary.
    all_genes = robust_spread(totals) < EQUAL_SPREAD or (
        robust_spread(history.unit) < EQUAL_SPREAD and len(detected.genes) > depth.MOST_IN_A_PANEL
    )
    report.add(
        detected.name,
        [
            depth.empty_cells(
                detected.unscaled,
                history,
                all_genes=all_genes or (detected.selected is not None and not detected.selected.all()),
            )
        ],
    )


def _check_similarity(
    report: Report,
    expression: Expression | None,
    detected: Expression | None,
    points: Points | None,
    most_complete: Expression | None,
) -> None:
    """`most_complete` is the matrix that has the most genes of each cell."""
    if points is not None:
        coordinates = points.values
    else:
        assert expression is not None
        coordinates = expression.coordinates
    wide = most_complete is not None and most_complete.x.shape[1] > MOST_FEATURES
    informative = np.ones(len(coordinates), dtype=bool)
    if detected is not None and detected.history is not None:
        informative = detected.history.detected >= similarity.FEWEST_GENES
    elif most_complete is not None:
        informative = similarity.has_enough_values(most_complete.x)
    for _, finding in report.findings:
        informative &= ~finding.cells if finding.kind == "empty_cells" and finding.cells is not None else True
    neighbours = similarity.Neighbours.of(coordinates)
    # Copies may have been processed differently, so the counts show them best.
    genes = (detected.unscaled if detected else most_complete.x) if wide and most_complete else None
    copies = similarity.duplicate_cells(coordinates, neighbours, genes, informative)
    if points is not None and genes is None:
        report.add_obsm(points.key, [copies])
    elif most_complete is not None:
        report.add(most_complete.name, [copies])
    if expression is None:
        return
    if expression.x.shape[1] < FEWEST_GENES_FOR_SMOOTHING or informative.sum() < similarity.SMOOTHING_FEWEST_CELLS:
        needed = f"{FEWEST_GENES_FOR_SMOOTHING} genes and {similarity.SMOOTHING_FEWEST_CELLS} cells"
        report.skipped[f"at least {needed} are needed"] = ["smoothed"]
    elif not (expression.history and expression.history.from_counts):
        if copies is not None and copies.cells is not None and copies.cells.mean() > MOST_DUPLICATE_SHARE:
            informative &= ~copies.cells & ~copies.cells[neighbours.indices[:, 1]]
        report.add(expression.name, [similarity.smoothed(expression.x, neighbours, informative)])


def _check_features(report: Report, expression: Expression | None, points: Points | None) -> None:
    if expression is not None:
        kept = expression.used
        found = values.dominant_features(
            expression.moments[1][kept], np.asarray(expression.genes)[kept], components=False
        )
        if found and (points is None or expression.has_components(points.values, points.loadings)):
            report.add(expression.name, [found])
            return
    if points is not None:
        names = [f"column {index}" for index in range(points.values.shape[1])]
        found = values.dominant_features(points.values.var(0), names, components=True)
        # A component of many ordinary genes is biology, however large.
        if found and not (expression and _is_plausible_pca(expression, points)):
            report.add_obsm(points.key, [found])
        if "quantized" not in report.problems():
            report.add_obsm(points.key, [values.rounded_representation(points.values)])


def _is_plausible_pca(expression: Expression, points: Points) -> bool:
    """Components cannot hold more variance than their genes, nor come out of order."""
    variances = points.values.var(0)
    ordered = (np.diff(variances[:ORDERED_PCS]) <= 0).all() and variances[ORDERED_PCS:].max(initial=0) <= variances[0]
    return bool(
        ordered
        and variances.sum() <= expression.moments[1].sum()
        and expression.has_components(points.values, points.loadings)
    )


def examine_maps(report: Report, stored: Sequence[tuple[str, np.ndarray, np.ndarray, bool]]) -> None:
    """`stored` has for each map its key in `obsm`, coordinates and log-determinants, and whether `geom_ae` made it."""
    if "transposed" in report.problems():
        return
    explained = bool(report.problems())
    for key, z, logdet, geometric in stored:
        report.add_obsm(
            key, [maps.distorted_map(logdet), maps.regular_structure(z) if geometric and not explained else None]
        )
    if not any(geometric for *_, geometric in stored):
        report.skipped["there is no map from tl.geom_ae"] = ["regular_structure"]
    if not stored:
        report.skipped["no map has a geometry"] = ["distorted_map"]
