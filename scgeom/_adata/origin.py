"""What an existing map was made from."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from ..ops.arrays.matrix import by_rows
from ..ops.runtime.report import logger
from .fingerprint import Fingerprint
from .graphs import graph_fault, graph_source
from .keys import STORE, key_of, read_coordinates
from .maps import (
    DamagedRecordError,
    Geometry,
    StoredMap,
    changed_input_message,
    input_changed,
    map_record,
    read_fingerprint,
    read_map,
    read_record,
    write_record,
)
from .representation import Representation, choose
from .source import Source, scanpy_source
from .writer import drop_columns

MADE_ELSEWHERE: Mapping[str, Any] = {"method": "geometry", "params": {}}  # the record of another tool's map
MAX_AFFINE_RESIDUAL = 0.01  # the share of a map's variance that a flip, rotation or rescaling may leave unexplained


def current_record(adata: AnnData, slot: str, *, strict: bool = False) -> Mapping[str, Any] | None:
    """A map's record, unless the map has changed since. If `strict`, damage is an error."""
    try:
        record = read_record(adata, slot)
        if record is None or not read_fingerprint(record).has_results(read_coordinates(adata, slot)):
            return None
    except DamagedRecordError:
        if strict:
            raise
        return None
    # In format 1, only the decoder shows whether the map is still the same.
    upgraded = record is not adata.uns[STORE][key_of(slot)]
    if "decoder" in record and (strict or upgraded) and _geometry(adata, slot, strict=strict) is None and upgraded:
        return None
    return record


def _geometry(adata: AnnData, slot: str, *, strict: bool = False) -> StoredMap | None:
    try:
        return read_map(adata, slot, check_input=False)
    except (KeyError, ValueError) as error:
        if strict and isinstance(error, DamagedRecordError):
            raise
        return None


def current_geometry(adata: AnnData, slot: str) -> StoredMap | None:
    """A map's geometry, if it has one that still describes both the map and its input."""
    stored = _geometry(adata, slot)
    return None if stored is None or stored.input_changed(adata) else stored


def recorded_source(adata: AnnData, slot: str) -> Source | None:
    """What a map was made from, or last measured against, as far as scgeom or scanpy recorded it."""
    try:
        record = read_record(adata, slot)
        fingerprint = record and read_fingerprint(record)
    except DamagedRecordError:
        fingerprint = None
    if fingerprint and (current_record(adata, slot) or _was_only_moved(adata, slot, fingerprint)):
        return fingerprint.source
    params = _scanpy_params(adata, slot)
    if "perplexity" in params:
        return scanpy_source(adata, params)  # sc.tl.tsne never looks at the graph
    if not fingerprint or _laid_out_a_graph(params):
        return None
    logger.warning(f'obsm["{slot}"] was overwritten. If it no longer shows {fingerprint.source}, pass use_rep=.')
    return fingerprint.source


def _scanpy_params(adata: AnnData, slot: str) -> Mapping[str, Any]:
    entry = adata.uns.get(key_of(slot) if slot in ("X_umap", "X_tsne") else slot)
    return entry.get("params", {}) if isinstance(entry, Mapping) else {}


def _laid_out_a_graph(params: Mapping[str, Any]) -> bool:
    """Whether these are the parameters of `sc.tl.umap`, which takes the neighbour graph as its input."""
    return {"a", "b"} <= set(params)


def umap_record_before(adata: AnnData, new: Source) -> Mapping[str, Any] | None:
    """A record of what scanpy's UMAP shows, if only the graph says so and is about to be replaced by one on `new`."""
    if "X_umap" not in adata.obsm or not _laid_out_a_graph(_scanpy_params(adata, "X_umap")):
        return None
    old = graph_source(adata)
    if old is None or old == new or not old.exists_in(adata) or recorded_source(adata, "X_umap") is not None:
        return None
    try:
        z, x = read_coordinates(adata, "X_umap"), by_rows(old.read(adata))
    except (ValueError, TypeError):  # a map or input that no tool could measure must not stop a new graph
        return None
    if graph_fault(adata, None, old, x).input_changed:
        return None
    return map_record(adata, "X_umap", z, Representation(x, old), None, MADE_ELSEWHERE)


def _was_only_moved(adata: AnnData, slot: str, fingerprint: Fingerprint) -> bool:
    """Whether the map is the recorded one, but flipped, rotated, shifted or rescaled."""
    x = fingerprint.read_input(adata)
    before = None if x is None else fingerprint.earlier_results(x)
    if before is None:
        return False
    before, now = (z - z.mean(0, dtype=np.float64) for z in (before, read_coordinates(adata, slot)))
    left = now - before @ np.linalg.lstsq(before, now, rcond=None)[0]
    return bool(np.square(left).sum() < MAX_AFFINE_RESIDUAL * np.square(now).sum())


def shared_source(adata: AnnData, slots: list[str]) -> Source | None:
    """The one input to measure several maps against: the first that is recorded."""
    sources = list(dict.fromkeys(filter(None, (recorded_source(adata, slot) for slot in slots))))
    if len(sources) > 1:
        logger.warning(f"The maps were made from different data; measuring against {sources[0]}. Choose with use_rep=.")
    return sources[0] if sources else None


def report_earlier_input(adata: AnnData, slot: str, data: Representation) -> None:
    """Say so if a map that is about to be measured against `data` was made from an earlier state of it."""
    if (record := current_record(adata, slot)) is not None:
        fingerprint = read_fingerprint(record)
        changed = fingerprint.source == data.source and input_changed(adata, fingerprint, read_coordinates(adata, slot))
    else:
        from_graph = slot == "X_umap" and graph_source(adata) == data.source
        changed = from_graph and graph_fault(adata, None, data.source, data.matrix).input_changed
    if changed:
        logger.warning(f'{data.source} has changed since "{key_of(slot)}" was made; using the present data.')


def read_origin(adata: AnnData, slot: str, use_rep: str | None) -> tuple[Representation, Mapping[str, Any]]:
    """The data that a map was made from, and the map's record if it has one. A changed input is an error."""
    record = current_record(adata, slot, strict=True)
    if record is None:
        recorded = recorded_source(adata, slot)
        own = use_rep if recorded is None and use_rep in adata.obsm else None
        data = choose(adata, use_rep=own, layer=None, n_pcs=None, recorded=recorded)
        report_earlier_input(adata, slot, data)
        return read_pca(adata) if data.pca is not None else data, {}
    fingerprint = read_fingerprint(record)
    source, x = fingerprint.source, fingerprint.read_input(adata)
    if use_rep not in (None, source.use_rep) and use_rep in adata.obsm:
        raise ValueError(f'The map was made from {source}, not "{use_rep}". Make it again with that use_rep.')
    if x is None:
        raise KeyError(f"The map was made from {source}, which is gone or incomplete in the reference. Make it again.")
    if not fingerprint.matches(x, read_coordinates(adata, slot)):
        raise ValueError(changed_input_message(source, slot))
    return Representation(by_rows(x), source), record


def read_pca(adata: AnnData) -> Representation:
    if "X_pca" not in adata.obsm:
        raise KeyError('The reference has no obsm["X_pca"]. Pass use_rep=, or run scgeom.pp.recipe_pbmc on it.')
    return choose(adata, use_rep="X_pca", layer=None, n_pcs=None)


def write_geometry(adata: AnnData, slot: str, z: np.ndarray, data: Representation, geometry: Geometry) -> None:
    """Give an existing map a new decoder. If the map is unchanged, what made it stays on record, with its encoder."""
    earlier = current_record(adata, slot) or MADE_ELSEWHERE
    made = {name: earlier[name] for name in ("method", "params", "encoder") if name in earlier}
    record = map_record(adata, slot, z, data, geometry, made)
    if "fingerprint" not in earlier or not read_fingerprint(earlier).matches(data.matrix, z):
        drop_columns(adata, "curvature", "geodesic", of_map=key_of(slot))  # they describe another surface
    write_record(adata, record, geometry)
