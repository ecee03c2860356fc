"""Finding the cell that a name, a position, a group or a mask refers to."""

from numbers import Integral
from typing import Any

import numpy as np
from anndata import AnnData
from pandas.api.types import is_list_like

from ..ops.validation.checks import check_count
from .options import obs_column, unknown

MEDOID_SAMPLE = 500  # a group's central cell is found among at most this many, since all their pairs are measured
SUGGESTED_LABELS = 100  # of each obs column, among which a misspelt name is looked up


def find_cell(adata: AnnData, z: np.ndarray, which: Any, groupby: str | None) -> int:
    """The position of a cell, or of the most central cell of a group or a mask."""
    if np.ndim(which):
        members = np.asarray(which)
        if members.dtype != bool or members.shape != (adata.n_obs,) or not members.any():
            raise ValueError(f"A mask of cells must be {adata.n_obs} booleans, not all false.")
    elif groupby is None and isinstance(which, Integral):
        return check_count("A cell's position", which, 0, adata.n_obs - 1)
    else:
        members = _named(adata, which, groupby)
    rows = np.flatnonzero(members)
    rows = rows[:: -(-len(rows) // MEDOID_SAMPLE)]
    # The median distance ignores a smaller part of the group on another island.
    return int(rows[np.median(np.linalg.norm(z[rows, None] - z[rows], axis=2), axis=1).argmin()])


def as_stops(via: Any) -> list[Any]:
    """`via` as a list of cells or groups. A sequence of booleans is a single mask."""
    if via is None:
        return []
    if not is_list_like(via):
        return [via]
    stops = list(via)
    return [via] if stops and all(isinstance(stop, bool | np.bool_) for stop in stops) else stops


def cell_label(adata: AnnData, which: Any, cell: int) -> str:
    """What a legend calls the `cell` that was found for `which`."""
    return which if isinstance(which, str) else str(adata.obs_names[cell])


def _named(adata: AnnData, name: Any, groupby: str | None) -> np.ndarray:
    columns = [groupby] if groupby else list(adata.obs.select_dtypes(["category", "object", "string"]))
    matches = {column: mask for column in columns if (mask := obs_column(adata, column).isin([name]).to_numpy()).any()}
    cells = np.asarray(adata.obs_names == name)
    if cells.any() and not (groupby and matches):
        if cells.sum() > 1 or matches:
            raise ValueError(f"{name!r} names more than one cell or group. Pass a cell's position, or groupby=.")
        return cells
    if not matches:
        known = [label for column in columns for label in adata.obs[column].dropna().unique()[:SUGGESTED_LABELS]]
        raise KeyError(unknown("cell or group", name, known))
    first, *others = matches.values()
    if any((mask != first).any() for mask in others):
        raise ValueError(f"{name!r} is a group in each of {list(matches)}. Choose with groupby=.")
    return first
