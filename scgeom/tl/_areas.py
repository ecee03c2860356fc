import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.maps import StoredMap, read_map, require_2d
from .._adata.options import obs_groups, tool
from ..geometry.areas import cell_areas, group_shares
from ..geometry.terrain import Terrain
from ..ops.checks import RandomState, check_size, make_rng
from ..ops.matrix import take_rows
from ..ops.threads import one_thread
from ..spectral.components import column_moments


@tool
def areas(adata: AnnData, groupby: str, basis: str = "geom_ae", *, random_state: RandomState = 0) -> pd.DataFrame:
    """Is this cluster really that large? Each group's share of the cells, of the map, and of the decoded surface.

    Groups share the area where they overlap. Empty space and stray cells count for nothing. Decoded area is area on
    the surface that the decoder fits: not abundance, and not the noise around that surface.

    Returns
    -------
    A row for each group, and one named "NA" for cells without a group. `cells`, `shown` and `decoded` each sum to 1.
    `ratio` is shown over decoded: above 1, the map draws the group too large. `{column}_low` and `{column}_high`
    are 95% bootstrap intervals over the cells, for the decoder as it is. `variance_explained` is the share of the
    variance within the group that the decoder explains; where it is low, the area says little about the group.
    """
    stored = read_map(adata, basis)
    require_2d(stored, "Areas")
    check_size(stored.coordinates.shape, "The map")
    labels = pd.Categorical(obs_groups(adata, groupby)).remove_unused_categories()
    names = [*labels.categories, *["NA"] * bool(labels.isna().any())]
    codes = np.where(labels.codes < 0, len(names) - 1, labels.codes).astype(np.intp)
    with one_thread():
        by_cell = cell_areas(Terrain(stored.decoder, stored.coordinates), codes)
    shares, (low, high) = group_shares(by_cell, codes, make_rng(random_state))
    table = pd.DataFrame({"cells": np.bincount(codes) / len(codes)}, index=pd.Index(names, name=groupby))
    for suffix, values in (("", shares), ("_low", low), ("_high", high)):
        table[[name + suffix for name in ("shown", "decoded", "ratio")]] = values.T
    table["variance_explained"] = _explained(adata, stored, codes)
    return table


def _explained(adata: AnnData, stored: StoredMap, codes: np.ndarray) -> np.ndarray:
    explained = np.full(codes.max() + 1, np.nan)
    if (x := stored.unchanged_input(adata)) is None:
        return explained
    for code in np.flatnonzero(np.bincount(codes) > 2):
        rows = np.flatnonzero(codes == code)
        if variance := column_moments(take_rows(x, rows))[1].sum():
            explained[code] = max(0, 1 - np.mean(stored.columns["residual"][rows].astype(float) ** 2) / variance)
    return explained
