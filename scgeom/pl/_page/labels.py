"""The `obs` columns and the findings of a page."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.colors import hsv_to_rgb, to_hex

from ..._adata.inspection import EVIDENCE, FINDINGS, FLAG
from ..._adata.keys import GEOMETRY_COLUMNS, STORE
from ..._adata.options import obs_column
from ...artefacts.finding import one_statement_per_line
from .._lookup import flagged_cells, holds_numbers, scope_of_findings
from .document import pack

MOST_GROUPS = 200  # more are identifiers rather than labels
MOST_NAMED_GROUPS = 1000  # in a column that was asked for; the page draws each group on its own
TYPE_NAMES = "type|annot|label|leiden|louvain|cluster"
GOLDEN_RATIO = 0.618  # steps of this share of the colour wheel keep any number of hues apart


def choose_columns(adata: AnnData, obs: Sequence[str] | None, colors: Sequence[str]) -> dict[str, pd.Series]:
    """Each as floats or as categories. `colors` come first; without `obs`, cell types and clusters next."""
    columns = {name: _values(obs_column(adata, name)) for name in [*colors, *(obs or [])]}
    for name, column in columns.items():
        if column.dtype == "category" and (count := column.nunique()) > MOST_NAMED_GROUPS:
            raise ValueError(f'obs["{name}"] has {count:,} labels, but a page shows at most {MOST_NAMED_GROUPS:,}.')
    if obs is not None:
        return columns
    shown_elsewhere = {f"{key}_{column}" for key in adata.uns.get(STORE, {}) for column in GEOMETRY_COLUMNS}
    names = adata.obs.columns
    for name in names[np.argsort(~names.astype(str).str.contains(TYPE_NAMES, case=False), kind="stable")]:
        if name in shown_elsewhere or str(name).startswith(FLAG) or adata.obs[name].dtype.kind in "mM":
            continue
        column = _values(adata.obs[name])
        if column.dtype != "category" or column.nunique() <= min(MOST_GROUPS, column.count() - 1):
            columns.setdefault(name, column)
    return columns


def _values(column: pd.Series) -> pd.Series:
    if holds_numbers(column):
        return pd.Series(column.to_numpy(dtype=float, na_value=np.nan))
    return (column.map(str, na_action="ignore") if column.dtype == object else column).astype("category")


def describe_column(adata: AnnData, name: str, column: pd.Series, rows: np.ndarray) -> dict[str, Any]:
    if column.dtype != "category":
        return {"name": str(name), "values": pack(column.to_numpy()[rows])}
    count, stored = len(column.cat.categories), adata.uns.get(f"{name}_colors", [])
    colours = dict(zip(column.cat.categories, stored if len(stored) >= count else _palette(count)))
    # The labels of cells that are not in the page stay out of it.
    labels = column.iloc[rows].cat.remove_unused_categories().cat
    return {
        "name": str(name),
        "values": pack(labels.codes.to_numpy(), "int16"),
        "groups": [str(group) for group in labels.categories],
        "colours": [to_hex(colours[group]) for group in labels.categories],
    }


def _palette(count: int) -> Any:
    if count <= 20:
        return colormaps["tab10" if count <= 10 else "tab20"](np.arange(count))
    steps = np.arange(count)
    return hsv_to_rgb(np.c_[steps * GOLDEN_RATIO % 1, 0.9 - 0.35 * (steps % 2), 0.95 - 0.2 * (steps % 3)])


def read_flags(adata: AnnData) -> dict[str, pd.Series]:
    """The cells of each kind of finding."""
    kinds = adata.uns[FINDINGS].query("kind != 'not_checked'")["kind"] if FINDINGS in adata.uns else ()
    return {kind: pd.Series(flagged_cells(adata, kind)) for kind in kinds}


def describe_findings(
    adata: AnnData, flags: Mapping[str, pd.Series], rows: np.ndarray, *, wanted: bool
) -> dict[str, Any]:
    if not wanted or FINDINGS not in adata.uns:
        return {"findings": None}
    table, evidence = adata.uns[FINDINGS].reset_index(drop=True), adata.uns.get(EVIDENCE, {})
    listed = [
        {
            "name": row.kind.replace("_", " "),
            "severity": row.severity,
            "count": int(flags[row.kind].sum()),
            "evidence": row.evidence,
            "fix": one_statement_per_line(row.fix),
            "map": evidence.get(str(row.Index), {}).get("map", ""),
            "column": evidence.get(str(row.Index), {}).get("color", ""),
            "values": pack(flags[row.kind].to_numpy()[rows], "uint8"),
        }
        for row in table.itertuples()
        if row.kind in flags
    ]
    return {"findings": listed, "scope": scope_of_findings(adata)}
