"""New cells go through the steps that the reference went through. Its own cells must land on their own places."""

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from helpers import blobs, counts, counts_adata
from scipy import sparse

import scgeom

pytestmark = pytest.mark.filterwarnings("ignore:zero-centering", "ignore::numba.core.errors.NumbaPerformanceWarning")
COUNTS = counts(300, 600)


def recipe(adata, **options):
    scgeom.pp.recipe_pbmc(adata, **{"n_top_genes": 300, "n_pcs": 10} | options)


def logged(adata):
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)


def from_a_layer(adata):
    adata.layers["spliced"], adata.X = adata.X.copy(), adata.X[::-1].copy()
    recipe(adata, layer="spliced")


def pca_of_a_layer(adata):
    adata.layers["logs"] = np.log1p(1e4 * adata.X / adata.X.sum(1, keepdims=True))
    sc.pp.pca(adata, 10, layer="logs")


def rename(adata):
    adata.obs_names = [f"other{i}" for i in range(adata.n_obs)]


def pca(adata):
    sc.pp.pca(adata, 10)


standardize = scgeom.pp.standardize
PIPELINES = {
    "recipe": ([recipe], {}),
    "fewer PCs": ([recipe], {"n_pcs": 5}),
    "standardised PCs": ([recipe, standardize], {}),
    "standardised twice": ([recipe, standardize, standardize], {}),
    "standardised copy": ([recipe, lambda a: standardize(a, key_added="s")], {"use_rep": "s"}),
    "standardised, then made anew": ([recipe, standardize, lambda a: recipe(a, layer="counts")], {}),
    "recipe from a layer": ([from_a_layer], {}),
    "the recipe's X": ([recipe], {"use_rep": "X"}),
    "scanpy's PCA after the recipe": ([recipe, sc.pp.scale, pca], {}),
    "standardised genes": ([logged, standardize, pca], {}),
    "scanpy's PCA of a layer": ([pca_of_a_layer], {}),
}


def mapped(adata, **options):
    scgeom.tl.geom_ae(adata, n_epochs=2, **options)
    return adata


def own_places(query, reference, **options):
    """Whether `query`, the first cells of the reference, is put back where they are."""
    z, placed = reference.obsm["X_geom_ae"], scgeom.tl.ingest(query, reference, copy=True, **options)
    return np.abs(placed.obsm["X_geom_ae"] - z[: query.n_obs]).max() < 1e-3 * np.ptp(z)


@pytest.mark.parametrize("name", PIPELINES)
def test_counts_follow_the_reference_also_once_its_genes_are_reordered(name, tmp_path):
    reference, (steps, options) = counts_adata(COUNTS.copy()), PIPELINES[name]
    for step in steps:
        step(reference)
    mapped(reference, **options)[:, ::-1].copy().write_h5ad(tmp_path / "a.h5ad")
    reference = ad.read_h5ad(tmp_path / "a.h5ad")
    rename(reference)
    assert own_places(counts_adata(COUNTS[:30]), reference)
    assert own_places(counts_adata(COUNTS[:1]), reference)


@pytest.mark.parametrize("prepare", [[recipe], [logged, pca], [logged, sc.pp.scale, pca]])
def test_missing_genes_that_held_most_counts_do_not_make_cells_novel(prepare):
    x = counts(420, 600)
    x[:, :15] += np.random.default_rng(0).poisson(np.where(np.arange(420) % 3, 20, 200)[:, None], (420, 15))
    reference = counts_adata(x[:330])
    for step in prepare:
        step(reference)
    query = counts_adata(x[330:])[:, 15:].copy()
    scgeom.tl.ingest(query, mapped(reference), obs="type")
    assert (query.obs["type_transferred"] == query.obs["type"]).all()
    assert (query.obs["geom_ae_novelty"] > 1).mean() < 0.15


def test_markers_follow_their_layer_and_their_scaling():
    x = blobs()[0] * np.geomspace(1, 300, 10, dtype="f4") + 50
    whole = ad.AnnData(x, layers={"asinh": np.arcsinh(x / 100)})
    for options in ({}, {"layer": "asinh"}):
        reference = mapped(scgeom.pp.standardize(whole, copy=True, **options), **options)
        assert own_places(whole[:30], reference)
        scaled = scgeom.pp.standardize(whole[:30], copy=True, **options)
        assert own_places(scaled, reference) and own_places(
            ad.AnnData(reference.X[:30], layers={"asinh": reference.layers["asinh"][:30]}), reference
        )
    with pytest.raises(ValueError, match='layers."asinh".*query lacks'):
        own_places(ad.AnnData(x[:30]), reference)


def test_a_shared_space_follows_its_scaling():
    whole = ad.AnnData(obsm={"X_scVI": 5 * blobs()[0] + 20})
    reference = mapped(scgeom.pp.standardize(whole, use_rep="X_scVI", copy=True), use_rep="X_scVI")
    assert own_places(whole[:30], reference, use_rep="X_scVI")


def test_after_a_step_that_was_fitted_to_the_reference_cells_are_matched_by_their_counts():
    reference, query = counts_adata(COUNTS.copy()), counts_adata(COUNTS[:60].copy())
    logged(reference), logged(query)
    reference.raw = reference.copy()
    reference.X -= reference.X.mean(0)  # what regressing out a constant does
    sc.pp.scale(reference), pca(reference)
    reference = mapped(reference)
    assert own_places(query, reference)
    with pytest.raises(ValueError, match="raw can give them") as refusal:
        scgeom.pp.recover_counts(reference)
    exec(str(refusal.value).split("`")[1], names := {"adata": reference, "scgeom": scgeom})
    np.testing.assert_array_equal(names["adata"].layers["counts"].toarray(), COUNTS)
    reference.raw = None
    with pytest.raises(ValueError, match="regress_out"):
        own_places(query, reference)


def test_antibodies_change_nothing():
    tags = np.random.default_rng(0).poisson(3000 * np.eye(4)[np.arange(300) % 4])
    clean, mixed = counts_adata(COUNTS.copy()), counts_adata(sparse.csr_matrix(np.c_[tags, COUNTS]))
    mixed.var_names = [*"abcd", *clean.var_names]
    mixed.var["feature_types"] = ["Antibody Capture"] * 4 + ["Gene Expression"] * 600
    recipe(clean), recipe(mixed)
    np.testing.assert_allclose(mixed.obsm["X_pca"], clean.obsm["X_pca"], atol=1e-3)
    np.testing.assert_array_equal(mixed.layers["counts"][:, :4].toarray(), tags)
    assert own_places(counts_adata(COUNTS[:30]), mapped(mixed))


def test_logs_in_raw_keep_their_base():
    adata, expected = counts_adata(COUNTS.copy()), counts_adata(COUNTS.copy())
    adata.layers["counts"] = adata.X.copy()
    logged(adata)
    adata.raw = adata.copy()
    recipe(adata, layer="counts")
    sc.pp.normalize_total(expected), sc.pp.log1p(expected)
    assert adata.uns["log1p"]["base"] is None
    np.testing.assert_allclose(adata.X, expected.X, atol=1e-5)
    assert own_places(counts_adata(COUNTS[:30]), mapped(adata))


def test_advice_for_logs_leads_to_the_counts():
    adata = counts_adata(COUNTS.copy())
    adata.raw = adata.copy()
    logged(adata)
    with pytest.raises(ValueError, match=r"adata\.raw\.to_adata\(\)"):
        recipe(adata)
    recipe(adata := adata.raw.to_adata())
    np.testing.assert_array_equal(adata.layers["counts"], COUNTS)


def test_cells_as_columns_are_reported():
    with pytest.warns(UserWarning, match="transposed"):
        recipe(counts_adata(COUNTS + 1).T, n_top_genes=100)


def test_a_logged_sample_among_counts_is_reported():
    x = COUNTS.copy()
    x[::4] = np.log1p(1e4 * x[::4] / x[::4].sum(1, keepdims=True))
    with pytest.warns(UserWarning, match="logged values among"):
        recipe(counts_adata(x))
    recipe(reference := counts_adata(COUNTS.copy()))
    with pytest.raises(ValueError, match="recover_counts"):
        own_places(counts_adata(x), mapped(reference))


def test_a_layer_of_other_counts_is_not_taken_for_the_recipe_s_input():
    whole = counts_adata(COUNTS.copy())
    whole.layers.update(cleaned=COUNTS.copy(), counts=COUNTS + (np.arange(600) % 7 == 0))
    recipe(reference := whole.copy())
    assert own_places(whole[:30], mapped(reference))
