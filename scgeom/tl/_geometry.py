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
    """Measure where an existing map, such as a UMAP or t-SNE, distorts the data.

    It fits a *decoder*: a smooth function from positions on the map back to the data. How much the decoder stretches
    the map around a cell shows how the map distorts areas and shapes there. :func:`scgeom.pl.det_heatmap` and
    :func:`scgeom.pl.indicatrices` plot that. The decoder is a regression that is solved in closed form on the CPU.

    The map is not changed, nor is an autoencoder's encoder. You are warned if the map is barely related to the data.

    Parameters
    ----------
    use_rep
        The data to measure against: a key of `obsm`, or "X". The default is what the map was made from, if that is
        recorded; else what the neighbour graph was built on; else `X` if it has at most 50 columns; else `X_pca`.
    n_components
        How many of the first columns of the `obsm` entry form the map. The default is two, or all columns of a map
        that scgeom made.
    device
        Where the distortion at each cell is computed, once the decoder is fitted: "auto" is a CUDA GPU if one works,
        else the CPU; or "cpu", "cuda", "cuda:N", "mps".
    progress
        Show a progress bar if computing that distortion takes over three seconds.

    Returns
    -------
    `None`, or the changed copy if `copy=True`. With `basis` written without `X_`, it sets:

    `obs["{basis}_logdet"]`
        The log-determinant of the decoder's metric. Where it is above its mean, the map draws areas too small, and
        where it is below, too large.
    `obs["{basis}_anisotropy"]`
        How many times more the map stretches one direction than another. At 1, shapes are preserved.
    `obs["{basis}_residual"]`
        The distance between the cell and its decoded position, in the units of the data.
    `uns["scgeom"][basis]`
        The decoder. Its `summary` holds the share of the variance explained, in total and within populations.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.geometry(adata, "umap")
    >>> scgeom.pl.det_heatmap(adata, "umap")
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
    """Solve for the decoder from the map `z` to the data `x` on the CPU, then evaluate it on `device`."""
    decoder, history = fit_decoder(z, x, make_rng(random_state))
    return examine(decoder, history, z, x, device, progress)


def examine(
    decoder: Decoder, history: dict[str, np.ndarray], z: np.ndarray, x: Matrix, device: torch.device, progress: bool
) -> Geometry:
    """Compute the distortion and the residual at every cell, and their summary."""
    cells = decoder.to(device).examine(z, x, progress=progress)
    if not all(np.isfinite(values).all() for values in cells):
        raise ValueError(
            "The decoder gives NaN or infinite values. Check the map and the data for extreme values. If an "
            "autoencoder's training diverged, lower its learning_rate."
        )
    warn_if_unrelated(decoder, z, x)
    summary = Summary.of(z, x, cells)
    logger.info(f"The decoder explains {summary.explained}.")
    return Geometry(decoder, cells, summary, history)
