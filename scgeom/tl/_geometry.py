import numpy as np
import torch
from anndata import AnnData

from .._adata.keys import check_key, find_slot, read_coordinates
from .._adata.maps import Geometry, claim_geometry
from .._adata.options import check_writable, tool, writable
from .._adata.origin import recorded_source, report_earlier_input, write_geometry
from .._adata.representation import choose
from .._adata.scaled import mention_scaled_genes
from ..geometry.decoder import Decoder
from ..geometry.fit import fit_decoder
from ..geometry.relation import warn_if_unrelated
from ..geometry.summary import Summary
from ..ops.arrays.matrix import Matrix
from ..ops.runtime.device import DeviceLike, resolve_device
from ..ops.runtime.report import logger
from ..ops.validation.checks import RandomState, make_rng


@tool
def geometry(
    adata: AnnData,
    basis: str,
    *,
    use_rep: str | None = None,
    layer: str | None = None,
    n_pcs: int | None = None,
    n_components: int | None = None,
    random_state: RandomState = 0,
    device: DeviceLike = "auto",
    progress: bool = True,
    copy: bool = False,
) -> AnnData | None:
    """Fit a decoder to any map in `obsm`, so that every plot can show where that map distorts.

    Sets `obs["{key}_logdet"]`, `obs["{key}_anisotropy"]`, `obs["{key}_residual"]` and `uns["scgeom"][key]`, whose
    `summary` holds the share of the variance that the decoder explains, in all and within populations.
    The map itself stays as it is,
    and so does an autoencoder's encoder. Warns if the map has too little relation to the data.

    Parameters
    ----------
    basis
        `obsm[basis]`, else `obsm["X_" + basis]`.
    use_rep, layer, n_pcs
        The data to measure against. The default is what the map was made from, if that is recorded; else what
        the neighbour graph was built on; else `X` if it has at most 50 columns, else `X_pca`.
    n_components
        How many of the entry's columns are the map: by default two, or all of a map that scgeom made.
    progress
        Whether to show a progress bar while the cells are examined.
    """
    check_writable(adata, copy=copy)
    where, slot = resolve_device(device), find_slot(adata, basis)
    check_key(slot, "basis")
    coordinates = read_coordinates(adata, slot, n_components)
    claim_geometry(adata, slot, "Rename that column, or the map.")
    recorded = recorded_source(adata, slot)
    data = choose(adata, use_rep=use_rep, layer=layer, n_pcs=n_pcs, recorded=recorded)
    report_earlier_input(adata, slot, data)
    mention_scaled_genes(adata, data.source)
    fitted = fit_geometry(coordinates, data.matrix, random_state, where, progress)

    adata = writable(adata, copy=copy)
    write_geometry(adata, slot, coordinates, data, fitted)
    data.store(adata)
    return adata if copy else None


def fit_geometry(z: np.ndarray, x: Matrix, random_state: RandomState, device: torch.device, progress: bool) -> Geometry:
    decoder, history = fit_decoder(z, x, make_rng(random_state))
    return examine(decoder, history, z, x, device, progress)


def examine(
    decoder: Decoder, history: dict[str, np.ndarray], z: np.ndarray, x: Matrix, device: torch.device, progress: bool
) -> Geometry:
    cells = decoder.to(device).examine(z, x, progress=progress)
    if not all(np.isfinite(values).all() for values in cells):
        raise ValueError("The decoder diverged. Lower the learning rate, or use the defaults.")
    warn_if_unrelated(decoder, z, x)
    summary = Summary.of(z, x, cells)
    logger.info(f"The decoder explains {summary.explained}.")
    return Geometry(decoder, cells, summary, history)
