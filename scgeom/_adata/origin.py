"""What an existing map was made from, as long as it is still the map that was recorded."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from ..ops.matrix import spread_rows
from ..ops.report import logger
from .keys import STORE, key_of, read_coordinates
from .maps import (
    CHECKED_CELLS,
    FORMAT_VERSION,
    DamagedRecordError,
    Geometry,
    StoredMap,
    read_map,
    read_record,
    stamps,
    write_map,
)
from .representation import Representation, Source, choose, source_in


def current_record(adata: AnnData, slot: str, *, strict: bool = False) -> Mapping[str, Any] | None:
    """A map's record, unless another tool has since overwritten the map. If `strict`, damage is an error."""
    entry = adata.uns.get(STORE, {}).get(key_of(slot))
    if isinstance(entry, Mapping) and entry.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        read_record(adata, slot)  # a newer format is refused, not overwritten
    try:
        record = read_record(adata, slot)
        if record is None or "decoder" in record:
            return record and read_map(adata, slot, check_input=False).record
        z = read_coordinates(adata, slot)
        return record if np.isin(stamps(z[spread_rows(len(z), CHECKED_CELLS)]), record["stamps"]).all() else None
    except (KeyError, ValueError) as error:
        if strict and isinstance(error, DamagedRecordError):
            raise
        return None


def current_geometry(adata: AnnData, slot: str) -> StoredMap | None:
    """A map's geometry, if it has one that still describes both the map and its input."""
    if "decoder" not in (current_record(adata, slot) or {}):
        return None
    stored = read_map(adata, slot, check_input=False)
    return None if stored.input_changed(adata) else stored


def recorded_source(adata: AnnData, slot: str) -> Source | None:
    """What a map was made from, or last measured against, if scgeom or `sc.tl.tsne` recorded it."""
    record = current_record(adata, slot)
    if record is not None:
        return Source.from_record(record["input"])
    return source_in(adata, "tsne") if slot == "X_tsne" else None


def shared_source(adata: AnnData, slots: list[str]) -> Source | None:
    """The one input to measure several maps against: the first that is recorded."""
    sources = list(dict.fromkeys(filter(None, (recorded_source(adata, slot) for slot in slots))))
    if len(sources) > 1:
        logger.warning(f"The maps were made from different data; measuring against {sources[0]}. Choose with use_rep=.")
    return sources[0] if sources else None


def read_origin(adata: AnnData, slot: str, use_rep: str | None) -> tuple[Representation, Mapping[str, Any]]:
    """The data that a map was made from, checked where a decoder allows it, and the map's record if it has one."""
    record = current_record(adata, slot, strict=True)
    if record is not None and "decoder" in record:
        stored = read_map(adata, slot, check_input=False)
        if use_rep not in (None, stored.source.use_rep) and use_rep in adata.obsm:
            raise ValueError(
                f'The map was made from {stored.source}, not "{use_rep}". Make it again with that use_rep.'
            )
        return Representation(stored.read_input(adata), stored.source), record
    recorded = recorded_source(adata, slot)
    own = use_rep if recorded is None and use_rep in adata.obsm else None
    data = choose(adata, use_rep=own, layer=None, n_pcs=None, recorded=recorded)
    return read_pca(adata) if data.pca is not None else data, record or {}


def read_pca(adata: AnnData) -> Representation:
    if "X_pca" not in adata.obsm:
        raise KeyError('The reference has no obsm["X_pca"]. Pass use_rep=, or run scgeom.pp.recipe_pbmc on it.')
    return choose(adata, use_rep="X_pca", layer=None, n_pcs=None)


def write_geometry(adata: AnnData, slot: str, coordinates: np.ndarray, source: Source, geometry: Geometry) -> None:
    """Give an existing map a new decoder. What made the map stays on record if the map is still that one."""
    record = current_record(adata, slot)
    method, params = "geometry", {}
    if record is not None and "encoder" not in record and Source.from_record(record["input"]) == source:
        method, params = record["method"], record["params"]
    write_map(adata, slot, coordinates, method=method, params=params, source=source, geometry=geometry, in_obsm=False)
