from typing import Any

from anndata import AnnData
from torch import nn

from .._adata.options import check_writable, tool
from .._adata.representation import choose
from ..autoencoder import GeometricAutoencoder, Term
from ..ops.runtime.device import DeviceLike
from ..ops.runtime.docstrings import explained
from ..ops.validation.checks import RandomState
from ._make_map import make_map


@tool
@explained(GeometricAutoencoder)
def geom_ae(
    adata: AnnData,
    *,
    n_components: int = 2,
    preset: str = "fast",
    variant: str | Term = "geometric",
    alpha: float | None = None,
    reconstruction: str = "mse",
    output_metric: Any = None,
    encoder: nn.Module | None = None,
    decoder: nn.Module | None = None,
    n_epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    use_rep: str | None = None,
    layer: str | None = None,
    n_pcs: int | None = None,
    key_added: str | None = None,
    random_state: RandomState = 0,
    device: DeviceLike = "auto",
    progress: bool = True,
    copy: bool = False,
) -> AnnData | None:
    """Embed the cells with a geometric autoencoder, which draws each population at its size in the data.

    On a UMAP or t-SNE, a cluster's area mostly reflects its number of cells. On this map, it reflects how much the
    cells vary. The method extends that of Nazari, Damrich & Hamprecht (2023). Start from principal components, such
    as those of :func:`scgeom.pp.recipe_pbmc`; the other keywords rarely need changing.

    Code is never stored in `adata`. So with your own networks, or a function as `output_metric`, the stored decoder
    is one that :func:`geometry` fits afterwards. For arrays, use :class:`scgeom.GeometricAutoencoder`.

    Parameters
    ----------
    n_epochs
        The number of passes over the cells in training. The default depends on the preset and the number of cells.
    batch_size
        The number of cells in a training step. The default is the preset's.
    learning_rate
        The optimiser's step size. The default is the preset's.

    Returns
    -------
    `None`, or the changed copy if `copy=True`. Sets:

    `obsm["X_geom_ae"]`
        The map.
    `obs["geom_ae_logdet"]`, `obs["geom_ae_anisotropy"]`, `obs["geom_ae_residual"]`
        The distortion of areas and of shapes at each cell, and its reconstruction error; see :func:`geometry`.
    `uns["scgeom"]["geom_ae"]`
        The trained model, which :func:`ingest` and :func:`scgeom.get.model` use.

    Examples
    --------
    A few epochs keep this example quick. For a real analysis, leave out `n_epochs`.

    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.geom_ae(adata, n_epochs=10)
    >>> scgeom.pl.embedding(adata, "geom_ae", color="bulk_labels")
    """
    check_writable(adata, copy=copy)
    data = choose(adata, use_rep=use_rep, layer=layer, n_pcs=n_pcs)
    model = GeometricAutoencoder(
        n_components,
        preset=preset,
        variant=variant,
        alpha=alpha,
        reconstruction=reconstruction,
        output_metric=output_metric,
        encoder=encoder,
        decoder=decoder,
        n_epochs=n_epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        random_state=random_state,
        device=device,
        progress=progress,
    )
    return make_map(adata, model, data, "geom_ae", key_added, geometry=True, copy=copy)
