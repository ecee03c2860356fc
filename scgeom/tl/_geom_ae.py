from typing import Any

from anndata import AnnData
from torch import nn

from .._adata.options import check_writable, tool
from .._adata.representation import choose
from ..autoencoder import GeometricAutoencoder, Term
from ..ops.runtime.device import DeviceLike
from ..ops.validation.checks import RandomState
from ._make_map import make_map


@tool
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
    """Map the cells with a geometric autoencoder, which draws each population at its size in the data.

    Sets `obsm["X_geom_ae"]`; `obs["geom_ae_logdet"]`, `obs["geom_ae_anisotropy"]` and
    `obs["geom_ae_residual"]`; and the model in `uns["scgeom"]["geom_ae"]`.
    :class:`scgeom.GeometricAutoencoder` explains the keywords of the fit. A file never holds code, so with your own
    networks or a function as `output_metric` the stored decoder is one that :func:`geometry` fits afterwards.

    Parameters
    ----------
    use_rep, layer, n_pcs
        The data: an `obsm` key or "X"; a layer; its first columns. The default is what the neighbour
        graph was built on, else `X` if it has at most 50 columns, else `X_pca`.
    key_added
        The map goes to `obsm[key_added]`, and the other slots take that name.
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
