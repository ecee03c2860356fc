"""Graphs, and the maps that are made from them."""

import numpy as np
import pytest
import scanpy as sc
from helpers import blobs, pca_adata, recall, snapshot
from scipy import sparse

import scgeom

pytestmark = pytest.mark.filterwarnings("ignore::ImportWarning")
X = blobs()[0]


def umap(adata, **options):
    scgeom.tl.umap_torch(adata, **{"maxiter": 100, "geometry": False} | options)
    return adata.obsm["X_umap"]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_graph_is_scanpy_s(metric):
    ours, theirs = pca_adata(), pca_adata()
    scgeom.pp.neighbors(ours, 10, 8, metric=metric, key_added="k")
    sc.pp.neighbors(theirs, 10, 8, use_rep="X_pca", metric=metric, key_added="k")
    for name in ("k_distances", "k_connectivities"):
        assert type(ours.obsp[name]) is sparse.csr_matrix and abs(ours.obsp[name] - theirs.obsp[name]).max() < 1e-3
    assert ours.uns["k"]["params"].items() <= (theirs.uns["k"]["params"] | {"random_state": 0}).items()


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_scanpy_s_tools_run_on_it(tmp_path):
    adata = pca_adata()
    scgeom.pp.neighbors(adata)
    sc.tl.leiden(adata, resolution=0.1, flavor="igraph", n_iterations=2)
    assert len(adata.obs.groupby(["leiden", "type"], observed=True)) == 4
    sc.tl.diffmap(adata)
    scgeom.pp.neighbors(adata, 90)  # PAGA needs an edge between groups
    sc.tl.paga(adata, "leiden")
    with pytest.raises(KeyError, match="sc.pl.paga"):
        umap(adata, init_pos="paga")
    adata.uns["paga"]["pos"] = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]])
    z = umap(adata, init_pos="paga")
    assert np.corrcoef(z[:, 0], adata.obs["leiden"].cat.codes >= 2)[0, 1] > 0.9
    assert sc.pl.umap(adata, show=False).has_data() and set(adata.uns["umap"]["params"]) >= {"a", "b"}
    adata.write_h5ad(tmp_path / "a.h5ad")


def test_a_stored_graph_is_used_and_explicit_keywords_build_another():
    adata = pca_adata()
    adata.obsm["other"] = np.random.default_rng(0).permutation(X)
    scgeom.pp.neighbors(adata, use_rep="other")
    graph = adata.obsp["connectivities"].copy()
    assert recall(adata.obsm["other"], umap(adata)) > 0.4 and recall(X, umap(adata, use_rep="X_pca")) > 0.4
    assert (adata.obsp["connectivities"] != graph).nnz == 0


def test_a_graph_of_one_s_own_with_uneven_rows():
    adata, ring = pca_adata(), np.random.default_rng(0).permutation(300)
    graph = sparse.diags([1.0] * 3, [1, 2, 3], (300, 300), "lil")
    graph[5], graph[:, 5] = 0, 0
    adata.obsp["mine"], adata.uns["k"] = graph.tocsr()[ring][:, ring], {"connectivities_key": "mine"}
    assert recall(ring[:, None], umap(adata, neighbors_key="k", maxiter=500), 6) > 0.6
    with pytest.raises(KeyError, match="'k'"):
        umap(adata, neighbors_key="kk")


@pytest.mark.parametrize("build", [scgeom.pp.neighbors, sc.pp.neighbors])
def test_a_cut_graph_is_not_used(build, caplog):
    adata = pca_adata()
    build(adata, use_rep="X_pca", n_neighbors=10)
    umap(adata[::-1].copy())
    assert not caplog.text
    np.testing.assert_array_equal(umap(adata[::3].copy()), umap(pca_adata(X[::3]), n_neighbors=10))
    assert "fresh" in caplog.text


def test_a_graph_of_overwritten_data_is_not_used(caplog):
    adata = pca_adata()
    scgeom.pp.neighbors(adata)
    adata.obsm["X_pca"] = X[::-1].copy()
    assert recall(X[::-1], umap(adata)) > 0.4 and "has changed" in caplog.text


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (scgeom.pp.neighbors, {"n_neighbors": 301}, "2 to 300"),
        (scgeom.pp.neighbors, {"metric": "cosin"}, "cosine"),
        (scgeom.tl.umap_torch, {"n_neighbors": 301}, "2 to 300"),
        (scgeom.tl.umap_torch, {"min_dist": 2}, "spread"),
        (scgeom.tl.umap_torch, {"init_pos": "X_pac"}, "X_pca"),
        (scgeom.tl.umap_torch, {"key_added": "notes"}, "would be lost"),
        (scgeom.tl.tsne_torch, {"perplexity": 300}, "1 to 299"),
        (scgeom.tl.tsne_torch, {"init_pos": X[:5, :2]}, "shape"),
        (scgeom.tl.tsne_torch, {"method": "fft", "n_components": 3}, "2-D"),
    ],
)
def test_impossible_values(call, options, message):
    adata = pca_adata()
    adata.uns["notes"] = "mine"
    before = snapshot(adata)
    with pytest.raises((ValueError, KeyError), match=message):
        call(adata, **options)
    assert snapshot(adata) == before


@pytest.mark.parametrize("start", ["spectral", "random", "X_pca"])
def test_tsne_starts(start):
    adata = pca_adata()
    scgeom.tl.tsne_torch(adata, init_pos=start, geometry=False)
    assert recall(X, adata.obsm["X_tsne"]) > 0.55 and 0 < adata.uns["tsne"]["kl_divergence"] < 0.6


def test_scanpy_s_map_keeps_its_input_when_the_graph_moves_to_other_data():
    adata = pca_adata()
    adata.obsm["X_harmony"] = X[:, :5] - X[:, 5:]
    scgeom.pp.neighbors(adata, n_pcs=8)
    sc.tl.umap(adata, maxiter=1)
    scgeom.pp.neighbors(adata, use_rep="X_harmony")
    assert scgeom.tl.areas(adata, "type", "umap").attrs["space"] == 'obsm["X_pca"][:, :8]'
    sc.tl.umap(adata, maxiter=1)
    assert scgeom.tl.areas(adata, "type", "umap").attrs["space"] == 'obsm["X_harmony"]'
