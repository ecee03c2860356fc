from anndata import AnnData

from .._adata.maps import read_map
from .._adata.options import tool
from .._adata.stored_models import stored_encoder
from ..autoencoder import GeometricAutoencoder
from ..geometry.decoder import Decoder


@tool
def model(adata: AnnData, basis: str = "geom_ae") -> GeometricAutoencoder | Decoder:
    """Get the fitted model of a map, to use on arrays.

    Parameters
    ----------
    basis
        The map: `obsm[basis]`, else `obsm["X_" + basis]`. It must have a :func:`scgeom.tl.geometry`.

    Returns
    -------
    A :class:`scgeom.GeometricAutoencoder` for a map from :func:`scgeom.tl.geom_ae` with scgeom's own networks, and a
    :class:`scgeom.geometry.Decoder` for any other. The `inverse_transform` of both takes points on the map to the data
    that the map was made from, such as principal components. The autoencoder can also `transform` new cells.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.geometry(adata, "umap")
    >>> decoder = scgeom.get.model(adata, "umap")
    >>> decoder.inverse_transform(adata.obsm["X_umap"][:5]).shape
    (5, 50)
    """
    stored = read_map(adata, basis)
    if (encoder := stored_encoder(stored.record)) is None:
        return stored.decoder
    fitted = GeometricAutoencoder.restore(stored.record["params"], encoder, stored.decoder)
    fitted.embedding_ = stored.coordinates.copy()
    return fitted
