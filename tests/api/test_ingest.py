import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from helpers import blobs, counts, counts_adata, pca_adata, snapshot
from scipy import sparse
from scipy.spatial.distance import cdist

import scgeom

COUNTS = counts(480)
BASES = ["geom_ae", "umap", "tsne"]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    adata = counts_adata(sparse.csr_matrix(COUNTS[:390]))
    scgeom.pp.recipe_pbmc(adata, n_top_genes=400)
    scgeom.tl.geom_ae(adata)
    scgeom.tl.umap_torch(adata)
    scgeom.tl.tsne_torch(adata, geometry=False)
    adata.write_h5ad(path := tmp_path_factory.mktemp("reference") / "a.h5ad")
    return ad.read_h5ad(path)


def placed(query, reference, basis="geom_ae", **options):
    return scgeom.tl.ingest(query, reference, basis=basis, copy=True, **options).obsm[f"X_{basis}"]


@pytest.mark.parametrize("basis", BASES)
def test_cells_land_with_their_kind_whatever_their_batch(reference, basis):
    query, before, z = counts_adata(COUNTS[390:]), snapshot(reference), reference.obsm[f"X_{basis}"]
    scgeom.tl.ingest(query, reference, basis=basis, obs="type")
    assert (query.obs["type_transferred"] == query.obs["type"]).all() and query.obs["type_confidence"].min() > 0.9
    beside = np.linalg.norm(query.obsm[f"X_{basis}"][:, None] - z, axis=2).argmin(1)
    assert (beside % 3 == np.arange(90) % 3).all() and (query.obs[f"{basis}_novelty"] > 1).mean() < 0.2
    for rows in (slice(7, 8), slice(0, None, 3)):
        np.testing.assert_allclose(placed(query[rows], reference, basis), query.obsm[f"X_{basis}"][rows], atol=1e-3)
    np.testing.assert_allclose(placed(counts_adata(COUNTS[:20]), reference, basis), z[:20], atol=0.02 * np.ptp(z))
    assert snapshot(reference) == before


def test_genes_are_matched_by_name(reference, caplog):
    query = counts_adata(COUNTS[390:])
    expected, wider = placed(query, reference), counts_adata(np.c_[COUNTS[390:], COUNTS[390:, :50]])
    np.testing.assert_allclose(placed(wider[:, ::-1], reference), expected, atol=1e-3)
    cut = reference[:, reference.var["highly_variable"]].copy()
    np.testing.assert_allclose(placed(query, cut), expected, atol=1e-3)
    fewer = placed(query[:, np.arange(1200) % 20 > 0], reference)
    assert "lacks" in caplog.text and np.linalg.norm(fewer - expected, axis=1).mean() < 0.05 * np.ptp(expected)
    with pytest.raises(ValueError, match="only .* of the 400"):
        placed(query[:, :300], reference)
    sc.pp.normalize_total(query)
    sc.pp.log1p(query)
    np.testing.assert_allclose(placed(query, reference), expected, atol=1e-3)
    query.X = (query.X - query.X.mean(0)).astype("f4")
    with pytest.raises(ValueError, match="layer="):
        placed(query, reference)


def test_a_new_type_is_novel(reference):
    query = counts_adata(counts(60, seed=1))
    with pytest.warns(UserWarning, match="batch effect"):
        scgeom.tl.ingest(query, reference)
    assert (query.obs["geom_ae_novelty"] > 1).mean() > 0.9


@pytest.mark.filterwarnings("ignore:zero-centering")
@pytest.mark.parametrize("steps", [0, 1, 2], ids=["all genes", "subset", "scaled"])
def test_a_scanpy_pca_is_repeated_on_new_cells(steps):
    def processed(x, target):
        adata = counts_adata(sparse.csr_matrix(x))
        sc.pp.normalize_total(adata, target_sum=target)
        sc.pp.log1p(adata)
        return adata

    reference = processed(COUNTS[:390], 1e4)
    if steps:
        sc.pp.highly_variable_genes(reference, n_top_genes=400, subset=True)
    if steps > 1:
        sc.pp.scale(reference, max_value=10)
    sc.pp.pca(reference, 10)
    scgeom.tl.geom_ae(reference, n_epochs=20)
    np.testing.assert_allclose(
        placed(processed(COUNTS[:30], 1e4), reference), reference.obsm["X_geom_ae"][:30], atol=1e-2
    )
    for query in (processed(COUNTS[:30], 1e6), counts_adata(COUNTS[:30])):
        z = reference.obsm["X_geom_ae"]
        assert np.abs(placed(query, reference) - z[:30]).mean() < (0.02 if steps else 1e-4) * np.ptp(z)


def test_a_shared_representation_and_an_overwritten_pca(reference):
    x, reference = blobs(400)[0], reference.copy()
    other, query = pca_adata(x[:300]), ad.AnnData(obsm={"X_scVI": x[300:]})
    other.obsm["X_scVI"] = other.obsm.pop("X_pca")
    scgeom.tl.umap_torch(other, use_rep="X_scVI")
    with pytest.raises(ValueError, match="use_rep"):
        placed(query, other, "umap")
    for _ in range(2):
        scgeom.tl.ingest(query, other, basis="umap", obs="type", use_rep="X_scVI")
    assert (query.obs["type"].cat.codes == np.arange(100) % 4).mean() > 0.95 and "type_transferred" not in query.obs

    reference.obsm["X_pca"] = reference.obsm["X_pca"][:, ::-1].copy()
    for basis in ("geom_ae", "tsne"):
        with pytest.raises(ValueError, match="has changed"):
            placed(counts_adata(COUNTS[390:]), reference, basis)
    with pytest.raises(ValueError, match="do not reproduce"):
        placed(counts_adata(COUNTS[390:]), reference, "pca", key_added="X_new")


def test_counts_land_on_an_integrated_map_through_the_uncorrected_pcs():
    x, batch = counts(450), np.arange(450) // 3 % 2
    x[batch == 1, :100] += np.random.default_rng(0).poisson(3, (225, 100))
    reference, query = counts_adata(x[:360]), counts_adata(x[360:])
    scgeom.pp.recipe_pbmc(reference, n_pcs=10)
    pcs = reference.obsm["X_pca"]
    reference.obsm["X_harmony"] = pcs - np.stack([pcs[batch[:360] == b].mean(0) for b in (0, 1)])[batch[:360]]
    scgeom.tl.geom_ae(reference, use_rep="X_harmony", n_epochs=60)
    with pytest.raises(ValueError, match="uncorrected=True"):
        scgeom.tl.ingest(query, reference)
    scgeom.tl.ingest(query, reference, obs="type", uncorrected=True)
    beside = cdist(query.obsm["X_geom_ae"], reference.obsm["X_geom_ae"]).argmin(1)
    assert (beside % 3 == np.arange(90) % 3).all() and (query.obs["type_transferred"] == query.obs["type"]).all()
