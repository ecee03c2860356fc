"""Writing a map with its geometry, and reading it back only while it is still valid."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData

from ..geometry.decoder import CellGeometry, Decoder
from ..geometry.metric import anisotropy, logdet
from ..geometry.summary import Summary
from ..ops.arrays.matrix import Matrix, spread_rows, to_numpy
from ..ops.runtime.report import warn
from .fingerprint import Fingerprint
from .format_1 import upgrade_map
from .keys import GEOMETRY_COLUMNS, STORE, find_slot, key_of, read_coordinates
from .options import plain
from .representation import Representation
from .source import Source
from .writer import claim, drop_columns, put

FORMAT_VERSION = 2
CHECKED_CELLS = 256  # the stored geometry is recomputed for this many cells whenever it is read
# The error allowed in its logs: a constant, and a factor on the squared anisotropy.
GEOMETRY_TOLERANCE = 2e-3
ANISOTROPY_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Geometry:
    """A decoder with all that is stored beside it."""

    decoder: Decoder
    cells: CellGeometry
    summary: Summary
    history: Mapping[str, np.ndarray]


def claim_geometry(adata: AnnData, slot: str, advice: str) -> None:
    for column in GEOMETRY_COLUMNS:
        claim(adata, "obs", f"{key_of(slot)}_{column}", "geometry", advice)


def map_record(
    adata: AnnData, slot: str, z: np.ndarray, data: Representation, geometry: Geometry | None, made: Mapping[str, Any]
) -> dict[str, Any]:
    """All that is stored about a map. `made` is its `method` and `params`, and its `encoder` if it has one."""
    record = {
        **made,
        "format_version": FORMAT_VERSION,
        "slot": slot,
        "n_components": z.shape[1],
        "params": plain(made["params"]),
        "input": data.source.to_record(),
        "fingerprint": Fingerprint.of(adata, data.source, data.matrix, z).to_record(),
    }
    if geometry is None:
        return record
    summary = geometry.summary._asdict()
    return record | {"decoder": geometry.decoder.to_arrays(), "history": dict(geometry.history), "summary": summary}


def write_record(adata: AnnData, record: Mapping[str, Any], geometry: Geometry | None) -> None:
    key = key_of(record["slot"])
    for column in GEOMETRY_COLUMNS if geometry is not None else ():
        put(adata, "obs", f"{key}_{column}", getattr(geometry.cells, column), "geometry", of_map=key)  # type: ignore[union-attr]
    # A new dict: subsets and shallow copies may share the old one.
    adata.uns[STORE] = {**adata.uns.get(STORE, {}), key: record}


def replace_map(adata: AnnData, slot: str, z: np.ndarray, by: str) -> None:
    """Write a map's coordinates, and drop all that scgeom wrote about the one before."""
    key = key_of(slot)
    drop_columns(adata, of_map=key)
    put(adata, "obsm", slot, z, by, of_map=key)
    if key in adata.uns.get(STORE, {}):
        adata.uns[STORE] = {name: record for name, record in adata.uns[STORE].items() if name != key}


def read_record(adata: AnnData, slot: str) -> Mapping[str, Any] | None:
    """What scgeom stored about a map, if anything, in the current format."""
    key, store = key_of(slot), adata.uns.get(STORE, {})
    with reading(key):
        record = store.get(key)
        if record is None:
            return None
        version = int(record["format_version"])
    if not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f'uns["{STORE}"]["{key}"] has format_version {version}, but this scgeom reads up to version '
            f"{FORMAT_VERSION}. Upgrade scgeom."
        )
    with reading(key):
        # A renamed entry keeps its record; of two entries with one key, only the owner has it.
        if record["slot"] != slot and record["slot"] in adata.obsm:
            return None
        return upgrade_map(adata, slot, record) if version == 1 and adata.n_obs else record


def read_fingerprint(record: Mapping[str, Any]) -> Fingerprint:
    key = key_of(record["slot"])
    with reading(key, "input"):
        source = Source.from_record({**record["input"], "use_rep": record["input"]["use_rep"]})
    with reading(key, "fingerprint"):
        return Fingerprint.from_record(source, record["fingerprint"])


def input_changed(adata: AnnData, fingerprint: Fingerprint, z: np.ndarray) -> bool:
    """Whether the input's values have changed. A deleted input, a backed X, or a subset of genes does not count."""
    if adata.isbacked and fingerprint.source.whole == Source():
        return False
    x = fingerprint.read_input(adata)
    return x is not None and not fingerprint.matches(x, z)


def changed_input_message(source: Source, slot: str) -> str:
    return (
        f'{source} has changed since the map "{key_of(slot)}" was made or measured, so it describes the earlier '
        f'data. Make the map again, or measure it against the present data with scgeom.tl.geometry(adata, "{slot}").'
    )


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
    fingerprint: Fingerprint
    columns: Mapping[str, np.ndarray]

    @property
    def key(self) -> str:
        return key_of(self.slot)

    @property
    def source(self) -> Source:
        return self.fingerprint.source

    def input_changed(self, adata: AnnData) -> bool:
        return input_changed(adata, self.fingerprint, self.coordinates)

    def unchanged_input(self, adata: AnnData) -> Matrix | None:
        """The data that the decoder was fitted to, if `adata` still has it."""
        x = self.fingerprint.read_input(adata)
        return x if x is not None and self.fingerprint.matches(x, self.coordinates) else None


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
    z = read_coordinates(adata, slot)
    with reading(key, "decoder"):
        decoder = Decoder.from_arrays(record["decoder"])
        probe = decoder.chart.centres[:1]
        if not (decoder.metric(probe).isfinite().all() and decoder(probe).isfinite().all()):
            raise ValueError("it holds NaN")
    with reading(key, "summary"):
        summary = Summary(*(float(record["summary"][field]) for field in Summary._fields))
    columns = {column: adata.obs[f"{key}_{column}"].to_numpy(dtype=np.float32) for column in GEOMETRY_COLUMNS}
    stored = StoredMap(slot, z, record, decoder, summary, read_fingerprint(record), columns)
    if not (stored.fingerprint.has_results(z) and _columns_match(stored)):
        raise ValueError(
            f'The geometry of "{basis}" is stale: obsm["{slot}"] has changed since it was fitted. {refresh}'
        )
    if check_input and stored.input_changed(adata):
        warn(changed_input_message(stored.source, slot))
    return stored


def _columns_match(stored: StoredMap) -> bool:
    """Whether the decoder gives the columns in `obs` at a sample of the cells."""
    if stored.coordinates.shape[1] != stored.decoder.n_components or np.isnan(stored.columns["logdet"]).any():
        return False
    rows = spread_rows(len(stored.coordinates), CHECKED_CELLS)
    metric = stored.decoder.metric(stored.coordinates[rows])
    ratio = stored.columns["anisotropy"][rows]
    gaps = np.abs(to_numpy(logdet(metric)) - stored.columns["logdet"][rows])
    gaps += np.abs(np.log(to_numpy(anisotropy(metric)) / ratio))
    # Rounding differs between machines, and grows with the metric's condition number.
    return bool((gaps <= GEOMETRY_TOLERANCE + ANISOTROPY_TOLERANCE * ratio**2).all())


def require_2d(stored: StoredMap, what: str) -> None:
    if stored.decoder.n_components != 2:
        raise ValueError(
            f'{what} need a 2-D map, but "{stored.key}" is {stored.decoder.n_components}-D. '
            "Make one with n_components=2, or use scgeom.pl.det_heatmap."
        )
