"""All checks, in an order that names a cause and leaves out its consequences."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..ops.matrix import to_numpy
from ..preprocessing.history import UNKNOWN
from . import depth, likeness, maps, values
from .expression import Expression
from .finding import Finding, robust_spread
from .scales import partly_scaled, scale_faults

SCALES = ["not_normalized", "not_logged", "logged_twice", "mixed_scales"]
EXPLAINS = {
    "smoothed": [*SCALES, "duplicate_cells", "too_few_genes", "empty_cells", "dominant_features"],
    "too_few_genes": ["empty_cells", "duplicate_cells", "dominant_features", "quantized", "mixed_scales"],
    "quantized": [*SCALES, "dominant_features"],
    "mixed_scales": ["dominant_features"],
    "not_logged": ["dominant_features"],
}


@dataclass(frozen=True)
class Points:
    """A representation in `obsm`."""

    name: str
    values: np.ndarray
    loadings: np.ndarray | None = None


@dataclass
class Report:
    findings: list[tuple[str, Finding]] = field(default_factory=list)
    """Each with the name of the matrix that it concerns."""
    skipped: dict[str, list[str]] = field(default_factory=dict)
    """For each reason, the kinds that could not be checked."""

    def add(self, name: str, found: Iterable[Finding | None]) -> None:
        known = {(finding.kind, matrix) for matrix, finding in self.findings}
        self.findings += [(name, finding) for finding in found if finding and (finding.kind, name) not in known]

    def problems(self) -> list[str]:
        return [finding.kind for _, finding in self.findings if finding.problem]

    def drop_consequences(self) -> None:
        for cause, consequences in EXPLAINS.items():
            if cause in self.problems():
                self.findings = [entry for entry in self.findings if entry[1].kind not in consequences]


def examine(
    expression: Expression | None, counts: Expression | None, points: Points | None, batch: np.ndarray | None
) -> Report:
    report = Report()
    if expression is not None and not expression.moments[1].any():
        raise ValueError(
            f"All cells are identical in {expression.name}, so there is nothing to examine. Check the input."
        )
    if expression is None:
        report.skipped["there is no expression matrix"] = [*SCALES, "empty_cells", "too_few_genes", "smoothed"]
    else:
        _check_scales(report, expression, counts, points, batch)
    # The counts say most about depth, unless they are of other genes.
    detected = next((source for source in (counts, expression) if source and source.is_sequencing), None)
    if detected is not None:
        _check_depth(report, detected, expression or detected)
    elif expression is not None:
        report.skipped[f"{expression.name} does not show which genes were detected"] = ["empty_cells", "too_few_genes"]
    _check_likeness(report, expression, detected, points)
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
    if history is None or (history.transform != UNKNOWN).mean() < 0.5:
        report.skipped[f"the counts cannot be read off {expression.name}"] = SCALES
    found = (
        [] if history is None or not expression.is_sequencing else list(scale_faults(history, expression.sample, batch))
    )
    raw_counts = {finding.kind for finding in found} == {"not_logged", "not_normalized"}
    if (
        raw_counts
        and points is not None
        and expression.unscaled is expression.x
        and not expression.gave(points.values, points.loadings)
    ):
        # Keeping counts in X beside a representation made elsewhere, as for scVI, is sound.
        found = [replace(found[0], evidence=f"holds counts, but {points.name} was not made from them", problem=False)]
    report.add(expression.name, found)
    if (
        counts
        and counts.history
        and points
        and not found
        and counts.gave(points.values, points.loadings)
        and not expression.gave(points.values, points.loadings)
    ):
        faults = scale_faults(counts.history, counts.sample, batch)
        report.add(points.name, (replace(f, evidence=f"made from {counts.name}, where {f.evidence}") for f in faults))


def _check_depth(report: Report, detected: Expression, expression: Expression) -> None:
    history = detected.history
    assert history is not None
    totals = np.log(history.total[history.detected > 0])
    # Unscaled counts and equal totals both speak for all genes; after scaling, dropped genes make totals vary.
    all_genes = robust_spread(totals) < 1e-3 or (robust_spread(history.unit) < 1e-3 and len(detected.genes) > 3000)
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
    source = expression if expression.is_sequencing else detected
    assert source.history is not None
    report.add(source.name, [depth.too_few_genes(source.history, source.detected_among_selected())])


def _check_likeness(
    report: Report, expression: Expression | None, detected: Expression | None, points: Points | None
) -> None:
    wide = expression is not None and expression.x.shape[1] > 50
    if points is None:
        assert expression is not None
        points = Points(expression.name, expression.sketch() if wide else to_numpy(expression.x))
    rich = np.ones(len(points.values), dtype=bool)
    if detected is not None and detected.history is not None:
        rich = detected.history.detected >= likeness.FEWEST_GENES
    for _, finding in report.findings:
        rich &= ~finding.cells if finding.kind == "empty_cells" and finding.cells is not None else True
    nearby = likeness.Nearby.of(points.values)
    # Copies may have been processed differently, so the counts show them best.
    genes = (detected.unscaled if detected else expression.x) if wide and expression else None
    copies = likeness.duplicate_cells(points.values, nearby, genes, rich)
    report.add(points.name if genes is None else (detected or expression).name, [copies])  # type: ignore[union-attr]
    if expression is None:
        return
    if expression.x.shape[1] < 200 or rich.sum() < 100:
        report.skipped["it takes 200 genes and 100 cells"] = ["smoothed"]
    elif not (expression.history and expression.history.from_counts):
        if copies is not None and copies.cells is not None and copies.cells.mean() > 0.05:
            rich &= ~copies.cells & ~copies.cells[nearby.indices[:, 1]]
        report.add(expression.name, [likeness.smoothed(expression.x, nearby, rich)])


def _check_features(report: Report, expression: Expression | None, points: Points | None) -> None:
    if expression is not None:
        kept = np.ones(len(expression.genes), dtype=bool) if expression.selected is None else expression.selected
        found = values.dominant_features(
            expression.moments[1][kept], np.asarray(expression.genes)[kept], components=False
        )
        if found and (points is None or expression.gave(points.values, points.loadings)):
            report.add(expression.name, [found])
            return
    if points is not None:
        names = [f"column {index}" for index in range(points.values.shape[1])]
        found = values.dominant_features(points.values.var(0), names, components=True)
        # A component of many sound genes is biology, however large.
        if found and not (expression and _in_proportion(expression, points)):
            report.add(points.name, [found])
        if "quantized" not in report.problems():
            report.add(points.name, [values.rounded_representation(points.values)])


def _in_proportion(expression: Expression, points: Points) -> bool:
    """Components cannot hold more variance than their genes, nor come out of order."""
    variances = points.values.var(0)
    ordered = (np.diff(variances[:5]) <= 0).all() and variances[5:].max(initial=0) <= variances[0]
    return bool(
        ordered and variances.sum() <= expression.moments[1].sum() and expression.gave(points.values, points.loadings)
    )


def examine_maps(report: Report, stored: Sequence[tuple[str, np.ndarray, np.ndarray, bool]]) -> None:
    """Of each map: its name, coordinates and log-determinants, and whether it is a geometric autoencoder's."""
    explained = bool(report.problems())
    for name, z, logdet, geometric in stored:
        report.add(
            name, [maps.distorted_map(logdet), maps.regular_structure(z) if geometric and not explained else None]
        )
    if not any(geometric for *_, geometric in stored):
        report.skipped["there is no map from tl.geom_ae"] = ["regular_structure"]
    if not stored:
        report.skipped["no map has a geometry"] = ["distorted_map"]
