from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata import inspection
from .._adata.covariates import fullest_counts, measured_covariates, possible_samples
from .._adata.options import check_writable, obs_column, tool, writable
from .._adata.scaled import scaled_input
from .._adata.source import Source
from ..artefacts.causes import Context, examine_causes
from ..artefacts.examine import examine, examine_maps
from ..artefacts.finding import MAP_KINDS, Finding
from ..artefacts.report import Report
from ..ops.runtime.report import listing
from ..ops.runtime.threads import one_thread
from ._findings import Findings
from ._fixes import Fixes

ELSEWHERE = "Ambient RNA and doublets of one type are for other tools, such as SoupX and Scrublet."


@tool
def artefacts(
    adata: AnnData,
    *,
    layer: str | None = None,
    use_raw: bool = False,
    use_rep: str | None = None,
    batch_key: str | None = None,
) -> pd.DataFrame:
    """Why does my map look odd? Find faults of preprocessing and other common causes, and give the fix for each.

    Examines the expression matrix, the counts if a layer has them, the representation that gets embedded, and the
    stored maps, and changes none of them. Copies and empty cells are judged on `raw` if that has more genes.
    Samples, depth, dying cells, the cell cycle and doublets are reported where they shape the representation. What
    can be biology is a note, and what cannot is a problem. :func:`scgeom.pl.artefacts` draws the findings.

    Parameters
    ----------
    layer, use_raw
        The expression matrix, if not `X`.
    use_rep
        The representation, if not the one that the other tools would take.
    batch_key
        An `obs` column of samples. A finding then names those that it concerns. Without it, every column that
        may name samples is tried for `batch_effect` and `over_integrated`.

    Returns
    -------
    A row for each finding: `kind`, `severity` ("problem" or "note"), `n_cells`, `matrix`, `samples`, `evidence`
    and `fix`. The last row, of kind "not_checked", lists what could not be examined, and `attrs["checked"]` what was.

    Sets `uns["scgeom_artefacts"]`, `obs["artefact_{kind}"]` for the cells concerned, and what a fix needs:
    `obs["scgeom_{covariate}"]` and `var["artefact_non_gene_features"]`.

    Examples
    --------
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> print(scgeom.tl.artefacts(adata))
    """
    check_writable(adata, copy=False)
    samples = None if batch_key is None else pd.Categorical(obs_column(adata, batch_key).astype(str))
    expression = inspection.read_expression(adata, layer, use_raw=use_raw)
    counts_layer, counts = inspection.counts_layer(adata), None
    if counts_layer is not None:
        counts = expression if counts_layer == layer else inspection.read_expression(adata, counts_layer, use_raw=False)
    points = inspection.read_points(adata, use_rep, needed=expression is None)
    if use_raw and points is not None:
        points = replace(points, loadings=None)
    all_genes = None if use_raw else inspection.read_all_genes(adata)
    scaled = scaled_input(adata, Source(layer=layer) if points is None else Source(points.key))
    with one_thread():
        report = examine(
            expression,
            counts,
            points,
            None if samples is None else samples.codes,
            cell_names=list(adata.obs_names),
            all_genes=all_genes,
        )
        fullest = fullest_counts([counts, expression, all_genes])
        context = Context(
            fullest,
            lambda: measured_covariates(adata, fullest),
            possible_samples(adata, batch_key),
            inspection.read_unintegrated(adata, points),
            scaled is not None,
        )
        examine_causes(report, expression, points, context)
        report.drop_consequences()
        examine_maps(report, inspection.maps_with_geometry(adata))
    found = sorted(report.findings, key=lambda entry: not entry[1].problem)
    findings = [finding for _, finding in found]
    fixes = Fixes(adata, findings, expression, layer, counts, counts_layer, use_raw, points, scaled)
    cells = [finding.mask(adata.n_obs) for finding in findings]
    rows = [
        [
            finding.kind,
            "problem" if finding.problem else "note",
            int(mask.sum()),
            matrix,
            _concerned(samples, mask),
            finding.evidence,
            fixes(finding),
        ]
        for (matrix, finding), mask in zip(found, cells)
    ]
    rows.append(["not_checked", "note", 0, "", "", _not_checked(report), ""])
    table = Findings(rows, columns=["kind", "severity", "n_cells", "matrix", "samples", "evidence", "fix"])
    table.attrs["checked"] = report.checked()
    evidence: dict[str, Any] = {str(row): _to_draw(adata, finding) for row, finding in enumerate(findings)}
    evidence[inspection.CHECKED] = ", ".join(report.checked())

    inspection.write_findings(writable(adata, copy=False), table, findings, evidence)
    return table


def _concerned(samples: pd.Categorical | None, cells: np.ndarray) -> str:
    """The samples in which the finding is at least a fifth as common as in the worst."""
    if samples is None or cells.all():
        return "" if samples is None else "all"
    shares = np.bincount(samples.codes, cells) / np.bincount(samples.codes)
    return listing(samples.categories[shares >= shares.max() / 5], 10)


def _not_checked(report: Report) -> str:
    return " ".join([*(f"{', '.join(kinds)}: {reason}." for reason, kinds in report.skipped.items()), ELSEWHERE])


def _to_draw(adata: AnnData, finding: Finding) -> dict[str, Any]:
    """The histogram of the evidence, and any map that the finding is about, and any column to colour it by."""
    name, values, log, highlighted = finding.measure
    shown = np.isfinite(values) & (values > 0 if log else True)
    low, high = values[shown].min(), values[shown].max()
    log = bool(log and high > 30 * low)
    edges = np.geomspace(low / 1.05, high * 1.05, 81) if log else np.histogram_bin_edges(values[shown], 80)
    flagged = shown & (finding.mask(len(values)) if highlighted is None else highlighted)
    counts = {"all": np.histogram(values[shown], edges)[0], "flagged": np.histogram(values[flagged], edges)[0]}
    own_map = finding.obsm_key if finding.kind in MAP_KINDS else ""
    color = inspection.covariate_column(adata, next(iter(finding.covariates))) if finding.kind == "depth_effect" else ""
    return {"name": name, "log": log, "edges": edges, "map": own_map, "color": finding.column or color} | counts
