"""The one writer of `obs`, `var` and `obsm`. It keeps a list of what it wrote, and never loses anything else.

A slot counts as scgeom's while its values match the recorded hashes: after subsetting or saving, but not editing.
"""

from collections.abc import Mapping
from itertools import chain, count
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from ..ops.arrays.hashing import all_among, mix, row_hashes
from ..ops.runtime.report import logger
from .format_1 import unlisted_slots
from .keys import GEOMETRY_COLUMNS

WRITTEN = "scgeom_written"
Part = Literal["obs", "var", "obsm"]


def author(adata: AnnData, part: Part, name: str) -> str | None:
    """The step of scgeom that wrote a slot, such as "quality"; None if it is the user's, or does not exist."""
    if name not in getattr(adata, part):
        return None
    entry = _entries(adata).get(part, {}).get(name)
    if isinstance(entry, Mapping) and all_among(_hashes(getattr(adata, part)[name]), entry.get("hashes", ())):
        return str(entry["by"])
    return "geometry" if part == "obs" and _is_geometry_column(adata, name) else None


def is_free(adata: AnnData, part: Part, name: str, by: str) -> bool:
    """Whether the step `by` can write a slot without replacing anything but its own earlier result."""
    return name not in getattr(adata, part) or author(adata, part, name) == by


def claim(adata: AnnData, part: Part, name: str, by: str, advice: str = "Pass another key_added.") -> None:
    if not is_free(adata, part, name, by):
        raise ValueError(f'{part}["{name}"] holds something else, which would be lost. {advice}')


def free_column(adata: AnnData, by: str, *names: str) -> str:
    """The first of the `obs` columns `names` that is free, or else the last one with a number."""
    numbered = (f"{names[-1]}_{number}" for number in count(1))
    return next(name for name in chain(names, numbered) if is_free(adata, "obs", name, by))


def put_column(adata: AnnData, name: str, values: Any, by: str, *, of_map: str = "") -> None:
    """Write an `obs` column, under another name if the user has one called `name`."""
    if (free := free_column(adata, by, name)) != name:
        logger.warning(f'obs["{name}"] holds something else and is kept: writing obs["{free}"].')
    put(adata, "obs", free, values, by, of_map=of_map)


def put(adata: AnnData, part: Part, name: str, values: Any, by: str, *, of_map: str = "") -> None:
    """Write a slot whose name is fixed. If it holds something of the user's, that moves to "{name}_old"."""
    slots, entries = getattr(adata, part), _entries(adata)
    if name in slots and author(adata, part, name) is None:
        _back_up(slots, part, name, values)
    slots[name] = values
    entry = {"by": by, "map": of_map, "hashes": _hashes(slots[name])}
    # New dicts: subsets and shallow copies may share the old ones.
    adata.uns[WRITTEN] = {**entries, part: {**entries.get(part, {}), name: entry}}


def own_columns(adata: AnnData, *by: str, of_map: str | None = None) -> list[str]:
    """The `obs` columns that any of the steps `by` wrote, or any step at all; only those `of_map`, if it is given."""
    entries = _entries(adata).get("obs", {})
    names = {name for name, entry in entries.items() if of_map in (None, entry.get("map"))}
    names |= set() if of_map is None else {f"{of_map}_{column}" for column in GEOMETRY_COLUMNS}
    authors = {name: author(adata, "obs", name) for name in sorted(names)}
    return [name for name, step in authors.items() if step is not None and (not by or step in by)]


def drop_columns(adata: AnnData, *by: str, of_map: str | None = None) -> None:
    """Drop the columns of :func:`own_columns`."""
    if names := own_columns(adata, *by, of_map=of_map):
        entries = _entries(adata)
        for name in names:
            del adata.obs[name]
        kept = {name: entry for name, entry in entries.get("obs", {}).items() if name not in names}
        adata.uns[WRITTEN] = {**entries, "obs": kept}


def _entries(adata: AnnData) -> Mapping[str, Any]:
    if isinstance(listed := adata.uns.get(WRITTEN), Mapping):
        return listed
    entries: dict[str, Any] = {}
    for part, name, by, key in unlisted_slots(adata):
        entries.setdefault(part, {})[name] = {"by": by, "map": key, "hashes": _hashes(getattr(adata, part)[name])}
    return entries


def _is_geometry_column(adata: AnnData, name: str) -> bool:
    """`anndata.concat` keeps a map's three columns and drops the list. No one else writes all three."""
    key, _, column = name.rpartition("_")
    three = [adata.obs.get(f"{key}_{other}") for other in GEOMETRY_COLUMNS]
    return column in GEOMETRY_COLUMNS and all(values is not None and values.dtype == np.float32 for values in three)


def _hashes(values: Any) -> np.ndarray:
    """A hash of each row. Labels repeat, so each is hashed with its cell's name, which reveals any edit."""
    if isinstance(values, pd.Series) and values.dtype.kind != "f":
        names = pd.util.hash_array(values.index.astype(str).to_numpy(object), categorize=False)
        codes, labels = pd.factorize(values, use_na_sentinel=False)
        return (mix(names) + pd.util.hash_array(labels.astype(str).to_numpy(object))[codes]).astype(np.uint32)
    if isinstance(values, pd.Series | pd.DataFrame):
        values = pd.DataFrame(values).select_dtypes("number").to_numpy(dtype=np.float32, na_value=np.nan)
    if len(values.shape) != 2 or values.dtype.kind not in "biuf":
        return np.zeros(len(values), np.uint32)
    return row_hashes(values).astype(np.uint32)


def _back_up(slots: Any, part: Part, name: str, new: Any) -> None:
    """Keep the user's values as "{name}_old", unless they equal the new ones or have such a backup already."""
    old = slots[name]
    hashes = _hashes(old)
    if np.array_equal(hashes, _hashes(new if part == "obsm" else pd.Series(new, index=old.index))):
        return
    for backup in chain([f"{name}_old"], (f"{name}_old_{number}" for number in count(1))):
        if backup not in slots:
            logger.warning(f'The earlier {part}["{name}"] is kept as {part}["{backup}"].')
            slots[backup] = old
            return
        if np.array_equal(_hashes(slots[backup]), hashes):
            return
