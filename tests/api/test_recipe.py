import anndata as ad
import dask.array as da
import numpy as np
import pytest
import scanpy as sc
from helpers import counts, counts_adata, pca_adata, reference, snapshot
from scipy import sparse
from sklearn.decomposition import PCA

import scgeom

COUNTS = counts()


@pytest.fixture(scope="module")
def done():
    return scgeom.pp.recipe_pbmc(counts_adata(), copy=True)


def test_equals_the_steps_in_scanpy_and_loses_nothing(done):
    theirs = counts_adata()
    sc.pp.normalize_total(theirs)
    sc.pp.log1p(theirs, base=2)
    np.testing.assert_allclose(done.X.toarray(), theirs.X.toarray(), atol=1e-5)
    np.testing.assert_array_equal(done.layers["counts"].toarray(), COUNTS)
    chosen = done.var["highly_variable"].to_numpy()
    pca = PCA(50, svd_solver="full").fit(theirs.X.toarray()[:, chosen].astype(float))
    np.testing.assert_allclose(done.obsm["X_pca"], pca.transform(theirs.X.toarray()[:, chosen]), atol=5e-3)
    np.testing.assert_allclose(done.uns["pca"]["variance_ratio"], pca.explained_variance_ratio_, rtol=1e-4)
    assert (chosen.sum(), done.uns["log1p"]["base"], done.varm["PCs"][~chosen].any()) == (1000, 2, False)


def test_selection_equals_bisection():
    seen = (COUNTS > 0).sum(0)
    level = np.log2(np.maximum(COUNTS, 1)).sum(0) / np.maximum(seen, 1)
    low, high = 0, 10
    for _ in range(40):
        passed = (seen >= 10) & (1 - seen / len(COUNTS) > np.exp(-1.5 * (level - (low + high) / 2)) + 0.02)
        if passed.sum() == 200:
            break
        low, high = ((low + high) / 2, high) if passed.sum() > 200 else (low, (low + high) / 2)
    chosen = scgeom.pp.select_genes(counts_adata(), n_top_genes=200, copy=True).var["highly_variable"]
    np.testing.assert_array_equal(chosen, passed)


def test_batches_and_masks_steer_the_selection():
    x = COUNTS.copy()
    x[:, :20] = np.where(np.arange(300)[:, None] < 150, 40, 0)
    adata = counts_adata(x)
    adata.obs["batch"], adata.var["allowed"] = np.arange(300) < 150, np.arange(1200) >= 10
    for options, chosen in [({}, 20), ({"batch_key": "batch"}, 0), ({"mask_var": "allowed"}, 10)]:
        scgeom.pp.select_genes(adata, n_top_genes=100, **options)
        assert (adata.var["highly_variable"][:20].sum(), adata.var["highly_variable"].sum()) == (chosen, 100)


@pytest.mark.parametrize(("seed", "error"), [("zero", TypeError), (-1, ValueError)])
def test_an_invalid_seed_is_refused_although_none_is_used(seed, error):
    with pytest.raises(error, match="random_state must be"):
        scgeom.pp.recipe_pbmc(counts_adata(), random_state=seed)


def test_redone_on_a_subset_equals_a_fresh_run(done):
    subset, fresh = done[::2], counts_adata()[::2].copy()
    before = snapshot(done)
    scgeom.pp.recipe_pbmc(subset, layer="counts", n_top_genes=300)
    scgeom.pp.recipe_pbmc(fresh, n_top_genes=300)
    np.testing.assert_allclose(subset.obsm["X_pca"], fresh.obsm["X_pca"], atol=1e-4)
    np.testing.assert_allclose(subset.X.toarray(), fresh.X.toarray())
    assert snapshot(done) == before


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        sparse.csc_matrix,
        sparse.csr_array,
        lambda x: x.astype(np.uint16),
        lambda x: x.astype(np.float16),
        lambda x: sparse.csc_array(x.astype(np.int64)),
        lambda x: da.from_array(x, chunks=(70, 500)),
        lambda x: da.from_array(x, chunks=(70, -1)).map_blocks(sparse.csr_matrix),
    ],
)
def test_any_form_of_the_counts(done, form):
    adata = counts_adata(form(COUNTS))
    scgeom.pp.recipe_pbmc(adata)
    np.testing.assert_allclose(adata.obsm["X_pca"], done.obsm["X_pca"], atol=5e-3)
    logged = adata.X.compute() if isinstance(adata.X, da.Array) else adata.X
    np.testing.assert_allclose(sparse.csr_matrix(logged).toarray(), done.X.toarray(), atol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_backed_x_stays_on_disk(done, form, tmp_path):
    counts_adata(form(COUNTS)).write_h5ad(tmp_path / "a.h5ad")
    adata = ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
    scgeom.pp.recipe_pbmc(adata)
    np.testing.assert_allclose(adata.obsm["X_pca"], done.obsm["X_pca"], atol=5e-3)
    assert adata.isbacked and "log1p" not in adata.uns
    adata.file.close()


def normalised(x, total=1e4):
    return x / x.sum(1, keepdims=True) * total


@pytest.mark.parametrize(
    "process",
    [
        np.log1p,
        lambda x: np.log1p(normalised(x)),
        lambda x: np.log2(1 + normalised(x, 1e6))[:, :300],
        lambda x: np.log1p(normalised(x * np.random.default_rng(0).uniform(0.5, 1, x.shape)))[:, :300],
        lambda x: x - x.mean(0),
        lambda x: np.log1p(x) / (np.log1p(x).std(0) + 1e-9),
    ],
)
def test_processed_values_are_refused(process):
    adata = counts_adata(process(COUNTS))
    before = snapshot(adata)
    with pytest.raises(ValueError, match="layer="):
        scgeom.pp.recipe_pbmc(adata)
    assert snapshot(adata) == before


def test_second_call_points_to_the_counts(done):
    with pytest.raises(ValueError, match='layer="counts"'):
        scgeom.pp.recipe_pbmc(done.copy())


@pytest.mark.parametrize("ceiling", [15, np.inf])
def test_fractional_counts_are_accepted(ceiling):
    x = COUNTS[:, COUNTS.max(0) < ceiling]
    adata = counts_adata(x * np.random.default_rng(0).uniform(0.7, 1.2, x.shape))
    scgeom.pp.recipe_pbmc(adata)
    assert np.isfinite(adata.obsm["X_pca"]).all()


def test_other_counts_are_never_lost():
    adata = counts_adata()
    adata.layers["counts"] = adata.X * 2
    for layer in (None, "counts"):
        with pytest.raises(ValueError, match="would be lost"):
            scgeom.pp.recipe_pbmc(adata, layer=layer)
    adata.layers["spliced"] = adata.layers.pop("counts")
    adata.raw = adata
    scgeom.pp.recipe_pbmc(adata, layer="spliced")
    np.testing.assert_array_equal(adata.layers["counts"].toarray(), COUNTS)
    np.testing.assert_array_equal(adata.raw.X.toarray(), COUNTS)


def test_empty_cells_are_kept_and_reported():
    adata = counts_adata(COUNTS * (np.arange(300) % 100 != 5)[:, None])
    with pytest.warns(UserWarning, match="3 cells have no counts.*cell5"):
        scgeom.pp.recipe_pbmc(adata)
    assert adata.n_obs == 300 and np.isfinite(adata.obsm["X_pca"]).all() and np.isfinite(adata.X).all()


@pytest.mark.parametrize("n", [3, 30])
def test_defaults_adapt_to_few_cells_but_explicit_values_do_not(n, caplog):
    assert scgeom.pp.recipe_pbmc(counts_adata(COUNTS[:n]), copy=True).obsm["X_pca"].shape == (n, n - 1)
    assert "instead of 50" in caplog.text
    with pytest.raises(ValueError, match="n_pcs"):
        scgeom.pp.recipe_pbmc(counts_adata(COUNTS[:n]), n_pcs=50)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (COUNTS[:2], "at least 3"),
        (COUNTS[:, :0], "0 genes"),
        (COUNTS[[0] * 50], "identical"),
        (COUNTS * 0, "no counts"),
        (sparse.csr_matrix(np.where(np.arange(300)[:, None] % 100 == 7, np.nan, COUNTS)), "3 cells.*cell7"),
    ],
)
def test_unusable_counts(x, message):
    with pytest.raises(ValueError, match=message):
        scgeom.pp.recipe_pbmc(counts_adata(x))


def test_duplicate_and_non_ascii_names_can_be_saved(tmp_path):
    adata = counts_adata()
    adata.var_names = ["β/γ"] * 2 + list(adata.var_names[2:])
    scgeom.pp.recipe_pbmc(adata)
    adata.write_h5ad(tmp_path / "a.h5ad")
    with pytest.warns(UserWarning, match="not unique"):
        assert ad.read_h5ad(tmp_path / "a.h5ad").uns["scgeom_recipe"]["genes"][1] == "β/γ"


def test_real_counts_pass_and_their_logs_do_not():
    adata = ad.read_h5ad(reference("data/pbmc3k.h5ad"))
    scgeom.pp.recipe_pbmc(adata)
    assert adata.var.loc[["LYZ", "GNLY", "PPBP"], "highly_variable"].all()
    with pytest.raises(ValueError, match="logged"):
        scgeom.pp.recipe_pbmc(ad.AnnData(adata.X[:, adata.var["highly_variable"].to_numpy()]))


def test_standardize_changes_what_gets_embedded_and_can_be_undone(done):
    adata = scgeom.pp.standardize(done, copy=True)
    np.testing.assert_allclose(adata.obsm["X_pca"].std(0, ddof=1), 1, rtol=1e-4)
    record = adata.uns["scgeom_standardize"]["X_pca"]
    np.testing.assert_allclose(adata.obsm["X_pca"] * record["scale"] + record["mean"], done.obsm["X_pca"], atol=1e-4)


def test_standardize_keeps_counts_sparsity_and_constant_features():
    adata = counts_adata()
    scgeom.pp.standardize(adata)
    np.testing.assert_allclose(adata.X.toarray().std(0, ddof=1), COUNTS.any(0), atol=1e-4)
    np.testing.assert_array_equal(adata.layers["counts"].toarray(), COUNTS)
    constant = scgeom.pp.standardize(pca_adata(np.c_[COUNTS[:, :3], np.full(300, 0.1)]), key_added="s", copy=True)
    np.testing.assert_allclose(constant.obsm["s"][:, 3], 0, atol=1e-6)


def test_following_a_graph_from_before_the_recipe_is_reported(caplog):
    adata = counts_adata()
    adata.obsm["X_harmony"] = np.random.default_rng(0).random((300, 5)) * [5, 3, 1, 1, 1]
    scgeom.pp.neighbors(adata, use_rep="X_harmony")
    scgeom.pp.recipe_pbmc(adata)
    assert not caplog.text
    scgeom.tl.geom_ae(adata, n_epochs=1)
    assert "new PCs" in caplog.text
    caplog.clear()
    scgeom.pp.neighbors(adata, use_rep="X_harmony")
    scgeom.tl.geom_ae(adata, n_epochs=1)
    assert not caplog.text
