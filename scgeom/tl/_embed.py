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
    """Embed the cells with any estimator, from scgeom or another library, and compute the map's geometry.

    Parameters
    ----------
    estimator
        An object with a `fit_transform` method, such as `scgeom.PaCMAP()` or `sklearn.manifold.Isomap()`. It is
        fitted in place.
    geometry
        Also run :func:`geometry`, which the plots of distortion need. The decoder of an autoencoder with scgeom's
        own networks is stored either way.
    random_state
        The seed for fitting the decoder. The estimator has its own.
    device
        Where the decoder's distortion at each cell is computed: "auto", "cpu", "cuda", "cuda:N" or "mps". The
        estimator has its own.
    progress
        Show a progress bar if computing that distortion takes over three seconds.

    Returns
    -------
    `None`, or the changed copy if `copy=True`. Sets `obsm["X_{name}"]`, and the slots of :func:`geometry`. The name
    is the estimator's class in lower case, such as "pacmap", or "geom_ae" for a geometric autoencoder.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> from sklearn.manifold import Isomap
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.embed(adata, Isomap(n_neighbors=15))
    >>> scgeom.pl.det_heatmap(adata, "isomap")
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
