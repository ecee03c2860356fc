"""Sizes of groups, and maps that are resized to them."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import nearest, recall, size
from scipy.spatial.distance import cdist, pdist

import scgeom

SPREADS = np.array([1, 0.5, 1.5, 1])


def cells(counts=(600, 200, 100, 150), seed=0):
    """Four clouds, drawn by their first two features with room in proportion to their cells. Two of them touch."""
    rng, labels = np.random.default_rng(seed), np.repeat(range(4), counts)
    noise = rng.normal(size=(len(labels), 12)) * np.geomspace(2, 0.6, 12)
    x = 30 * np.eye(12)[2 + labels] + noise * SPREADS[labels, None]
    places = np.array([[0, 0], [8, 0], [0, 30], [30, 30]])
    z = places[labels] + noise[:, :2] * np.sqrt([1, 1 / 3, 1 / 6, 1 / 4])[labels, None]
    obs = pd.DataFrame({"type": pd.Categorical.from_codes(labels, list("abcd"))}).rename(index=str)
    return ad.AnnData(obs=obs, obsm={"X_pca": x.astype("f4"), "X_umap": z.astype("f4")})


def ratios(adata, slot):
    found = [
        size(part.obsm[slot]) / size(part.obsm["X_pca"]) for part in (adata[adata.obs["type"] == t] for t in "abcd")
    ]
    return np.array(found) / np.exp(np.log(found) @ adata.obs["type"].value_counts(sort=False) / adata.n_obs)


def test_the_ratio_is_that_of_sizes_relative_to_the_average_cell():
    table = scgeom.tl.areas(adata := cells(), "type", "umap")
    np.testing.assert_allclose(table["ratio"], ratios(adata, "X_umap"), rtol=1e-4)
    np.testing.assert_allclose(table["size"], SPREADS**2 / (SPREADS**2).sum(), rtol=0.12)
    assert (
        table["decoded"].isna().all()
        and 'obsm["X_pca"]' in repr(table[["ratio"]])
        and list(adata.obsm) == ["X_pca", "X_umap"]
    )
    assert 'obsm["X_pca"]' in scgeom.pl.areas(adata, "umap", groupby="type", show=False).get_xlabel()


def test_size_needs_no_map_and_ignores_abundance():
    adata = cells()
    adata.obsm["X_other"] = adata.obsm["X_pca"][:, 5:7].copy()
    whole, other = (scgeom.tl.areas(adata, "type", basis)["size"] for basis in ("umap", "other"))
    thinned = scgeom.tl.areas(adata[(adata.obs["type"] != "a") | (np.arange(1050) % 5 == 0)], "type", "umap")["size"]
    assert whole.equals(other) and thinned["a"] == pytest.approx(whole["a"], rel=0.15)


def test_a_group_on_two_islands_is_the_sum_of_both():
    adata = cells()
    adata.obs["merged"], adata.obs["second"] = (
        adata.obs["type"].map(dict(zip("abcd", "abcc"))),
        adata.obs["type"] == "d",
    )
    apart, merged = (scgeom.tl.areas(adata, column, "umap") for column in ("type", "merged"))
    np.testing.assert_allclose(
        merged.loc["c", ["shown", "size"]], apart.loc[["c", "d"], ["shown", "size"]].sum(), rtol=1e-4
    )
    split = scgeom.tl.areas(adata, "merged", "umap", split_by="second")
    assert split.index[-1] == ("c", True) and split.equals(scgeom.tl.areas(adata, ["merged", "second"], "umap"))
    np.testing.assert_allclose(split["ratio"], apart["ratio"])


def test_groups_that_overlap_do_not_share_by_their_numbers_and_tiny_ones_get_nan():
    adata = cells()[:600].copy()
    adata.obs["draw"] = np.where(np.arange(600) < 5, "tiny", np.where(np.arange(600) % 4, "many", "few"))
    table = scgeom.tl.areas(adata, "draw", "umap")
    assert (
        table.loc["few", "shown"] == pytest.approx(0.5, abs=0.06)
        and table.loc["tiny", "shown":"ratio_high"].isna().all()
    )


def test_intervals_cover_in_repeated_samples():
    true = scgeom.tl.areas(cells([9000, 3000, 1500, 2250]), "type", "umap")
    tables = [scgeom.tl.areas(cells([240, 80, 40, 60], seed), "type", "umap") for seed in range(1, 41)]
    for column in ("shown", "size", "ratio"):
        covered = [true[column].between(table[f"{column}_low"], table[f"{column}_high"]) for table in tables]
        assert 0.9 <= np.mean(covered) < 1


@pytest.mark.parametrize(("groupby", "limit"), [("type", 1.06), (None, 1.3)])
def test_a_resized_map_has_true_sizes_and_the_same_neighbours(groupby, limit):
    adata = cells()
    scgeom.tl.resize(adata, "umap", groupby=groupby, geometry=False)
    z, resized, island = (
        adata.obsm["X_umap"],
        adata.obsm["X_umap_resized"],
        adata.obs["type"].cat.codes.clip(1).to_numpy(),
    )
    assert (
        np.abs(np.log(ratios(adata, "X_umap"))).max()
        > 2
        > np.log(limit)
        > np.abs(np.log(ratios(adata, "X_umap_resized"))).mean()
    )
    assert recall(z, resized) > 0.85 and np.mean(island[nearest(resized, 1)[:, 0]] == island) > 0.995
    before, after = (np.array([points[island == label].mean(0) for label in (1, 2, 3)]) for points in (z, resized))
    steps = [np.diff(centres, axis=0) for centres in (before, after)]
    assert cdist(*steps, "cosine").diagonal().max() < 0.1


def test_a_resized_map_is_a_map_like_any_other():
    adata = cells()
    adata.obsm["X_scVI"] = adata.obsm.pop("X_pca")
    scgeom.tl.resize(adata, "umap", groupby="type", use_rep="X_scVI")
    assert np.abs(np.log(scgeom.tl.areas(adata, "type", "umap_resized")["ratio"])).max() < 0.1
    assert np.isfinite(scgeom.tl.quality(adata, "umap_resized")).all().all()
    assert "resized" in scgeom.pl.det_heatmap(adata, "umap_resized", show=False).get_xlabel()
    query = ad.AnnData(obsm={"X_scVI": adata.obsm["X_scVI"][::50]})
    scgeom.tl.ingest(query, adata, basis="umap_resized", use_rep="X_scVI")
    np.testing.assert_array_equal(query.obsm["X_umap_resized"], adata.obsm["X_umap_resized"][::50])
    alone = scgeom.tl.resize(adata[:600], "umap", groupby="type", use_rep="X_scVI", geometry=False, copy=True)
    np.testing.assert_array_equal(alone.obsm["X_umap_resized"], alone.obsm["X_umap"])


def test_resizing_does_not_tear_a_sparse_population_apart():
    adata, rng = cells((3000, 200, 100, 150)), np.random.default_rng(0)
    sparse_one = (adata.obs["type"] == "c").to_numpy()
    adata.obsm["X_umap"][sparse_one] = rng.uniform([0, 30], [5, 34], (100, 2))  # a tenth as dense as the largest
    scgeom.tl.resize(adata, "umap", groupby="type", geometry=False)
    z, resized = (adata.obsm[key][sparse_one] for key in ("X_umap", "X_umap_resized"))
    assert np.corrcoef(pdist(z), pdist(resized))[0, 1] > 0.999
    assert np.abs(np.log(ratios(adata, "X_umap_resized"))).max() < 0.15
