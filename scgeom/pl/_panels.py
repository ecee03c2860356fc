"""Which cells and colours each panel of a map plot shows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.genes import gene_names, symbol_hint
from .._adata.options import obs_column, unknown
from .._adata.source import columns, expression
from ..ops.arrays.matrix import to_numpy
from ._lookup import as_list, holds_numbers, reads_raw


class Panel(NamedTuple):
    color: str | None
    color_index: int
    shown: np.ndarray
    listed: np.ndarray
    """The cells of all panels that share its legend."""
    title: str
    has_legend: bool


def plan_panels(adata: AnnData, options: dict[str, Any], values: np.ndarray | None) -> tuple[AnnData, list[Panel]]:
    """A light AnnData with just the colours, and the panels to draw. Takes the keywords it uses out of `options`."""
    color = options.pop("color", None)
    colors: list[Any] = [color] if color is None or isinstance(color, str) else list(color)
    lookup = {name: options.pop(name, None) for name in ("layer", "use_raw", "gene_symbols")}
    table = pd.DataFrame(
        {name: _colour_values(adata, name, **lookup) for name in colors if name is not None},
        index=pd.RangeIndex(adata.n_obs),
    )
    shown = _mask(adata, options.pop("mask_obs", None)) & _in_groups(table, options.pop("groups", None))
    if values is not None:
        table, colors = pd.DataFrame({"": values}), [""]
    table.index = adata.obs_names if adata.obs_names.is_unique else table.index.astype(str)
    palettes = {f"{name}_colors": adata.uns[f"{name}_colors"] for name in colors if f"{name}_colors" in adata.uns}
    cells = AnnData(obs=table, uns=palettes)
    if options.get("edges"):
        graph = adata.uns.get(options.pop("neighbors_key", None) or "neighbors", {})
        cells.obsp["connectivities"] = adata.obsp[graph.get("connectivities_key", "connectivities")]
        cells.uns["neighbors"] = {"connectivities_key": "connectivities", "distances_key": "distances"}

    split_by = options.pop("split_by", None)
    splits = {"": shown}
    if split_by is not None:
        groups = pd.Categorical(obs_column(adata, split_by)).remove_unused_categories()
        splits = {str(name): shown & (groups.codes == code) for code, name in enumerate(groups.categories)}
    return cells, [
        Panel(name, index, mask, shown, _title(name, split, len(colors)), position == len(splits) - 1)
        for index, name in enumerate(colors)
        for position, (split, mask) in enumerate(splits.items())
    ]


def _title(color: str | None, group: str, n_colors: int) -> str:
    return f"{color} in {group}" if group and n_colors > 1 else group or color or ""


def _colour_values(adata: AnnData, name: str, layer: str | None, use_raw: bool | None, gene_symbols: str | None) -> Any:
    if layer is not None and layer not in adata.layers:
        raise KeyError(unknown("layer", layer, adata.layers))
    if name in adata.obs:
        column = adata.obs[name]
        if holds_numbers(column):
            return column.to_numpy(dtype=float, na_value=np.nan)
        return pd.Categorical(column.astype(str) if column.dtype == bool else column)
    use_raw = reads_raw(adata, layer, use_raw, gene_symbols, name)
    genes = adata.raw.var if use_raw else adata.var
    names = gene_names(genes, gene_symbols)
    if name not in names:
        raise KeyError(
            unknown("obs column or gene (color)", name, [*adata.obs.columns, *names]) + symbol_hint(genes, name)
        )
    if len(position := np.flatnonzero(names == name)) > 1:
        raise ValueError(f"{len(position)} genes are called {name!r}. Run adata.var_names_make_unique().")
    x = adata.raw.X if use_raw else expression(adata, layer)
    return to_numpy(columns(x, position, 1), float)[:, 0]


def _mask(adata: AnnData, mask_obs: Any) -> np.ndarray:
    if mask_obs is None:
        return np.ones(adata.n_obs, dtype=bool)
    mask = np.asarray(obs_column(adata, mask_obs) if isinstance(mask_obs, str) else mask_obs)
    if mask.dtype != bool or mask.shape != (adata.n_obs,):
        raise ValueError(f"mask_obs must be {adata.n_obs} booleans, or name an obs column of them.")
    return mask


def _in_groups(table: pd.DataFrame, groups: str | Sequence[str] | None) -> np.ndarray:
    if groups is None:
        return np.ones(len(table), dtype=bool)
    wanted = as_list(groups)
    labels = table.select_dtypes("category")
    if not len(labels.columns):
        raise ValueError("groups= needs color= to name the obs column that holds those groups.")
    known = [category for name in labels for category in labels[name].cat.categories]
    for group in wanted:
        if group not in known:
            raise KeyError(unknown("group", group, known))
    return labels.isin(wanted).any(axis=1).to_numpy()
