"""The initial positions that `init_pos` can name."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..neighbor.start import STARTS
from ..ops.arrays.matrix import to_numpy
from .options import obs_column, unknown
from .source import obsm_matrix

PAGA_JITTER = 0.05  # the cells' scatter around their group's node, relative to the spacing of the nodes


def read_start(adata: AnnData, init_pos: Any, n_components: int) -> Any:
    """The name of an initialisation that the estimators know, or coordinates."""
    if not isinstance(init_pos, str):
        return init_pos
    if init_pos in adata.obsm:
        return to_numpy(obsm_matrix(adata, init_pos))[:, :n_components]
    if init_pos == "paga":
        return _paga_start(adata, n_components)
    if init_pos not in STARTS:
        raise KeyError(unknown("start (init_pos)", init_pos, [*STARTS, "paga", *adata.obsm]))
    return init_pos


def _paga_start(adata: AnnData, n_components: int) -> np.ndarray:
    """Each cell near its group's node."""
    paga = adata.uns.get("paga", {})
    if "pos" not in paga:
        raise KeyError('init_pos="paga" needs positions. Run sc.tl.paga(adata), then sc.pl.paga(adata, plot=False).')
    nodes, groups = np.asarray(paga["pos"]), pd.Categorical(obs_column(adata, paga["groups"]))
    if len(nodes) != len(groups.categories) or groups.isna().any():
        raise ValueError(
            f'obs["{paga["groups"]}"] has changed since PAGA was run. Run sc.tl.paga and sc.pl.paga again.'
        )
    nodes = np.pad(nodes, ((0, 0), (0, n_components)))[:, :n_components]
    jitter = np.random.default_rng(0).standard_normal((adata.n_obs, n_components))
    return nodes[groups.codes] + PAGA_JITTER * (np.ptp(nodes) or 1) / np.sqrt(len(nodes)) * jitter
