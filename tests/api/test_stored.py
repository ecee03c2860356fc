"""Stored results stay true, or are refused."""

import anndata as ad
import numpy as np
import pytest

import scgeom


def test_columns_describe_the_stored_model(mapped):
    model, z, x = scgeom.get.model(mapped), mapped.obsm["X_geom_ae"], mapped.obsm["X_pca"]
    assert z.dtype == np.float32
    np.testing.assert_array_equal(model.transform(x), z)
    residual = np.linalg.norm(x - model.inverse_transform(z), axis=1)
    np.testing.assert_allclose(mapped.obs["geom_ae_residual"], residual, rtol=1e-4)
    explained = mapped.uns["scgeom"]["geom_ae"]["summary"]["variance_explained"]
    assert explained == pytest.approx(1 - np.mean(residual**2) / x.var(0).sum(), abs=1e-4)
    steps = 0.01 * np.eye(2, dtype=np.float32)
    jac = np.stack([(model.inverse_transform(z + h) - model.inverse_transform(z - h)) / 0.02 for h in steps], 2)
    stretch = np.linalg.svd(jac, compute_uv=False)
    np.testing.assert_allclose(mapped.obs["geom_ae_logdet"], 2 * np.log(stretch).sum(1), atol=2e-3)
    np.testing.assert_allclose(mapped.obs["geom_ae_anisotropy"], stretch[:, 0] / stretch[:, 1], rtol=2e-3)


@pytest.mark.parametrize("form", ["h5ad", "zarr"])
def test_survives_files_and_subsetting(mapped, form, tmp_path):
    getattr(mapped[::-3].copy(), f"write_{form}")(tmp_path / f"a.{form}")
    loaded = getattr(ad, f"read_{form}")(tmp_path / f"a.{form}")
    placed = scgeom.get.model(loaded).transform(loaded.obsm["X_pca"])
    np.testing.assert_allclose(placed, mapped.obsm["X_geom_ae"][::-3], atol=1e-4)
    for plot in (scgeom.pl.embedding, scgeom.pl.det_heatmap, scgeom.pl.indicatrices, scgeom.pl.loss):
        assert plot(loaded, show=False).has_data()


@pytest.mark.parametrize("change", [lambda z: z * 1.1, lambda z: z[:, ::-1], lambda z: z[::-1]])
def test_an_overwritten_map_is_stale(mapped, change):
    mapped.obsm["X_geom_ae"] = change(mapped.obsm["X_geom_ae"])
    with pytest.raises(ValueError, match=r"stale.*tl\.geometry"):
        scgeom.pl.det_heatmap(mapped)
    assert not scgeom.pl.embedding(mapped, show=False).texts


def test_an_overwritten_input_is_reported(mapped):
    mapped.obsm["X_pca"] = mapped.obsm["X_pca"][:, ::-1]
    with pytest.warns(UserWarning, match="X_pca.*has changed"):
        scgeom.pl.indicatrices(mapped, show=False)


def test_columns_without_their_model_are_refused(mapped):
    with pytest.raises(KeyError, match="concat"):
        scgeom.pl.det_heatmap(ad.concat([mapped[:100], mapped[100:]]))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda record: record.update(format_version=99), "format_version 99"),
        (lambda record: record.pop("format_version"), "format_version"),
        (lambda record: record.pop("decoder"), "decoder"),
        (lambda record: record["decoder"]["network"].pop("weight_1"), "weight_1"),
        (lambda record: record["decoder"]["network"].update(weight_1=np.ones((3, 3))), "decoder.*damaged"),
        (lambda record: record["decoder"]["chart"].update(scale=np.nan), "decoder.*NaN"),
        (lambda record: record["summary"].pop("logdet_mean"), "logdet_mean"),
    ],
)
def test_damage_is_named(mapped, damage, message):
    damage(mapped.uns["scgeom"]["geom_ae"])
    with pytest.raises(ValueError, match=message):
        scgeom.get.model(mapped)


def test_copy_leaves_the_original(mapped):
    other = scgeom.tl.geom_ae(mapped, out="second", n_epochs=1, copy=True)
    assert set(other.uns["scgeom"]) == {"geom_ae", "second"} and "second_logdet" in other.obs
    assert set(mapped.uns["scgeom"]) == {"geom_ae"} and "second" not in mapped.obsm


def test_geometry_of_earlier_data_is_neither_scored_nor_diagnosed(mapped, caplog):
    assert "distorted_map" not in scgeom.tl.artefacts(mapped)["evidence"].iloc[-1]
    mapped.obsm["X_pca"] = mapped.obsm["X_pca"][:, ::-1]
    assert np.isnan(scgeom.tl.quality(mapped)["logdet_var"].item()) and "other data" in caplog.text
    assert "distorted_map" in scgeom.tl.artefacts(mapped)["evidence"].iloc[-1]  # among what was not checked
