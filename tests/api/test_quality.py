import numpy as np
import pytest
from helpers import blobs, nearest, pca_adata, snapshot
from scipy.spatial.distance import pdist, squareform
from scipy.stats import entropy, spearmanr
from sklearn.manifold import trustworthiness

import scgeom


def bent(n):
    x = blobs(n)[0] + 100
    return x, np.tanh(x[:, :2] / 5 - 20) + x[:, 2:4] / 9


def kept(x, z, k):
    """Each cell's share of its k nearest that stay so."""
    return (nearest(x, k)[:, :, None] == nearest(z, k)[:, None]).any(2).mean(1)


def density(distances, sigma):
    return np.exp(-np.square(squareform(distances) / distances.max()) / sigma).sum(1)


@pytest.mark.parametrize(("n", "rows"), [(150, None), (900, np.arange(5, 425))])
def test_agrees_with_scikit_learn_and_scipy(n, rows):
    all_x, all_z = (values.astype(float) for values in bent(n))
    chosen = slice(None) if rows is None else rows
    x, z = all_x[chosen], all_z[chosen]
    in_data, on_map, ks = pdist(x), pdist(z), [k for k in range(10, 201, 10) if k < len(x) / 2]
    expected = {
        "knn": np.mean([kept(x, z, k).mean() for k in ks]),
        "trust": np.mean([trustworthiness(x, z, n_neighbors=k) for k in ks]),
        "spearman": spearmanr(in_data, on_map)[0],
        "kl_0.1": entropy(density(in_data, 0.1), density(on_map, 0.1)),
        "kl_100": entropy(density(in_data, 100), density(on_map, 100)),
        "stress": np.sqrt(np.mean(squareform(in_data - on_map) ** 2)),
        "stress_fit": np.sqrt(2 * np.linalg.lstsq(on_map[:, None], in_data, rcond=None)[1][0]) / len(x),
        "knn15": kept(all_x, all_z, 15)[chosen].mean(),
    }
    assert scgeom.quality.score(*bent(n), rows) == pytest.approx(expected, rel=1e-3, abs=0)


@pytest.mark.parametrize("n", [12, 300, 9000])
def test_the_data_itself_scores_perfectly(n):
    x = bent(n)[0]
    perfect = scgeom.quality.score(x, x)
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
    recall = kept(mapped.obsm["X_pca"], mapped.obsm["X_geom_ae"], 15)
    np.testing.assert_allclose(mapped.obs["geom_ae_recall"], recall, atol=1e-6)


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
