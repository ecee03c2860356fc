from anndata import AnnData

from .._adata.maps import read_map
from .._adata.options import tool
from .._adata.stored_models import stored_encoder
from ..autoencoder import GeometricAutoencoder
from ..geometry.decoder import Decoder


@tool
def model(adata: AnnData, basis: str = "geom_ae") -> GeometricAutoencoder | Decoder:
    """The fitted model of a map: its `inverse_transform` takes stored coordinates to the input's units.

    For a map from :func:`scgeom.tl.geom_ae` this is the autoencoder, which can also `transform` new cells.
    """
    stored = read_map(adata, basis)
    if (encoder := stored_encoder(stored.record)) is None:
        return stored.decoder
    fitted = GeometricAutoencoder.restore(stored.record["params"], encoder, stored.decoder)
    fitted.embedding_ = stored.coordinates.copy()
    return fitted
