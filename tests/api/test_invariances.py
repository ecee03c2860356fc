"""What must not matter: the order of the cells, and turning, moving or scaling the data or the map."""

import numpy as np
import pytest
from anndata import AnnData
from helpers import blobs, counts, counts_adata, pca_adata, recall
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.stats import ortho_group

import scgeom

X = blobs(240)[0]
SURFACE = scgeom.datasets.surface(600)
SCALE_FREE = ["knn", "knn15", "trust", "spearman", "kl_0.1"]


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None, phases=[Phase.generate])


class Motion:
    """A reflection or rotation, a shift and a scale, with a new order for the cells."""

    def __init__(self, seed, log_scale):
        self.seed, self.scale = seed, 10**log_scale

    def __repr__(self):
        return f"Motion(seed={self.seed}, scale={self.scale:g})"

    def __call__(self, x):
        shift = 10 * x.std() * np.random.default_rng(self.seed).standard_normal(x.shape[1])
        return (self.scale * (x @ ortho_group.rvs(x.shape[1], random_state=self.seed) + shift)).astype(np.float32)

    def order(self, n):
        return np.random.default_rng(self.seed).permutation(n)


motions = st.builds(Motion, st.integers(0, 2**31), st.floats(-4, 5))


@seeded(10)
@given(motions)
def test_the_neighbour_graph(motion):
    order = motion.order(len(X))
    expected = scgeom.pp.neighbors(pca_adata(X), copy=True).obsp["connectivities"].toarray()[order][:, order]
    found = scgeom.pp.neighbors(pca_adata(motion(X)[order]), copy=True).obsp["connectivities"].toarray()
    assert (np.abs(found - expected) > 1e-3).sum() <= 4  # a near tie may fall either way


@seeded(5)
@given(motions)
def test_the_recipe(motion):
    x = counts(150, 400)
    cells, genes = motion.order(150), motion.order(400)
    expected, found = (
        scgeom.pp.recipe_pbmc(counts_adata(part), n_top_genes=100, n_pcs=2, copy=True)
        for part in (x, x[cells][:, genes])
    )
    np.testing.assert_allclose(found.obsm["X_pca"], expected.obsm["X_pca"][cells], atol=1e-3)


@seeded(10)
@given(motions, motions)
def test_quality(of_data, of_map):
    order, z = of_data.order(len(X)), X[:, :2]
    expected, found = scgeom.quality.score(X, z), scgeom.quality.score(of_data(X)[order], of_map(z)[order])
    assert [found[key] for key in SCALE_FREE] == pytest.approx([expected[key] for key in SCALE_FREE], abs=2e-3)
    assert found["stress_fit"] == pytest.approx(of_data.scale * expected["stress_fit"], rel=1e-3)


@pytest.mark.parametrize("name", ["GeometricAutoencoder", "UMAP", "TSNE", "PaCMAP", "PHATE", "PCA", "KernelPCA"])
def test_maps_are_as_good(name):
    model = getattr(scgeom, name)()
    expected = recall(X, model.fit_transform(X))

    @seeded(2)
    @given(motions)
    def check(motion):
        order = motion.order(len(X))
        assert recall(X[order], model.fit_transform(motion(X)[order])) == pytest.approx(expected, abs=0.04)

    check()


def test_geometry_changes_only_by_the_units():
    def measured(x, z, groups):
        adata = AnnData(obs={"side": groups}, obsm={"X_pca": x, "map": z})
        scgeom.tl.geometry(adata, "map")
        return adata.obs, scgeom.tl.areas(adata, "side", "map")[["shown", "decoded"]]

    x, z = SURFACE.X, next(iter(SURFACE.obsm.values()))
    groups = np.where(z[:, 0] > np.median(z[:, 0]), "right", "left")
    cells, areas = measured(x, z, groups)

    @seeded(4)
    @given(motions, motions)
    def check(of_data, of_map):
        order = of_data.order(len(x))
        found, shares = measured(of_data(x)[order], of_map(z)[order], groups[order])
        gap = found["map_logdet"].to_numpy() - cells["map_logdet"].to_numpy()[order]
        assert np.median(np.abs(gap - 4 * np.log(of_data.scale / of_map.scale))) < 0.1 * cells["map_logdet"].std()
        assert np.median(found["map_anisotropy"]) == pytest.approx(np.median(cells["map_anisotropy"]), rel=0.05)
        assert np.median(found["map_residual"]) == pytest.approx(
            of_data.scale * cells["map_residual"].median(), rel=0.1
        )
        np.testing.assert_allclose(shares, areas, atol=0.01)

    check()
