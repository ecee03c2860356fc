"""Estimators from their stored arrays."""

from anndata import AnnData

from ..autoencoder import GeometricAutoencoder
from ..geometry.network import Network
from .maps import read_map, reading


def autoencoder(adata: AnnData, basis: str) -> GeometricAutoencoder:
    stored = read_map(adata, basis, check_input=False)
    with reading(stored.key, "encoder"):
        encoder = Network.from_arrays(stored.record["encoder"])
        fitted = GeometricAutoencoder.restore(stored.record["params"], encoder, stored.decoder)
    fitted.embedding_ = stored.coordinates.copy()
    return fitted
