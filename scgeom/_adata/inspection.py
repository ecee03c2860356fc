"""What `tl.artefacts` examines, and where its findings go."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..artefacts.expression import Expression, Points
from ..artefacts.finding import Finding
from ..drivers.genes import ANTIBODY, known_symbols, matching
from ..ops.arrays.matrix import Matrix, by_rows, to_numpy
from ..ops.validation.checks import check_finite, check_size
from .genes import gene_names
from .graphs import graph_source
from .origin import current_geometry
from .representation import choose_source
from .source import Source, classified, expression, is_gene, layer_names, noted_scaling
from .writer import drop_columns, free_column, put

FINDINGS = "scgeom_artefacts"
EVIDENCE = "scgeom_artefacts_evidence"
FLAG = "artefact_"
CHECKED = "checked"
# Antibodies are recognised by name only among at least this many genes. Fewer features may be a cytometry panel.
MIN_GENES = 200


def _examined(adata: AnnData, name: str, x: Matrix, owner: Any, gene_symbols: str | None) -> Expression:
    """`owner` is `adata` or its `raw`."""
    x, var = by_rows(x), owner.var
    check_size(x.shape, name)
    check_finite(x, name, adata.obs_names)
    selected = var["highly_variable"].to_numpy(dtype=bool) if "highly_variable" in var else None
    selected = selected if selected is not None and selected.any() else None
    symbols, genes = _symbols(var, gene_symbols), is_gene(owner)
    if genes.all() and (named_as_genes := ~matching(ANTIBODY, symbols)).sum() >= max(MIN_GENES, len(var) / 2):
        genes = named_as_genes
    scaling = noted_scaling(var)
    return Expression(x, scaling, name=name, genes=list(var.index), symbols=symbols, is_gene=genes, selected=selected)


def _symbols(var: pd.DataFrame, gene_symbols: str | None) -> np.ndarray:
    """The genes' names, or the column of text that has more known symbols than those."""
    columns = [gene_symbols]
    if gene_symbols is None:
        columns += list(var.select_dtypes(["category", "object", "string"]))
    candidates = [np.array([str(name) for name in gene_names(var, column)], dtype=object) for column in columns]
    return max(candidates, key=known_symbols) if len(candidates) > 1 else candidates[0]


def read_expression(
    adata: AnnData, layer: str | None, *, use_raw: bool, gene_symbols: str | None = None
) -> Expression | None:
    if use_raw:
        if adata.raw is None or layer is not None:
            raise ValueError("use_raw=True needs adata.raw, and no layer=.")
        return _examined(
            adata, "raw.X", adata.raw.X, adata.raw, gene_symbols if gene_symbols in adata.raw.var else None
        )
    if layer is None and (adata.X is None or not adata.n_vars):
        return None
    return _examined(adata, str(Source(layer=layer)), expression(adata, layer), adata, gene_symbols)


def read_all_genes(adata: AnnData, gene_symbols: str | None = None) -> Expression | None:
    """`raw`, if it has genes that were removed from `adata`, and no missing values."""
    if adata.raw is None or adata.raw.n_vars <= adata.n_vars:
        return None
    try:
        return read_expression(adata, None, use_raw=True, gene_symbols=gene_symbols)
    except ValueError:
        return None


def counts_layer(adata: AnnData) -> str | None:
    """The layer "counts" if any of its cells hold counts, else the first other layer of complete counts.

    Spliced, unspliced and ambiguous counts, and the backups that a fix makes, are skipped.
    """
    for name in sorted(layer_names(adata), key=lambda name: (name != "counts", "count" not in name.lower())):
        values = classified(expression(adata, name))
        kind = values.kind
        if name == "counts":
            if kind in ("counts", "fractional counts") or values.has_cells_of_counts:
                return name
        elif kind == "counts" and not name.endswith(("spliced", "ambiguous", "before")):
            return name
    return None


def read_points(adata: AnnData, use_rep: str | None, *, needed: bool) -> Points | None:
    """The representation that the tools would embed, unless that is X or has yet to be computed."""
    source = choose_source(adata, use_rep, None, None, graph_source(adata))
    if source.use_rep == "X" and use_rep is None and "X_pca" in adata.obsm:
        source = Source("X_pca")
    if source.use_rep == "X" or (source.use_rep not in adata.obsm and use_rep is None and not needed):
        return None
    values = to_numpy(source.read(adata))
    check_size(values.shape, str(source))
    check_finite(values, str(source), adata.obs_names)
    loadings = to_numpy(adata.varm["PCs"]) if source.use_rep == "X_pca" and "PCs" in adata.varm else None
    return Points(source.use_rep, values, loadings)


def read_unintegrated(adata: AnnData, points: Points | None) -> np.ndarray | None:
    """The PCA, if another representation is embedded."""
    if points is None or points.key == "X_pca" or "X_pca" not in adata.obsm:
        return None
    values = to_numpy(Source("X_pca").read(adata))
    return values if np.isfinite(values).all() else None


def maps_with_geometry(adata: AnnData) -> list[tuple[str, np.ndarray, np.ndarray, bool]]:
    return [
        (slot, stored.coordinates, stored.columns["logdet"], stored.record["method"] == "geom_ae")
        for slot in adata.obsm
        if (stored := current_geometry(adata, slot))
    ]


def flag_column(adata: AnnData, kind: str) -> str:
    """The `obs` column that marks the cells of a finding."""
    return free_column(adata, "artefacts", FLAG + kind)


def covariate_column(adata: AnnData, name: str) -> str:
    """The `obs` column of a covariate that a fix needs."""
    return free_column(adata, "artefacts", f"scgeom_{name}")


def write_findings(
    adata: AnnData, table: pd.DataFrame, findings: Sequence[Finding], evidence: Mapping[str, Any]
) -> None:
    """The `obs` flags of the previous run are dropped, so that a fixed problem leaves none behind."""
    drop_columns(adata, "artefacts")
    flags: dict[str, np.ndarray] = {}
    for finding in findings:
        flags[finding.kind] = flags.get(finding.kind, False) | finding.mask(adata.n_obs)
        for name, values in finding.covariates.items():
            put(adata, "obs", covariate_column(adata, name), values, "artefacts")
        if finding.features is not None and len(finding.features) == adata.n_vars:
            put(adata, "var", FLAG + finding.kind, finding.features, "artefacts")
    for kind, cells in flags.items():
        put(adata, "obs", flag_column(adata, kind), cells, "artefacts")
    adata.uns[FINDINGS], adata.uns[EVIDENCE] = pd.DataFrame(table, copy=True), dict(evidence)
