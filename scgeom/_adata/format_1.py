"""Migrations from format 1, which had no fingerprints and no list of the slots written."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..geometry.decoder import Decoder
from ..ops.arrays.matrix import Matrix, spread_rows, take_rows, to_numpy
from .fingerprint import Fingerprint
from .keys import GEOMETRY_COLUMNS, STORE, key_of, read_coordinates
from .source import Source

CHECKED_CELLS = 256  # the stored residuals are recomputed for this many cells
AUTHORS = {"curvature": "curvature", "geodesic": "geodesic", "novelty": "ingest", "recall": "quality"}
# How far a recomputed residual may be from the stored one: relative to itself plus the data's scale, and to the cell.
RESIDUAL_TOLERANCE = 1e-3
CELL_TOLERANCE = 1e-6


def unlisted_slots(adata: AnnData) -> Iterator[tuple[str, str, str, str]]:
    """Infer which slots scgeom wrote, if the list of them is missing. Yields the part, name, step and map of each.

    The list is also missing after `anndata.concat`.
    """
    store = adata.uns.get(STORE)
    keys = set(store) if isinstance(store, Mapping) else set()
    for name in adata.obs.select_dtypes(np.float32):
        key, _, column = str(name).rpartition("_")
        if column in AUTHORS and (key in keys or all(f"{key}_{other}" in adata.obs for other in GEOMETRY_COLUMNS)):
            yield "obs", name, AUTHORS[column], key
    findings = adata.uns.get("scgeom_artefacts")
    for kind in set(findings["kind"]) if isinstance(findings, pd.DataFrame) else ():
        if f"artefact_{kind}" in adata.obs:
            yield "obs", f"artefact_{kind}", "artefacts", ""
    for name in set(adata.uns.get("scgeom_standardize", ())) & set(adata.obsm):
        if adata.uns["scgeom_standardize"][name]["input"]["use_rep"] != name:
            yield "obsm", name, "standardize", ""


def upgrade_map(adata: AnnData, slot: str, record: Mapping[str, Any]) -> dict[str, Any]:
    """The record in format 2. Its fingerprint is that of the present data, if the old record is consistent with it."""
    source, z = Source.from_record(record["input"]), read_coordinates(adata, slot, allow_nan=True)
    decoder = Decoder.from_arrays(record["decoder"]) if "decoder" in record else None
    fingerprint = Fingerprint(source, np.zeros(len(z), np.uint32), z, None)
    x = fingerprint.read_input(adata)
    if x is not None and decoder is not None and source.use_rep == "X" and x.shape[1] < decoder.n_features:
        # The genes were not recorded. Names that no AnnData has mark them as gone.
        fingerprint = replace(fingerprint, features=pd.Index([""] * decoder.n_features))
    elif x is not None and (decoder is None or _residuals_match(adata, key_of(slot), decoder, x, z)):
        fingerprint = Fingerprint.of(adata, source, x, z)
    first_bits = np.ascontiguousarray(z[:, 0]).view(np.uint32)
    if "stamps" in record and not np.isin(first_bits, record["stamps"]).all():
        fingerprint = replace(fingerprint, results=np.zeros_like(z))
    upgraded = {name: value for name, value in record.items() if name != "stamps"}
    if "summary" in record:
        upgraded["summary"] = {**record["summary"], "variance_explained_within": np.nan}
    if "encoder" in record:
        frame, chart = record["decoder"]["frame"], record["decoder"]["chart"]
        upgraded["encoder"] = {"network": record["encoder"], "frame": frame, "scale": chart["scale"]}
    return upgraded | {"format_version": 2, "fingerprint": fingerprint.to_record()}


def _residuals_match(adata: AnnData, key: str, decoder: Decoder, x: Matrix, z: np.ndarray) -> bool:
    if (x.shape[1], z.shape[1]) != (decoder.n_features, decoder.n_components) or f"{key}_residual" not in adata.obs:
        return False
    rows = spread_rows(len(z), CHECKED_CELLS)
    cells = to_numpy(take_rows(x, rows), np.float64)
    residual = np.linalg.norm(cells - decoder.inverse_transform(np.nan_to_num(z[rows])), axis=1)
    tolerance = RESIDUAL_TOLERANCE * (residual + decoder.frame.scale) + CELL_TOLERANCE * np.linalg.norm(cells, axis=1)
    return bool((np.abs(residual - adata.obs[f"{key}_residual"].to_numpy()[rows]) <= tolerance).all())
