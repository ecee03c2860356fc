"""The geometry of maps that came without a decoder."""

import numpy as np
import pytest
from helpers import blobs, pca_adata

import scgeom


@pytest.mark.parametrize(("shape", "warp"), [("sphere", "stretch"), ("roll", "fisheye"), ("saddle", "waves")])
def test_known_warps_are_recovered(shape, warp):
    adata = scgeom.datasets.surface(shape=shape, warp=warp)
    scgeom.tl.geometry(adata, "warped")
    true, found = adata.obs["true_logdet"], adata.obs["warped_logdet"]
    assert np.corrcoef(true, found)[0, 1] > 0.97 and 0.9 < np.polyfit(true, found, 1)[0] < 1.1
    assert abs((found - true).mean()) < 0.05


def test_a_flat_sheet_is_flat_in_any_units_and_beside_an_outlier():
    adata = scgeom.datasets.surface(2000, shape="plane", warp="none")
    adata.obsm["X_warped"] = adata.obsm["X_warped"] * [1e3, 1] + [0, 50]
    adata.obsm["X_warped"][0] = 1e7
    scgeom.tl.geometry(adata, "warped")
    assert adata.obs["warped_logdet"][1:].std() < 0.1
    assert adata.obs["warped_logdet"].median() == pytest.approx(-np.log(1e6), abs=0.05)


def test_the_map_is_left_alone_and_all_plots_work():
    adata = pca_adata()
    scgeom.tl.geometry(adata, "pca")
    assert adata.obsm["X_pca"].shape == (300, 10)
    for plot in (scgeom.pl.embedding, scgeom.pl.det_heatmap, scgeom.pl.indicatrices, scgeom.pl.loss):
        assert plot(adata, "pca", show=False).has_data()


def test_an_unrelated_map_warns_and_a_degenerate_one_is_refused():
    adata, noise = pca_adata(), np.random.default_rng(0).normal(size=(300, 2))
    adata.obsm.update(noise=noise, line=noise[:, [0, 0]], point=0 * noise)
    with pytest.warns(UserWarning, match="too little relation"):
        scgeom.tl.geometry(adata, "noise")
    assert adata.uns["scgeom"]["noise"]["summary"]["variance_explained"] < 0.15
    for basis, message in [("line", "flat"), ("point", "one point")]:
        with pytest.raises(ValueError, match=message):
            scgeom.tl.geometry(adata, basis)


def test_the_recorded_input_holds_only_while_the_map_does():
    adata = pca_adata()
    adata.obsm["harmony"] = blobs()[0][:, :5]
    scgeom.tl.umap_torch(adata, maxiter=50)
    scgeom.tl.umap_torch(adata, maxiter=50, use_rep="harmony", geometry=False)
    assert "umap_logdet" not in adata.obs
    subset = scgeom.tl.geometry(adata[::2], "umap", copy=True)
    assert subset.uns["scgeom"]["umap"]["input"] == {"use_rep": "harmony"}
    assert subset.uns["scgeom"]["umap"]["method"] == "umap"
    adata.obsm["X_umap"] = adata.obsm["X_pca"][:, :2]
    scgeom.tl.geometry(adata, "umap")
    assert adata.uns["scgeom"]["umap"]["input"] == {"use_rep": "X_pca"}


def test_copies_of_a_cell_do_not_shift_the_scale():
    adata = pca_adata(blobs()[0][np.r_[:300, [0] * 300]])
    scgeom.pp.neighbors(adata)
    scgeom.tl.umap_torch(adata)
    assert adata.uns["scgeom"]["umap"]["summary"]["logdet_mean"] == pytest.approx(adata.obs["umap_logdet"][:300].mean())
    adata.obsm["X_harmony"] = adata.obsm["X_pca"]
    with pytest.raises(ValueError, match="would be lost"):
        scgeom.tl.umap_torch(adata, key_added="X_harmony")
