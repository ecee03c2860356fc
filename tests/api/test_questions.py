"""Areas, genes and paths, on maps whose answers are known."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import blobs, counts_adata, pca_adata

import scgeom


@pytest.fixture(scope="module")
def _sheet(tmp_path_factory):
    """A flat square of side 2, drawn with its right half too large, and read from a file."""
    adata = scgeom.datasets.surface(3000, shape="plane", warp="stretch", noise=0.01, n_features=5)
    u = np.log(adata.obsm["X_warped"][:, 0])
    adata.obsm["true"] = np.c_[u, adata.obsm["X_warped"][:, 1] / (1 + 0.3 * u)]
    adata.obs["half"] = pd.Categorical(np.where(u > 0, "right", "$left$"))
    scgeom.tl.geometry(adata, "warped")
    adata.write_h5ad(path := tmp_path_factory.mktemp("sheet") / "a.h5ad")
    return ad.read_h5ad(path)


@pytest.fixture
def sheet(_sheet):
    return _sheet.copy()


def test_areas_ignore_density_and_strays(sheet):
    right = (sheet.obs["half"] == "right").to_numpy()
    sheet.obs.loc[sheet.obs_names[np.flatnonzero(right)[:10]], "half"] = np.nan
    table = scgeom.tl.areas(sheet[right | (np.arange(3000) % 4 == 0)], "half", "warped")
    assert table.loc["right", "cells"] > 0.75 and table.loc["NA", "decoded"] < 0.01
    assert table.loc["right", "decoded"] == pytest.approx(0.5, abs=0.05)
    halves = table.loc["right"] / table.loc["$left$"]
    assert halves[["size", "shown", "ratio"]].tolist() == pytest.approx([1, 3.6, 3.6], rel=0.15)
    assert (table["decoded_low"] < table["decoded"]).all() and (table["decoded"] < table["decoded_high"]).all()
    assert table.loc["right", "variance_explained"] > 0.99
    for arguments, keywords in [(["half", "warped"], {}), (["warped"], {"groupby": "half"})]:
        assert len(scgeom.pl.areas(sheet, *arguments, **keywords, show=False).patches) == 3


def test_geodesics_on_a_sheet_are_straight(sheet):
    true = sheet.obsm["true"]
    a, b = true.sum(1).argmin(), true.sum(1).argmax()
    found = scgeom.tl.geodesic(sheet, a, sheet.obs_names[b], basis="warped")
    assert found.length == pytest.approx(np.linalg.norm(true[a] - true[b]), rel=0.01)
    np.testing.assert_allclose(found.expression.iloc[50], sheet.X[[a, b]].mean(0), atol=0.04)
    assert scgeom.tl.geodesic(sheet, "right", "$left$", basis="warped").length == pytest.approx(1, abs=0.2)
    scgeom.tl.geodesic(sheet, a, basis="warped")
    np.testing.assert_allclose(
        sheet.obs["warped_geodesic"], np.linalg.norm(true - true[a], axis=1), rtol=0.06, atol=0.02
    )
    assert scgeom.pl.geodesic(sheet, "warped", path=found, show=False).lines
    assert scgeom.pl.geodesic(sheet, "warped", show=False).has_data()
    scgeom.tl.geometry(sheet, "warped", use_rep="true")
    assert "warped_geodesic" not in sheet.obs


def test_paths_go_round_holes_and_never_between_islands(sheet, caplog):
    u, v = sheet.obsm["true"].T
    notched, apart = sheet[(np.abs(u) > 0.3) | (v > 0.5)].copy(), sheet[np.abs(u) > 0.3].copy()
    ends = [np.linalg.norm(notched.obsm["true"] - [side, -0.9], axis=1).argmin() for side in (-0.4, 0.4)]
    around, across = (scgeom.tl.geodesic(notched, *ends, basis="warped", on_cells=on).length for on in (True, False))
    assert 3 < around < 3.6 and across == pytest.approx(0.8, abs=0.1)
    assert scgeom.tl.geodesic(apart, "right", "$left$", basis="warped").length == np.inf and "infinitely" in caplog.text
    scgeom.tl.geodesic(apart, "right", basis="warped")
    assert (np.isinf(apart.obs["warped_geodesic"]) == (apart.obs["half"] != "right")).all()


def test_the_grid_is_square_in_the_data(sheet):
    lines = scgeom.pl.grid(sheet, "warped", spacing=0.3, show=False).collections[-1].get_segments()
    decoded = [scgeom.get.model(sheet, "warped").inverse_transform(line) for line in lines]
    steps = np.concatenate([np.linalg.norm(np.diff(line, axis=0), axis=1) for line in decoded])
    assert 10 <= len(lines) <= 24 and np.quantile(steps, [0.05, 0.95]) == pytest.approx([0.1, 0.1], rel=0.05)


def test_a_fitted_sphere_has_its_curvature():
    adata = scgeom.datasets.surface(3000, noise=0.01, n_features=3)
    adata.X *= 2
    scgeom.tl.geometry(adata, "warped")
    scgeom.tl.curvature(adata, "warped")
    assert adata.obs["warped_curvature"].median() == pytest.approx(0.25, rel=0.15)


def test_gradients_follow_the_data_and_not_the_map(sheet):
    sheet.layers["made"] = np.c_[sheet.obsm["true"].sum(1), sheet.obsm["true"][:, 0] * 3, sheet.X[:, :3] * 0]
    ranked = scgeom.get.changing_genes(sheet, [1, 0], "warped", direction=[5, 0], layer="made")
    assert ranked["slope"].iloc[:2].to_dict() == pytest.approx({"1": 3, "0": 1}, rel=0.05)
    assert scgeom.get.changing_genes(sheet, [[1, -0.5], [1, 0.5]], "warped", layer="made").index[0] == "0"
    arrows = scgeom.pl.gene_gradient(sheet, "warped", gene="0", layer="made", show=False).collections[-1]
    u, v = np.log(arrows.X), arrows.Y / (1 + 0.3 * np.log(arrows.X))
    assert np.median(np.abs(np.arctan2(arrows.V, arrows.U) - np.arctan2(0.3 * v + 1 + 0.3 * u, np.exp(u)))) < 0.05


def test_genes_go_through_the_pca_only_while_it_holds():
    adata = counts_adata()
    scgeom.pp.recipe_pbmc(adata, n_top_genes=300)
    scgeom.tl.geom_ae(adata, n_epochs=60)
    z, x, selected = adata.obsm["X_geom_ae"], adata.X.toarray(), adata.var["highly_variable"].to_numpy()
    table = scgeom.get.decoded(adata, z)
    through = scgeom.get.model(adata).inverse_transform(z) @ adata.varm["PCs"].T
    np.testing.assert_allclose(
        table.to_numpy()[:, selected], (through - through.mean(0) + x.mean(0))[:, selected], atol=1e-3
    )
    assert [route == "decoder" for route in table.attrs["route"].values()] == selected.tolist()
    r2, varies = np.array(list(table.attrs["r2"].values())), x.var(0) > 0
    np.testing.assert_allclose(r2[varies], 1 - (x - table.to_numpy()).var(0)[varies] / x.var(0)[varies], atol=1e-3)
    assert "log2" in table.attrs["units"] and np.nanmax(r2[~selected]) > 0.7

    adata.obsm["X_pca"] = adata.obsm["X_pca"][:, ::-1].copy()
    with pytest.warns(UserWarning, match="has changed"):
        best = scgeom.get.decoded(adata, z, genes=(gene := adata.var_names[np.nanargmax(r2 * selected)]))
    assert best.attrs["route"] == {gene: "fitted"} and np.corrcoef(best[gene], table[gene])[0, 1] > 0.98


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: scgeom.get.decoded(a, [[0, 0, 0]], "warped"), r"\(n, 2\)"),
        (lambda a: scgeom.get.decoded(a, [0, 0], "warped", genes=["x"]), "no gene"),
        (lambda a: scgeom.tl.geodesic(a, "rihgt", basis="warped"), "right"),
        (lambda a: scgeom.tl.geodesic(a, 3000, basis="warped"), "2999"),
        (lambda a: scgeom.tl.areas(a, "halves", "warped"), "half"),
        (lambda a: scgeom.tl.curvature(a, "true"), "tl.geometry"),
    ],
)
def test_bad_input(sheet, call, message):
    with pytest.raises((ValueError, KeyError), match=message):
        call(sheet)


@pytest.mark.parametrize("x", [blobs(5)[0], blobs(100)[0][np.r_[:100, [0] * 100]], np.r_[blobs(100)[0], [[1e6] * 10]]])
def test_few_cells_twins_and_an_outlier(x):
    adata = pca_adata(x.astype("f"))
    scgeom.tl.geom_ae(adata, n_epochs=50)
    scgeom.tl.curvature(adata)
    assert not np.isinf(adata.obs["geom_ae_curvature"]).any()
    scgeom.tl.curvature(adata, pointwise=True)
    scgeom.tl.geodesic(adata, 0)
    assert np.isfinite(adata.obs["geom_ae_curvature"]).all() and scgeom.tl.geodesic(adata, 0, 0).length == 0
    assert scgeom.tl.areas(adata, "type")["decoded"].sum() == pytest.approx(1)
    assert scgeom.pl.grid(adata, show=False).has_data()
