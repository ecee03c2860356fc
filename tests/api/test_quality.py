import runpy

import numpy as np
import pytest
from helpers import blobs, nearest, pca_adata, reference, snapshot
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

import scgeom


@pytest.mark.parametrize(("n", "rows"), [(12, None), (300, None), (2500, np.arange(5, 1000)), (9000, None)])
def test_agrees_with_the_yardstick(n, rows):
    x = blobs(n)[0] + 100
    z = np.tanh(x[:, :2] / 5 - 20) + x[:, 2:4] / 9
    if n > 15:
        expected = runpy.run_path(reference("tools/score.py"))["score"](x, z, rows)
        assert scgeom.quality.score(x, z, rows) == pytest.approx(expected, rel=1e-3, abs=0)
    perfect = scgeom.quality.score(x, x, rows)
    assert [perfect[name] for name in ("knn", "trust", "spearman", "knn15")] == pytest.approx([1] * 4, abs=2e-3)
    assert perfect["kl_0.1"] == perfect["stress"] == 0


def test_several_maps_with_labels(mapped):
    mapped.obsm["noise"] = np.random.default_rng(0).normal(size=(300, 2))
    mapped.obs.loc[mapped.obs_names[:20], "type"] = np.nan
    table = scgeom.tl.quality(mapped, ["geom_ae", "pca", "noise"], labels="type")
    assert table["mean_rank"].idxmin() == "geom_ae" and table.loc["noise", "mean_rank"] > 2.5
    assert table.loc["geom_ae", ["knn_accuracy", "ari"]].min() > 0.95 and table.loc["noise", "knn_accuracy"] < 0.4
    assert table.loc["geom_ae", "logdet_var"] == pytest.approx(mapped.obs["geom_ae_logdet"].var()) and np.isnan(
        table.loc["noise", "logdet_var"]
    )
    kept = (nearest(mapped.obsm["X_pca"], 15)[:, :, None] == nearest(mapped.obsm["X_geom_ae"], 15)[:, None]).any(2)
    np.testing.assert_allclose(mapped.obs["geom_ae_recall"], kept.mean(1), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"basis": ["pca", "umpa"]}, "X_pca"),
        ({"rows": [1, 1, 2]}, "rows"),
        ({"labels": "typ"}, "type"),
        ({"labels": [1]}, "300"),
    ],
)
def test_bad_input(options, message):
    adata = pca_adata()
    before = snapshot(adata)
    with pytest.raises((KeyError, ValueError), match=message):
        scgeom.tl.quality(adata, **{"basis": "pca"} | options)
    assert snapshot(adata) == before


def test_compare_shares_one_scale_and_stores_no_fit(mapped):
    mapped.obsm["bent"] = np.sinh(mapped.obsm["X_geom_ae"] / 3)
    before = mapped.obs.copy()
    drawn = [
        scgeom.pl.compare(mapped, ["geom_ae", "bent"], color="type", refit=refit, show=False) for refit in (False, True)
    ]
    own, bent = (ax.collections[0] for ax in drawn[0][4:])
    assert (
        len(drawn[0]) == 6 and own.get_clim() == bent.get_clim() and bent.get_array().std() > 5 * own.get_array().std()
    )
    assert not np.allclose(drawn[1][4].collections[0].get_array(), own.get_array())
    assert mapped.obs.equals(before) and set(mapped.uns["scgeom"]) == {"geom_ae"}


def test_the_same_cells_score_the_same_in_any_order():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1600, 5)) * [4, 3, 1, 1, 1]
    z, rows, order = np.r_[x[:800, :2], rng.normal(size=(800, 2))], np.arange(1600), rng.permutation(1600)
    scores = scgeom.quality.score(x, z, rows)
    assert scores == scgeom.quality.score(x, z, order) == scgeom.quality.score(x[order], z[order], rows >= 0)
    assert scores["spearman"] == pytest.approx(spearmanr(pdist(x), pdist(z))[0], abs=0.05)
