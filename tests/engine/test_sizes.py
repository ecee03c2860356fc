"""The default map draws populations at their size in the data, and a decoder holds any number of them."""

import numpy as np
import pytest
import torch
from helpers import discs, pca_adata, size
from scipy.spatial import KDTree

import scgeom
from scgeom.autoencoder.unfold import surface_chart
from scgeom.geometry.scaler import RobustScaler
from scgeom.populations.clusters import even_weights, find_populations, rarity_weights
from scgeom.populations.measure import log_size
from scgeom.populations.size import Groups
from scgeom.populations.sketch import Sketch

RNG = np.random.default_rng


def clouds(counts, spreads, d=30):
    rng, labels = RNG(0), np.repeat(np.arange(len(counts)), counts)
    noise = rng.normal(size=(len(labels), d)) * np.geomspace(2, 0.7, d) * np.array(spreads)[labels, None]
    return (3 * rng.normal(size=(len(counts), d))[labels] + noise).astype("f4"), labels


def ratios(x, z, labels):
    found = np.array([size(z[labels == label]) / size(x[labels == label]) for label in np.unique(labels)])
    return found / np.median(found)


@pytest.mark.parametrize("d", [2, 30])
def test_sizes_of_groups_are_their_definition(d):
    x, labels = clouds([200, 15, 40], [1, 2, 0.1], d)
    expected = [size(x[labels == label]) for label in range(3)]
    np.testing.assert_allclose(Groups.of_labels(labels).cores(x).sizes(), expected, rtol=1e-5)


def test_populations_are_found_and_weigh_alike_whatever_their_numbers():
    x, labels = clouds([1500, 150, 60], [1, 1, 1])
    sketch = Sketch.of(torch.from_numpy(x), RNG(0))
    found = find_populations(sketch, [0.25], RNG(0))[0]
    assert len(set(zip(found, labels))) == len(set(found)) == 3
    np.testing.assert_allclose(np.bincount(labels, even_weights(found)), 1 / 3)


def test_cells_that_few_are_like_weigh_more_within_their_population():
    rare = np.arange(3060) >= 3000
    x = (RNG(0).normal(size=(len(rare), 50)) + 3 * rare[:, None]).astype("f4")
    weights = rarity_weights(Sketch.of(torch.from_numpy(x), RNG(0)), 0 * rare)
    # The root of 3000 / 60 is 7. It is somewhat less, since few cells are like those at a cloud's edge.
    assert 4 < weights[rare].mean() / weights[~rare].mean() < 7.1


def test_size_follows_spread_and_not_abundance():
    x, labels = clouds([1200, 120, 300, 300, 100], [1, 1, 0.5, 1.5, 1.2])
    found = ratios(x, scgeom.GeometricAutoencoder().fit_transform(x), labels)
    assert found.min() > 1 / 1.25 and found.max() < 1.25


def test_a_rare_type_gets_its_own_place_at_its_true_size():
    x, labels = clouds([25, *[3000] * 8], [1] * 9)
    z = scgeom.GeometricAutoencoder(n_epochs=8).fit_transform(x)
    assert 0.5 < ratios(x, z, labels)[0] < 2 and (labels[KDTree(z).query(z[:25], 6)[1]] == 0).mean() > 0.9


@pytest.mark.parametrize("count", [30, 150, 300])
def test_many_small_sheets_are_not_taken_for_one_surface(count):
    x = torch.from_numpy(discs(count)[0])
    assert all(surface_chart(x, 2, np.random.default_rng(seed)) is None for seed in range(3))


def test_many_discs_get_their_true_areas():
    x, labels, exact, _ = discs(40)
    adata = scgeom.tl.geom_ae(pca_adata(x), copy=True)
    assert np.mean(np.abs(np.log(ratios(exact, adata.obsm["X_geom_ae"], labels))) < np.log(1.3)) >= 0.95
    assert adata.uns["scgeom"]["geom_ae"]["summary"]["variance_explained_within"] > 0.9


@pytest.mark.parametrize("apart", [15, 150])
def test_an_isometric_map_of_many_discs_is_found_true(apart, tmp_path):
    x, labels, exact, _ = discs(60, apart=apart)
    adata = pca_adata(x)
    adata.obsm["exact"], adata.obs["disc"] = exact, labels
    scgeom.tl.geometry(adata, "exact")
    by_disc = adata.obs.groupby("disc")[["exact_logdet", "exact_anisotropy"]].mean()
    assert np.abs(by_disc["exact_logdet"] / 2).max() < 0.1 and by_disc["exact_anisotropy"].max() < 1.1
    assert scgeom.tl.geodesic(adata, 0, 60, basis="exact").length == pytest.approx(
        np.linalg.norm(x[0] - x[60]), abs=0.2
    )
    assert scgeom.pl.loss(adata, "exact", show=False).get_xlabel() == "smoothness"


def test_local_experts_have_the_derivatives_of_their_values():
    x, _, exact, _ = discs(40, 150)
    adata = pca_adata(x)
    adata.obsm["bent"] = z = exact + 2 * np.sin(exact[:, ::-1] / 4)
    scgeom.tl.geometry(adata, "bent")
    assert "experts" in adata.uns["scgeom"]["bent"]["decoder"]
    decode = scgeom.get.model(adata, "bent").inverse_transform
    slopes = np.stack([(decode(z + step) - decode(z - step)) / 0.04 for step in 0.02 * np.eye(2, dtype="f4")], axis=2)
    gaps = np.linalg.slogdet(slopes.transpose(0, 2, 1) @ slopes)[1] - adata.obs["bent_logdet"]
    assert np.quantile(np.abs(gaps), 0.98) < 0.01
    true = -2 * np.log(1 - 0.25 * np.cos(exact / 4).prod(1))
    assert np.corrcoef(true, adata.obs["bent_logdet"])[0, 1] > 0.8


def test_the_frame_closes_the_gaps_between_any_number_of_islands():
    x = torch.from_numpy(discs(150, 40, apart=1000)[0])
    frame = RobustScaler.fit(x, RNG(0))
    assert len(frame.centres) == 150
    torch.testing.assert_close(frame.inverse_transform(frame.transform(x)), x, atol=0.01, rtol=0)


def test_noise_is_a_plain_blob_and_is_called_noise():
    adata = pca_adata(RNG(0).normal(size=(1000, 50)).astype("f4"))
    with pytest.warns(UserWarning, match="too little relation.*noise"):
        scgeom.tl.geom_ae(adata)
    radii = np.linalg.norm(adata.obsm["X_geom_ae"] - np.median(adata.obsm["X_geom_ae"], axis=0), axis=1)
    assert np.quantile(radii, 0.95) < 3 * np.median(radii)


@pytest.mark.parametrize("seed", range(5))
def test_scattered_cells_do_not_join_two_islands_into_one(seed):
    rng = np.random.default_rng(seed)
    islands = [0.4 * rng.standard_normal((300, 2)) + centre for centre in ([0, 0], [3, 7])]
    points = np.concatenate([*islands, rng.uniform(-6, 12, (20, 2))])
    assert np.exp(log_size(points).value) == pytest.approx(sum(np.exp(log_size(part).value) for part in islands), 0.2)


def test_a_few_cells_on_another_island_do_not_inflate_a_small_group():
    cloud = np.random.default_rng(0).standard_normal((28, 2))
    with_far_cells = np.r_[cloud[:23], cloud[23:] + 50]
    assert log_size(with_far_cells).value == pytest.approx(log_size(cloud[:23]).value)
