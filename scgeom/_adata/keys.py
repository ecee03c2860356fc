"""How maps are named."""

from collections.abc import Mapping, Sequence

import numpy as np
from anndata import AnnData

from ..ops.arrays.matrix import to_numpy
from ..ops.validation.checks import check_count, check_finite
from .options import unknown
from .source import Source, first_columns, obsm_matrix

STORE = "scgeom"
GEOMETRY_COLUMNS = ("logdet", "anisotropy", "residual")
MOST_MAP_COLUMNS = 3  # a wider obsm entry of the user's is not a map, and is never replaced by one


def key_of(slot: str) -> str:
    return slot.removeprefix("X_")


def find_slot(adata: AnnData, basis: str) -> str:
    """The `obsm` entry that `basis` means."""
    for slot in (basis, f"X_{basis}"):
        if isinstance(basis, str) and slot in adata.obsm:
            return slot
    makers = {"geom_ae": "geom_ae", "umap": "umap_torch", "tsne": "tsne_torch"}
    maker = makers.get(key_of(str(basis)))
    hint = f" Make it with scgeom.tl.{maker}(adata)." if maker else ""
    raise KeyError(unknown("map (basis)", basis, adata.obsm) + hint)


def find_slots(adata: AnnData, basis: str | Sequence[str]) -> list[str]:
    slots = [find_slot(adata, name) for name in ([basis] if isinstance(basis, str) else basis)]
    if not slots:
        raise ValueError(f"Name at least one map with basis=. obsm has {list(adata.obsm)}.")
    return slots


def check_key(key: object, name: str = "key_added") -> None:
    if not isinstance(key, str) or key_of(key) in ("", ".", "..") or "/" in key or "\\" in key:
        raise ValueError(f"{name}={key!r} could not be saved to a file. Use a non-empty name without slashes.")


def claim_slot(adata: AnnData, default: str, key_added: str | None, source: Source | None) -> str:
    """The `obsm` entry for a new map, unless that would hide another map or replace its own input."""
    slot = default if key_added is None else key_added
    check_key(slot)
    twin = key_of(slot) if slot.startswith("X_") else f"X_{slot}"
    if twin in adata.obsm:
        raise ValueError(
            f'A map in obsm["{slot}"] and the existing obsm["{twin}"] would both be called "{key_of(slot)}". '
            f'Pass another key_added, or key_added="{twin}" to replace that one.'
        )
    if slot == "X" or (source is not None and slot == source.use_rep):
        raise ValueError(f"The map would replace or hide its input, {source or 'X'}. Pass another key_added.")
    width = adata.obsm[slot].shape[-1] if slot in adata.obsm else 0
    if width > MOST_MAP_COLUMNS and key_of(slot) not in adata.uns.get(STORE, {}):
        raise ValueError(
            f'obsm["{slot}"] has {width} columns, so it is not a map, and would be lost. Pass another key_added.'
        )
    return slot


def claim_uns(adata: AnnData, key: str) -> None:
    """As in scanpy, a map's parameters go to `uns[key]`, which must not hold anything else."""
    taken = adata.uns.get(key, {})
    if key.startswith(STORE) or not isinstance(taken, Mapping) or not set(taken) <= {"params", "kl_divergence"}:
        raise ValueError(f'uns["{key}"] holds something else, which would be lost. Pass another key_added.')


def read_coordinates(
    adata: AnnData, slot: str, n_components: int | None = None, *, allow_nan: bool = False
) -> np.ndarray:
    """A map's coordinates. Of a wider entry that scgeom did not write, such as X_pca, the first two.

    With `allow_nan`, cells that the map leaves out may be NaN.
    """
    values = obsm_matrix(adata, slot)
    record = adata.uns.get(STORE, {}).get(key_of(slot), {})
    if n_components is None:
        recorded = record.get("n_components", 2) if isinstance(record, Mapping) else 2
        n_components = min(max(int(recorded), 2), values.shape[1])
    values = first_columns(values, check_count("n_components", n_components, 1, values.shape[1]), slot)
    coordinates = to_numpy(values)
    if not len(coordinates):
        raise ValueError("There are 0 cells. Check the mask that selected them.")
    if not allow_nan:
        check_finite(coordinates, f'obsm["{slot}"]', adata.obs_names)
    return coordinates
