"""The maps of a page, with their distortion and indicatrices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData

from ..._adata.keys import find_slots, key_of, read_coordinates
from ..._adata.maps import StoredMap
from ..._adata.origin import current_geometry
from ...ops.runtime.report import logger
from .._det_heatmap import DOUBLING, LEAST_LIMIT, colour_limit
from .._ellipses import EllipseLayout
from .._lookup import basis_or_fallback, checked_map, map_name
from .document import pack

CORNERS = 32  # of the polygon that is drawn for an ellipse


class Map(NamedTuple):
    """`coordinates` are the stored ones less `centre`, over `radius`: they fit a square from -1 to 1."""

    slot: str
    coordinates: np.ndarray
    centre: np.ndarray
    radius: float
    geometry: StoredMap | None


def choose_maps(adata: AnnData, basis: str | Sequence[str]) -> list[Map]:
    if not isinstance(basis, str):
        return [_read(adata, slot) for slot in dict.fromkeys(find_slots(adata, basis))]
    others = [slot for slot in adata.obsm if _is_map(adata, slot)]
    basis = basis_or_fallback(adata, basis, [*others, "X_pca"])
    return [_read(adata, slot) for slot in dict.fromkeys([*find_slots(adata, basis), *others])]


def _is_map(adata: AnnData, slot: str) -> bool:
    if adata.obsm[slot].shape[1:] != (2,) or not adata.n_obs:
        return False
    try:
        z = read_coordinates(adata, slot, allow_nan=True)
    except TypeError:  # a table of text
        return False
    return bool(np.isfinite(z).all(1).any() and not np.isinf(z).any())


def _read(adata: AnnData, slot: str) -> Map:
    z = read_coordinates(adata, slot, allow_nan=True).astype(float)
    if z.shape[1] != 2:
        raise ValueError(f'The page needs a 2-D map, but obsm["{slot}"] is {z.shape[1]}-D.')
    z = checked_map(z, slot, adata.obs_names)
    placed = ~np.isnan(z[:, 0])
    low, high = z[placed].min(0), z[placed].max(0)
    centre, radius = (low + high) / 2, float((high - low).max() / 2 or 1)
    geometry = current_geometry(adata, slot) if placed.all() else None
    if geometry is None and f"{key_of(slot)}_logdet" in adata.obs:
        logger.warning(
            f'The geometry of "{key_of(slot)}" no longer fits the map or its input, so the page leaves it out. '
            f'Run scgeom.tl.geometry(adata, "{slot}").'
        )
    return Map(slot, (z - centre) / radius, centre, radius, geometry)


def describe_maps(maps: Sequence[Map], rows: np.ndarray) -> dict[str, Any]:
    """All maps share one colour scale of area, so that switching between them compares them."""
    limit = max((colour_limit(one.geometry.summary) for one in maps if one.geometry is not None), default=LEAST_LIMIT)
    return {"maps": [_describe(one, rows) for one in maps], "doublings": round(limit / DOUBLING)}


def _describe(one: Map, rows: np.ndarray) -> dict[str, Any]:
    x, y = one.coordinates[rows].T
    name = map_name(key_of(one.slot))
    described = {"slot": one.slot, "name": name, "x": pack(x), "y": pack(y), "reading": _caption(one, name)}
    if (stored := one.geometry) is None:
        return described
    outline = (_outlines(stored) - one.centre) / one.radius
    return described | {
        "area": pack((stored.summary.logdet_mean - stored.columns["logdet"][rows]) / DOUBLING),
        "stretch": pack(stored.columns["anisotropy"][rows]),
        "residual": pack(stored.columns["residual"][rows]),
        "ellipses": {"x": pack(outline[:, 0]), "y": pack(outline[:, 1])},
    }


def _caption(one: Map, name: str) -> str:
    if one.geometry is None:
        return f"Each dot is a cell. The distortion of {name} has not been measured, so do not trust its sizes or gaps."
    area = one.geometry.summary
    spread = np.exp((area.logdet_high - area.logdet_low) / 2)
    purpose = {
        "resize": "This map was redrawn to give each population its size in the data; its gaps mean nothing.",
        "geom_ae": "This map was made to keep sizes and distances.",
    }.get(one.geometry.record["method"], "Sizes and gaps on this map need not be those in the data.")
    return (
        f"Each dot is a cell, and similar cells lie close together. {purpose} "
        f"Leaving out the most extreme tenth of the cells, its scale of area varies {spread:,.1f}-fold."
    )


def _outlines(stored: StoredMap) -> np.ndarray:
    """The corners of all indicatrices, with a row of NaN after each."""
    centres, *shape = EllipseLayout.of(stored).over(stored.coordinates)
    long, short, angle = (part[:, None] for part in shape)
    around = np.append(np.linspace(0, 2 * np.pi, CORNERS + 1), np.nan)
    ellipses = (long * np.cos(around) + 1j * short * np.sin(around)) * np.exp(1j * angle)
    return (centres[:, None] + np.stack([ellipses.real, ellipses.imag], axis=-1)).reshape(-1, 2)
