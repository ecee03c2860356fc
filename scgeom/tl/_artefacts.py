from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata import inspection
from .._adata.covariates import measured_covariates, most_complete_counts, possible_samples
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

OUT_OF_SCOPE = "For ambient RNA and doublets of one cell type, use other tools, such as SoupX and Scrublet."
WORST_SAMPLE_RATIO = 5  # a sample is named unless a finding is over this many times as common in the worst sample
N_BINS = 80  # of the histogram of a finding's evidence
LOG_AXIS_RANGE = 30  # its axis is logarithmic only if the values span more than this factor
LOG_AXIS_MARGIN = 1.05  # the factor by which that axis extends beyond the values


@tool
def artefacts(
    adata: AnnData,
    *,
    layer: str | None = None,
    use_raw: bool = False,
    use_rep: str | None = None,
    batch_key: str | None = None,
) -> pd.DataFrame:
    """Find preprocessing errors and other common causes of an odd-looking map, and give the code that fixes each.

    It examines the expression matrix, the counts if a layer has them, the representation that gets embedded, and
    the stored maps, and changes none of them. Duplicate and empty cells are looked for in `raw` if that has more
    genes. Batch effects, sequencing depth, dying cells, the cell cycle and doublets are reported if they shape the
    representation. A finding that could be biology is a "note", and any other is a "problem".
    :func:`scgeom.pl.artefacts` plots the findings.

    Parameters
    ----------
    layer
        Examine `layers[layer]` in place of `X`.
    use_raw
        Examine `raw` in place of `X`.
    use_rep
        The key of `obsm` to examine. The default is the representation that the other tools would use.
    batch_key
        The `obs` column of the samples. Each finding then names the samples that it affects. By default, every
        column that could name samples is tested for `batch_effect` and `over_integrated`.

    Returns
    -------
    A :class:`pandas.DataFrame` with a row for each finding, and the columns `kind`, `severity`, `n_cells`, `matrix`,
    `samples`, `evidence` and `fix`. The last row, of kind "not_checked", lists what could not be examined, and
    `attrs["checked"]` lists what was. Also sets:

    `uns["scgeom_artefacts"]`, `uns["scgeom_artefacts_evidence"]`
        The table, and the histograms for its plot.
    `obs["artefact_{kind}"]`
        True for the cells that a finding affects.
    `obs["scgeom_{covariate}"]`, `var["artefact_non_gene_features"]`
        Only if the code of a fix uses them.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> findings = scgeom.tl.artefacts(adata)
    >>> print(findings)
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
        most_complete = most_complete_counts([counts, expression, all_genes])
        context = Context(
            most_complete,
            lambda: measured_covariates(adata, most_complete),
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
            _affected_samples(samples, mask),
            finding.evidence,
            fixes(finding),
        ]
        for (matrix, finding), mask in zip(found, cells)
    ]
    rows.append(["not_checked", "note", 0, "", "", _not_checked(report), ""])
    table = Findings(rows, columns=["kind", "severity", "n_cells", "matrix", "samples", "evidence", "fix"])
    table.attrs["checked"] = report.checked()
    evidence: dict[str, Any] = {str(row): _plot_data(adata, finding) for row, finding in enumerate(findings)}
    evidence[inspection.CHECKED] = ", ".join(report.checked())

    inspection.write_findings(writable(adata, copy=False), table, findings, evidence)
    return table


def _affected_samples(samples: pd.Categorical | None, cells: np.ndarray) -> str:
    """The names of the samples in which the flagged `cells` are common."""
    if samples is None or cells.all():
        return "" if samples is None else "all"
    shares = np.bincount(samples.codes, cells) / np.bincount(samples.codes)
    return listing(samples.categories[shares >= shares.max() / WORST_SAMPLE_RATIO], 10)


def _not_checked(report: Report) -> str:
    return " ".join([*(f"{', '.join(kinds)}: {reason}." for reason, kinds in report.skipped.items()), OUT_OF_SCOPE])


def _plot_data(adata: AnnData, finding: Finding) -> dict[str, Any]:
    """What `pl.artefacts` draws for a finding: a histogram, and the names of the map and the column to colour by."""
    name, values, log, highlighted = finding.measure
    shown = np.isfinite(values) & (values > 0 if log else True)
    low, high = values[shown].min(), values[shown].max()
    log = bool(log and high > LOG_AXIS_RANGE * low)
    edges = (
        np.geomspace(low / LOG_AXIS_MARGIN, high * LOG_AXIS_MARGIN, N_BINS + 1)
        if log
        else np.histogram_bin_edges(values[shown], N_BINS)
    )
    flagged = shown & (finding.mask(len(values)) if highlighted is None else highlighted)
    counts = {"all": np.histogram(values[shown], edges)[0], "flagged": np.histogram(values[flagged], edges)[0]}
    own_map = finding.obsm_key if finding.kind in MAP_KINDS else ""
    color = inspection.covariate_column(adata, next(iter(finding.covariates))) if finding.kind == "depth_effect" else ""
    return {"name": name, "log": log, "edges": edges, "map": own_map, "color": finding.column or color} | counts
