import anndata as ad
import numpy as np
import pytest
from helpers import pca_adata, snapshot
from sklearn.random_projection import GaussianRandomProjection

import scgeom


@pytest.mark.parametrize(
    ("estimator", "key"),
    [(scgeom.PaCMAP(), "pacmap"), (GaussianRandomProjection(2, random_state=0), "gaussianrandomprojection")],
)
def test_any_estimator_gets_the_usual_slots(estimator, key, tmp_path):
    adata = pca_adata()
    scgeom.tl.embed(adata, estimator)
    np.testing.assert_array_equal(adata.obsm[f"X_{key}"], estimator.fit_transform(adata.obsm["X_pca"]))
    adata.write_h5ad(tmp_path / "a.h5ad")
    assert scgeom.pl.indicatrices(ad.read_h5ad(tmp_path / "a.h5ad"), key, show=False).has_data()


def test_an_autoencoder_keeps_its_own_decoder(mapped):
    scgeom.tl.embed(mapped, scgeom.GeometricAutoencoder(), key_added="again")
    np.testing.assert_array_equal(mapped.obs["again_logdet"], mapped.obs["geom_ae_logdet"])


class Careless:
    def fit_transform(self, x):
        x[:] = np.nan
        return x[:, :2]


@pytest.mark.parametrize(
    ("estimator", "message"),
    [(scgeom.PCA(), "key_added"), (scgeom.PCA, "fit_transform"), (Careless(), "Careless.*NaN")],
)
def test_nothing_is_lost(estimator, message):
    adata = pca_adata()
    before = snapshot(adata)
    with pytest.raises((ValueError, TypeError), match=message):
        scgeom.tl.embed(adata, estimator)
    assert snapshot(adata) == before
