"""The autoencoder family."""

import numpy as np
import pytest
import torch
from helpers import blobs, pca_adata, recall
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from torch import nn

import scgeom as sg
from scgeom.autoencoder.terms import Batch, ScaledIsometry, Topological
from scgeom.geometry import pullback_metric
from scgeom.geometry.network import Network

X = blobs()[0]
RNG = np.random.default_rng


def test_the_topological_term_is_its_definition():
    x, z = torch.from_numpy(X[:40]), torch.from_numpy(X[40:80, :2])
    dx, dz = cdist(x, x) / cdist(x, x).max(), cdist(z, z)
    expected = sum(((dx - dz)[minimum_spanning_tree(d).nonzero()] ** 2).sum() for d in (dx, dz)) / 40
    (term := Topological()).prepare(x, RNG(0))
    assert term(Batch(None, x, z, None, None, None)).item() == pytest.approx(expected, rel=1e-4)


def test_the_topological_term_measures_images_by_their_cube():
    x, term = torch.eye(400)[:40], Topological()
    term.prepare(x, RNG(0))
    value = term(Batch(None, x, torch.zeros(40, 2), None, None, None))
    assert value.item() == pytest.approx(2 * 39 * (2**0.5 / 40) ** 2 / 40, rel=1e-3)


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_a_term_of_one_s_own(preset):
    class FirstAxis(sg.Term):
        name = "first axis"

        def forward(self, batch):
            return (batch.z[:, 0] - batch.x[:, 7] / batch.x[:, 7].std()).square().mean()

    adata = pca_adata()
    sg.tl.geom_ae(adata, variant=FirstAxis(), alpha=50, preset=preset, n_epochs=80)
    assert np.corrcoef(adata.obsm["X_geom_ae"][:, 0], X[:, 7])[0, 1] > 0.99
    assert "first axis" in adata.uns["scgeom"]["geom_ae"]["history"]


def test_scaled_isometry_is_its_definition():
    metric = torch.diag_embed(torch.tensor([[1.0, 3], [2, 2]]))
    value = ScaledIsometry()(Batch(None, None, None, None, metric, None))
    assert value.item() == pytest.approx((np.log(1 / 2) ** 2 + np.log(3 / 2) ** 2) / 2, rel=1e-5)


@pytest.mark.parametrize("squashed", [False, True])
def test_a_wide_network_s_metric_is_autograd_s(squashed):
    network, z = Network.plain([2, 8, 8, 40], RNG(0)), torch.from_numpy(X[:9, :2])
    network.squashed = squashed
    torch.testing.assert_close(pullback_metric(network, z), pullback_metric(network.forward, z), rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize(
    ("preset", "variant", "term", "share"),
    [
        ("paper", "isometric", "isometry", 0.02),
        ("paper", "geometric", "area", 0.02),
        ("paper", "topological", "topology", 0.05),
        ("paper", "umap", "umap", 0.7),
        ("fast", "isometric", "isometry", 0.05),
        ("fast", "geometric", "area", 0.05),
        # These two cannot reach zero, and the fast preset's PCA start is already near their floor.
        ("fast", "topological", "topology", 0.7),
        ("fast", "umap", "umap", 0.97),
    ],
)
def test_each_term_falls_with_its_weight(preset, variant, term, share):
    def fitted(alpha):
        return sg.GeometricAutoencoder(preset=preset, variant=variant, alpha=alpha, n_epochs=60).fit(X)

    weak, strong = fitted(1e-6), fitted(5)
    assert strong.history_[term][-20:].mean() < share * weak.history_[term][-20:].mean()


@pytest.mark.parametrize("reconstruction", ["l1", "cross_entropy"])
def test_other_reconstruction_losses_are_stored_whole(reconstruction):
    adata = pca_adata((X - X.min()) / np.ptp(X))
    sg.tl.geom_ae(adata, reconstruction=reconstruction, n_epochs=150)
    decoded = sg.get.model(adata).inverse_transform(adata.obsm["X_geom_ae"])
    assert np.square(decoded - adata.obsm["X_pca"]).mean() < 0.3 * adata.obsm["X_pca"].var(0).mean()
    with pytest.raises(ValueError, match="0 to 1"):
        sg.tl.geom_ae(pca_adata(), reconstruction="cross_entropy")


def test_an_output_metric_is_what_gets_evened():
    weights = np.diag(np.geomspace(0.03, 30, 10))
    adata = pca_adata()
    sg.tl.geom_ae(adata, output_metric=weights)
    decoder, z = sg.get.model(adata).decoder_, torch.from_numpy(adata.obsm["X_geom_ae"])
    weighted, plain = (sg.geometry.logdet(pullback_metric(decoder, z, a)) for a in (torch.tensor(weights), None))
    np.testing.assert_allclose(adata.obs["geom_ae_logdet"], weighted, atol=1e-3)
    assert weighted.var() < min(0.05, plain.var() / 2)
    same = sg.GeometricAutoencoder(output_metric=lambda y: torch.tensor(weights).expand(len(y), 10, 10)).fit(X)
    assert sg.geometry.logdet(same.decoder_.metric(same.embedding_)).var() < 0.05


def test_own_networks_are_copied_and_no_code_is_stored(tmp_path):
    images = np.tile(X[:, :7] / 20 + 0.5, 112)
    encoder, decoder = sg.convolutional_pair()
    before, state, adata = encoder[1].weight.clone(), torch.get_rng_state(), pca_adata(images)
    sg.tl.geom_ae(adata, encoder=encoder, decoder=decoder, n_epochs=10, learning_rate=0.01)
    assert torch.equal(encoder[1].weight, before) and torch.equal(torch.get_rng_state(), state)
    assert recall(images, adata.obsm["X_geom_ae"]) > 0.2
    adata.write_h5ad(tmp_path / "a.h5ad")
    with pytest.raises(ValueError, match="n_components=3"):
        sg.GeometricAutoencoder(3, encoder=encoder, decoder=decoder).fit(images)


def test_the_regulariser_joins_any_training_loop():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        decoder, z = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 5)), torch.randn(100, 2)
    jac = torch.vmap(torch.func.jacrev(decoder))(z)
    before = sg.geometric_regularizer(decoder, z)
    torch.testing.assert_close(before, torch.logdet(jac.mT @ jac).var())
    optimizer = torch.optim.Adam(decoder.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        sg.geometric_regularizer(decoder, z).backward()
        optimizer.step()
    assert sg.geometric_regularizer(decoder, z) < before / 10
