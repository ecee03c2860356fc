"""No call replaces or drops what it did not write, and none works from data that has changed."""

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from helpers import blobs, counts, counts_adata, pca_adata, snapshot
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

import scgeom

pytestmark = pytest.mark.filterwarnings("ignore::ImportWarning")
X = blobs()[0]


def umap(adata, **options):
    scgeom.tl.umap_torch(adata, **{"maxiter": 20, "geometry": False} | options)
    return adata.obsm["X_umap"]


def ingest(query, reference, **options):
    scgeom.tl.ingest(query, reference, **{"use_rep": "X_pca", "obs": "type"} | options)


def test_ingest_replaces_only_its_own_results(mapped):
    query = pca_adata(X[:40])
    query.obs["type"], query.obs["type_confidence"], query.obs["geom_ae_novelty"] = "mine", 0.1, 0.2
    mine = query.obs.copy()
    for _ in range(2):
        ingest(query, mapped)
    assert query.obs[mine.columns].equals(mine)
    assert set(query.obs) - set(mine) == {"geom_ae_novelty_1", "type_transferred", "type_transferred_confidence"}
    query.obs.loc["cell0", "type_transferred"] = "b"  # curated by hand, so now the user's
    ingest(query, mapped)
    assert query.obs.loc["cell0", ["type_transferred", "type_transferred_1"]].tolist() == ["b", "a"]


def test_ingest_keeps_the_query_s_map_model_and_pcs(mapped):
    query = mapped[:60].copy()
    before = snapshot(query)
    for basis in ("geom_ae", "pca"):
        with pytest.raises(ValueError, match="key_added"):
            ingest(query, mapped, basis=basis)
    assert snapshot(query) == before
    ingest(query, mapped, key_added="X_placed")
    np.testing.assert_allclose(query.obsm["X_placed"], query.obsm["X_geom_ae"], atol=1e-4)
    assert "placed_novelty" in query.obs and scgeom.get.model(query).transform(X[:2]).shape == (2, 2)


def test_geometry_keeps_the_encoder_and_other_results(mapped):
    scgeom.tl.quality(mapped), scgeom.tl.curvature(mapped)
    kept = mapped.obs[["geom_ae_recall", "geom_ae_curvature"]].copy()
    scgeom.tl.geometry(mapped, "geom_ae")
    assert mapped.obs[kept.columns].equals(kept)
    np.testing.assert_allclose(scgeom.get.model(mapped).transform(X), mapped.obsm["X_geom_ae"], atol=1e-4)
    scgeom.tl.geom_ae(mapped, n_epochs=1)
    assert not set(kept) & set(mapped.obs) and set(mapped.obsm) == {"X_pca", "X_geom_ae"}


def test_the_user_s_columns_and_maps_survive():
    adata = pca_adata()
    adata.obs["umap_recall"], adata.obs["umap_residual"], adata.obsm["X_umap"] = 0.5, 0.25, X[:, 2:4].copy()
    with pytest.raises(ValueError, match="umap_residual.*key_added"):
        umap(adata, geometry=True)
    for seed in range(2):
        umap(adata, random_state=seed)
        scgeom.tl.quality(adata, "umap")
    assert (adata.obs[["umap_recall", "umap_residual"]] == [0.5, 0.25]).all().all() and "umap_recall_1" in adata.obs
    assert set(adata.obsm) == {"X_pca", "X_umap", "X_umap_old"} and np.array_equal(adata.obsm["X_umap_old"], X[:, 2:4])
    adata.obsp["k_distances"] = sparse.identity(300, format="csr")
    with pytest.raises(ValueError, match="would be lost"):
        scgeom.pp.neighbors(adata, key_added="k")


def test_geometry_can_be_fitted_again_after_concat(mapped):
    both = ad.concat([mapped[:100], mapped[100:]])
    scgeom.tl.geometry(both, "geom_ae")
    assert list(both.obs) == list(mapped.obs)


def test_standardize_loses_nothing():
    x = counts() * np.random.default_rng(0).uniform(0.7, 1.3, (300, 1200)).astype("f4")
    adata = counts_adata(x.copy())
    adata.obsm["X_umap"] = X[:, :2].copy()
    with pytest.raises(ValueError, match="would be lost"):
        scgeom.pp.standardize(adata, key_added="X_umap")
    scgeom.pp.standardize(adata)
    np.testing.assert_array_equal(adata.layers["counts"], x)
    part = adata[:100].copy()
    scgeom.pp.standardize(part)
    record = part.uns["scgeom_standardize"]["X"]
    np.testing.assert_allclose(part.X * record["scale"] + record["mean"], x[:100], atol=1e-3)


@pytest.mark.parametrize("build", [scgeom.pp.neighbors, sc.pp.neighbors])
@pytest.mark.parametrize("moved", [slice(7, 8), slice(0, None, 4)], ids=["one cell", "a group, rigidly"])
def test_a_graph_is_not_used_once_its_input_has_moved(build, moved, caplog):
    if build is sc.pp.neighbors and moved.step:
        moved = slice(0, None, 8)  # moving a whole island leaves every stored distance, and so the graph, true
    adata = pca_adata(X.copy())
    build(adata, use_rep="X_pca")
    adata.uns["neighbors"]["params"].pop("use_rep")  # as scanpy leaves it by default
    adata.obsm["X_pca_before"] = np.c_[X, 0 * X]
    adata.obsm["X_pca"][moved] += 0.05
    np.testing.assert_array_equal(umap(adata), umap(pca_adata(adata.obsm["X_pca"])))
    assert "has changed" in caplog.text


def test_a_graph_in_a_metric_that_scgeom_lacks_is_checked_too():
    adata = pca_adata()
    sc.pp.neighbors(adata, use_rep="X_pca", metric="chebyshev")
    umap(adata)
    adata.obsm["X_pca"] = X[::-1].copy()
    with pytest.warns(UserWarning, match="has changed"):
        umap(adata)


def test_a_change_to_one_cell_is_noticed_in_a_map(mapped):
    mapped.obsm["X_pca"] = X.copy()
    mapped.obsm["X_pca"][1, 9] += 1e-4
    with pytest.raises(ValueError, match="has changed"):
        ingest(pca_adata(X[:5]), mapped)


@pytest.mark.parametrize("key", ["umap", "geom_ae"])
def test_a_flipped_map_keeps_its_input(key):
    adata = pca_adata()
    adata.obsm["X_harmony"] = X[:, :5].copy()
    umap(adata, use_rep="X_harmony") if key == "umap" else scgeom.tl.geom_ae(adata, use_rep="X_harmony", n_epochs=5)
    expected = scgeom.tl.quality(adata := adata[::2].copy(), key)["knn"].item()
    adata.obsm[f"X_{key}"] = 3 * adata.obsm[f"X_{key}"][:, ::-1]
    assert scgeom.tl.quality(adata, key)["knn"].item() == pytest.approx(expected, abs=1e-3)


def test_scanpy_s_tsne_is_measured_against_its_own_input():
    adata = pca_adata()
    adata.obsm["X_harmony"], adata.obsm["X_tsne"] = X[:, 5:].copy(), X[:, :2].copy()
    adata.uns["tsne"] = {"params": {"perplexity": 30}}
    scgeom.pp.neighbors(adata, use_rep="X_harmony")
    assert scgeom.tl.quality(adata, "tsne").equals(scgeom.tl.quality(adata, "tsne", use_rep="X_pca"))


def test_scanpy_sees_only_the_keywords_that_were_passed():
    adata = pca_adata()
    scgeom.pp.neighbors(adata)
    assert not {"use_rep", "n_pcs"} & set(adata.uns["neighbors"]["params"])


def test_a_balanced_graph_is_laid_out_as_it_is():
    batch = np.arange(300) // 4 % 2
    adata = pca_adata(x := X + 6 * batch[:, None].astype("f4"))
    sides = [np.flatnonzero(batch == side) for side in (0, 1)]
    near = np.hstack([rows[NearestNeighbors(n_neighbors=4).fit(x[rows]).kneighbors(x)[1]] for rows in sides])
    lengths = np.linalg.norm(x[near] - x[:, None], axis=2)
    lengths[::10, 2:4] = 0  # as trimming leaves it
    graph = sparse.csr_matrix((lengths.ravel(), near.ravel(), np.arange(0, 2401, 8)), (300, 300))
    graph.eliminate_zeros()
    adata.obsp.update(distances=graph, connectivities=(graph + graph.T > 0).astype("f4"))
    adata.uns["neighbors"] = {"params": {"n_neighbors": 8, "method": "umap", "metric": "euclidean"}}
    expected = scgeom.UMAP(max_iter=20).fit_transform(x, graph=adata.obsp["connectivities"])
    np.testing.assert_array_equal(umap(adata), expected)


def test_another_tool_s_graph_on_x_needs_no_pca():
    adata = ad.AnnData(blobs(d=60)[0])
    sc.pp.neighbors(adata, use_rep="X")
    del adata.uns["neighbors"]["params"]["use_rep"]
    umap(adata)
    assert list(adata.obsm) == ["X_umap"] and adata.uns["scgeom"]["umap"]["input"] == {"use_rep": "X"}


def test_genes_can_be_named_by_their_symbols(mapped):
    adata = ad.AnnData(counts(300, 20), obs=mapped.obs, obsm=dict(mapped.obsm), uns=mapped.uns)
    adata.var["symbol"] = [f"S{i}" for i in range(20)]
    z, by = adata.obsm["X_geom_ae"][:4], {"gene_symbols": "symbol"}
    found = scgeom.get.decoded(adata, z, genes=["S3"], **by)
    assert found["S3"].tolist() == scgeom.get.decoded(adata, z, genes=["3"])["3"].tolist()
    assert set(scgeom.get.changing_genes(adata, z, **by).index) == set(adata.var["symbol"])
    assert list(scgeom.tl.geodesic(adata, 0, 4, genes=["S3"], **by).expression) == ["S3"]
    assert "S3" in scgeom.pl.gene_gradient(adata, gene="S3", show=False, **by).get_title()
    with pytest.raises(KeyError, match='gene_symbols="symbol"'):
        scgeom.get.decoded(adata, z, genes=["S3"])
