"""What `tl.artefacts` examines, and where its findings go."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..artefacts.examine import Points
from ..artefacts.expression import Expression
from ..ops.arrays.matrix import Matrix, by_rows, to_numpy
from ..ops.validation.checks import check_finite, check_size
from .graphs import graph_source
from .origin import current_geometry
from .representation import choose_source
from .source import Source, classified, expression, layer_names
from .writer import drop_columns, free_column, put

FINDINGS = "scgeom_artefacts"
EVIDENCE = "scgeom_artefacts_evidence"
FLAG = "artefact_"


def _examined(adata: AnnData, name: str, x: Matrix, var: pd.DataFrame) -> Expression:
    x = by_rows(x)
    check_size(x.shape, name)
    check_finite(x, name, adata.obs_names)
    selected = var["highly_variable"].to_numpy(dtype=bool) if "highly_variable" in var else None
    selected = selected if selected is not None and selected.any() else None
    return Expression(x, classified(x, var).noted_scaling, name=name, genes=list(var.index), selected=selected)


def read_expression(adata: AnnData, layer: str | None, *, use_raw: bool) -> Expression | None:
    if use_raw:
        if adata.raw is None or layer is not None:
            raise ValueError("use_raw=True needs adata.raw, and no layer=.")
        return _examined(adata, "raw.X", adata.raw.X, adata.raw.var)
    if layer is None and (adata.X is None or not adata.n_vars):
        return None
    return _examined(adata, str(Source(layer=layer)), expression(adata, layer), adata.var)


def read_all_genes(adata: AnnData) -> Expression | None:
    """`raw`, if it has genes that were cut from `adata`, and no missing values."""
    if adata.raw is None or adata.raw.n_vars <= adata.n_vars:
        return None
    try:
        return read_expression(adata, None, use_raw=True)
    except ValueError:
        return None


def counts_layer(adata: AnnData) -> str | None:
    """The layer named "counts" if some of its cells hold any, else the first of whole numbers that is not a part of
    the counts."""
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


def maps_with_geometry(adata: AnnData) -> list[tuple[str, np.ndarray, np.ndarray, bool]]:
    return [
        (slot, stored.coordinates, stored.columns["logdet"], stored.record["method"] == "geom_ae")
        for slot in adata.obsm
        if (stored := current_geometry(adata, slot))
    ]


def flag_column(adata: AnnData, kind: str) -> str:
    """The `obs` column that marks the cells of a finding."""
    return free_column(adata, "artefacts", FLAG + kind)


def write_findings(
    adata: AnnData, table: pd.DataFrame, flags: Mapping[str, np.ndarray], evidence: Mapping[str, Any]
) -> None:
    """Flags of the last examination go, so that a mended fault leaves none."""
    drop_columns(adata, "artefacts")
    for kind, cells in flags.items():
        put(adata, "obs", flag_column(adata, kind), cells, "artefacts")
    adata.uns[FINDINGS], adata.uns[EVIDENCE] = pd.DataFrame(table, copy=True), dict(evidence)
