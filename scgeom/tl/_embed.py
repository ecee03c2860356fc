from typing import Any

from anndata import AnnData

from .._adata.options import check_writable, tool
from .._adata.representation import choose
from ..autoencoder import GeometricAutoencoder
from ..ops.runtime.device import DeviceLike
from ..ops.validation.checks import RandomState
from ._make_map import make_map


@tool
def embed(
    adata: AnnData,
    estimator: Any,
    *,
    use_rep: str | None = None,
    layer: str | None = None,
    n_pcs: int | None = None,
    geometry: bool = True,
    key_added: str | None = None,
    random_state: RandomState = 0,
    device: DeviceLike = "auto",
    progress: bool = True,
    copy: bool = False,
) -> AnnData | None:
    """Map the cells with any object that has `fit_transform`, ours or another library's, and fit the geometry.

    Sets `obsm["X_{key}"]` and the slots of :func:`geometry`. The key is the estimator's class name in lower
    case, such as "pacmap". The estimator is fitted in place.

    Parameters
    ----------
    use_rep, layer, n_pcs, key_added
        As in :func:`geom_ae`.
    geometry
        False skips the decoder, and with it the diagnostic plots.
    random_state, device, progress
        For the decoder; the estimator has its own.
    """
    if isinstance(estimator, type) or not hasattr(estimator, "fit_transform"):
        raise TypeError(f"embed takes an estimator with fit_transform, such as scgeom.PaCMAP(), not {estimator!r}.")
    check_writable(adata, copy=copy)
    method = "geom_ae" if isinstance(estimator, GeometricAutoencoder) else type(estimator).__name__.lower()
    if method == "pca" and key_added is None and "X_pca" in adata.obsm:
        raise ValueError('The map would replace obsm["X_pca"]. Pass key_added, such as key_added="X_pca_map".')
    data = choose(adata, use_rep=use_rep, layer=layer, n_pcs=n_pcs)
    settings = {"random_state": random_state, "device": device, "progress": progress}
    return make_map(adata, estimator, data, method, key_added, geometry=geometry, copy=copy, settings=settings)
