"""Writing a map with its geometry, and reading it back only while it is still true."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData

from ..geometry.decoder import CellGeometry, Decoder
from ..geometry.metric import anisotropy, logdet
from ..geometry.summary import Summary
from ..ops.matrix import Matrix, spread_rows, take_rows, to_numpy
from ..ops.report import warn
from .keys import STORE, find_slot, key_of, read_coordinates
from .options import plain
from .representation import Source

FORMAT_VERSION = 1
GEOMETRY_COLUMNS = ("logdet", "anisotropy", "residual")
DERIVED_COLUMNS = ("curvature", "geodesic", "novelty", "recall")
CHECKED_CELLS = 256


@dataclass(frozen=True)
class Geometry:
    """A decoder with all that is stored beside it."""

    decoder: Decoder
    cells: CellGeometry
    history: Mapping[str, np.ndarray]


def write_map(
    adata: AnnData,
    slot: str,
    coordinates: np.ndarray,
    *,
    method: str,
    params: Mapping[str, Any],
    source: Source,
    geometry: Geometry | None,
    model: Mapping[str, Any] | None = None,
    in_obsm: bool = True,
) -> None:
    """Replace all slots of a map. Nothing is written before everything is computed."""
    key = key_of(slot)
    record: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "method": method,
        "slot": slot,
        "n_components": coordinates.shape[1],
        "params": plain(params),
        "input": source.to_record(),
        **(model or {}),
    }
    if geometry is None:
        record["stamps"] = np.unique(stamps(coordinates))
    else:
        if not all(np.isfinite(values).all() for values in geometry.cells):
            raise ValueError("The decoder diverged. Lower the learning rate, or use the defaults.")
        record |= {
            "decoder": geometry.decoder.to_arrays(),
            "history": dict(geometry.history),
            "summary": Summary.of(coordinates, geometry.cells)._asdict(),
        }
    clear_map(adata, slot)
    if in_obsm:
        adata.obsm[slot] = coordinates
    if geometry is not None:
        for column in GEOMETRY_COLUMNS:
            adata.obs[f"{key}_{column}"] = getattr(geometry.cells, column)
    # A new dict: subsets and shallow copies may share the old one.
    adata.uns[STORE] = {**adata.uns.get(STORE, {}), key: record}


def clear_map(adata: AnnData, slot: str) -> None:
    """Drop all that describes the map in `slot`."""
    key = key_of(slot)
    for column in (f"{key}_{name}" for name in (*GEOMETRY_COLUMNS, *DERIVED_COLUMNS)):
        if column in adata.obs and adata.obs[column].dtype.kind == "f":
            del adata.obs[column]
    if key in adata.uns.get(STORE, {}):
        adata.uns[STORE] = {name: record for name, record in adata.uns[STORE].items() if name != key}


def stamps(coordinates: np.ndarray) -> np.ndarray:
    """Without a decoder, the bits of each cell's first coordinate show later whether a map is still the one written."""
    return np.ascontiguousarray(coordinates[:, 0], dtype=np.float32).view(np.uint32)


def read_record(adata: AnnData, slot: str) -> Mapping[str, Any] | None:
    """What scgeom stored about a map, if anything."""
    key, store = key_of(slot), adata.uns.get(STORE, {})
    with reading(key):
        record = store.get(key)
        if record is None:
            return None
        version = int(record["format_version"])
        owner = record["slot"] if version == FORMAT_VERSION else slot
    if version != FORMAT_VERSION:
        raise ValueError(
            f'uns["{STORE}"]["{key}"] has format_version {version}, but this scgeom reads version {FORMAT_VERSION}. '
            "Upgrade scgeom."
        )
    # A renamed entry keeps its record; of two entries with one key, only the owner has it.
    return record if owner == slot or owner not in adata.obsm else None


class DamagedRecordError(ValueError):
    pass


@contextmanager
def reading(key: str, field: str = "") -> Iterator[None]:
    """Turn whatever a damaged record raises into an error that names the field."""
    try:
        yield
    except (KeyError, ValueError, TypeError, IndexError, RuntimeError, AttributeError, ZeroDivisionError) as error:
        where = f'uns["{STORE}"]["{key}"]' + (f'["{field}"]' if field else "")
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else str(error)
        raise DamagedRecordError(
            f'{where} is damaged: {cause}. Delete uns["{STORE}"]["{key}"] and make it again.'
        ) from error


@dataclass(frozen=True)
class StoredMap:
    """A map whose stored geometry has been checked against its coordinates."""

    slot: str
    coordinates: np.ndarray
    record: Mapping[str, Any]
    decoder: Decoder
    summary: Summary
    source: Source
    columns: Mapping[str, np.ndarray]

    @property
    def key(self) -> str:
        return key_of(self.slot)

    def input_matches(self, x: Matrix) -> bool:
        """Whether `x` is still the data that the decoder was fitted to."""
        if x.shape[1] != self.decoder.frame.centres.shape[1]:
            return False
        rows = spread_rows(len(self.coordinates), CHECKED_CELLS)
        cells = to_numpy(take_rows(x, rows), np.float64)
        residual = np.linalg.norm(cells - self.decoder.inverse_transform(self.coordinates[rows]), axis=1)
        slack = 1e-3 * self.decoder.frame.scale + 1e-6 * np.linalg.norm(cells, axis=1)
        return bool((np.abs(residual - self.columns["residual"][rows]) <= 1e-3 * residual + slack).all())

    def input_at_hand(self, adata: AnnData) -> bool:
        source = self.source
        if source.use_rep != "X":
            return source.use_rep in adata.obsm and adata.obsm[source.use_rep].shape[1] >= (source.n_pcs or 0)
        present = source.layer in adata.layers if source.layer else adata.X is not None and not adata.isbacked
        return present and adata.n_vars >= self.decoder.frame.centres.shape[1]

    def input_changed(self, adata: AnnData) -> bool:
        """A deleted input changes nothing, and X may be on disk or cut to a few genes for plotting."""
        return self.input_at_hand(adata) and not self.input_matches(self.source.read(adata))

    def changed_input_message(self) -> str:
        return (
            f'{self.source} has changed since the geometry of "{self.key}" was fitted, so that geometry describes '
            f'the earlier data. Make the map again, or refit with scgeom.tl.geometry(adata, "{self.slot}").'
        )

    def read_input(self, adata: AnnData) -> Matrix:
        x = self.source.read(adata)
        if not self.input_matches(x):
            raise ValueError(self.changed_input_message())
        return x


def read_map(adata: AnnData, basis: str, *, check_input: bool = True) -> StoredMap:
    """The map `basis` with its geometry, or an error that names the call that provides it."""
    slot = find_slot(adata, basis)
    key, record = key_of(slot), read_record(adata, slot)
    refresh = f'Run scgeom.tl.geometry(adata, "{basis}").'
    if record is None or not {"decoder", "summary", "history"} & set(record):
        lost = f"{key}_logdet" in adata.obs
        cause = f'obs["{key}_logdet"] has lost its model, as after anndata.concat' if lost else "none was fitted"
        raise KeyError(f'The map "{basis}" has no geometry: {cause}. {refresh}')
    missing = [f"{key}_{column}" for column in GEOMETRY_COLUMNS if f"{key}_{column}" not in adata.obs]
    if missing:
        raise KeyError(f'The geometry of "{basis}" is incomplete: obs lacks {missing}. {refresh}')
    with reading(key, "decoder"):
        decoder = Decoder.from_arrays(record["decoder"])
        probe = decoder.chart.centres[:1]
        if not (decoder.metric(probe).isfinite().all() and decoder(probe).isfinite().all()):
            raise ValueError("it holds NaN")
    with reading(key, "summary"):
        summary = Summary(*(float(record["summary"][field]) for field in Summary._fields))
    with reading(key, "input"):
        source = Source.from_record({**record["input"], "use_rep": record["input"]["use_rep"]})
    columns = {column: adata.obs[f"{key}_{column}"].to_numpy(dtype=np.float32) for column in GEOMETRY_COLUMNS}
    stored = StoredMap(slot, read_coordinates(adata, slot), record, decoder, summary, source, columns)
    if not _coordinates_match(stored):
        raise ValueError(f'The geometry of "{basis}" is stale: obsm["{slot}"] has changed since its fit. {refresh}')
    if check_input and stored.input_changed(adata):
        warn(stored.changed_input_message())
    return stored


def _coordinates_match(stored: StoredMap) -> bool:
    if stored.coordinates.shape[1] != stored.decoder.n_components or np.isnan(stored.columns["logdet"]).any():
        return False
    rows = spread_rows(len(stored.coordinates), CHECKED_CELLS)
    metric = stored.decoder.metric(stored.coordinates[rows])
    ratio = stored.columns["anisotropy"][rows]
    gaps = np.abs(to_numpy(logdet(metric)) - stored.columns["logdet"][rows])
    gaps += np.abs(np.log(to_numpy(anisotropy(metric)) / ratio))
    # Rounding differs between machines, and grows with the metric's condition number.
    return bool((gaps <= 2e-3 + 1e-5 * ratio**2).all())


def require_2d(stored: StoredMap, what: str) -> None:
    if stored.decoder.n_components != 2:
        raise ValueError(
            f'{what} need a 2-D map, but "{stored.key}" is {stored.decoder.n_components}-D. '
            "Make one with n_components=2, or use scgeom.pl.det_heatmap."
        )
