import gc
import pickle

import numpy as np
import pytest
import torch
from helpers import blobs, recall
from sklearn.decomposition import PCA

from scgeom import GeometricAutoencoder, geometry
from scgeom.autoencoder.recipes import Parts, Recipe
from scgeom.autoencoder.terms import UnevenArea
from scgeom.base.optimizers import Adam
from scgeom.geometry.network import Network
from scgeom.ops.sums import batch_pairs

X = blobs(600)[0]


@pytest.fixture(scope="module")
def model():
    return GeometricAutoencoder().fit(X[:500])


def test_map_is_even_round_and_of_true_size(model):
    cells = model.decoder_.examine(model.embedding_, X[:500])
    assert abs(cells.logdet.mean()) < 1e-4
    assert cells.logdet.var() < 0.05
    assert np.median(cells.anisotropy) < 1.3
    # The same metric through autograd on the whole decoder, in the data's units.
    metric = geometry.pullback_metric(model.decoder_, torch.from_numpy(model.embedding_))
    np.testing.assert_allclose(torch.logdet(metric), cells.logdet, atol=1e-3)


def test_beats_pca_on_unseen_cells(model):
    pca, unseen = PCA(2).fit(X[:500]), X[500:]
    ours, linear = (np.square(m.inverse_transform(m.transform(unseen)) - unseen).mean() for m in (model, pca))
    assert ours < 0.7 * linear
    assert recall(X[:500], model.embedding_) > recall(X[:500], pca.transform(X[:500]))


def test_a_cell_lands_where_it_would_in_any_batch(model):
    np.testing.assert_array_equal(model.transform(X[:500]), model.embedding_)
    np.testing.assert_allclose(model.transform(X[7:8]), model.embedding_[7:8], atol=1e-4)


def test_tensors_give_tensors_and_pickle_works(model):
    z = pickle.loads(pickle.dumps(model)).transform(torch.from_numpy(X))
    assert isinstance(model.inverse_transform(z), torch.Tensor)
    np.testing.assert_array_equal(z.numpy(), model.transform(X))


def test_paper_steps_equal_the_obvious_implementation():
    rng, x = np.random.default_rng(0), torch.from_numpy(X[:125])
    ours = (recipe := Recipe(125, UnevenArea(), None)).networks(x, torch.zeros(10, 2), 1.0, rng)
    theirs = [Network.from_arrays(network.to_arrays()).requires_grad_(True) for network in ours]
    assert [tuple(w.shape) for w, _ in ours[1].layers] == [(2, 100), (100, 100), (100, 100), (100, 100), (100, 10)]
    optimizer = recipe.optimizer([p for network in ours for p in network.parameters()])
    adam = torch.optim.Adam([p for network in theirs for p in network.parameters()], 1e-3, weight_decay=1e-5)
    assert type(optimizer) is Adam
    for step in range(1, 6):
        z = theirs[0](x)
        jac = torch.func.vmap(torch.func.jacrev(lambda point: theirs[1](point[None])[0]))(z)
        expected = (theirs[1](z) - x).square().mean() + 0.1 * torch.det(jac.mT @ jac).log10().var()
        adam.zero_grad()
        expected.backward()
        adam.step()
        optimizer.prepare(step, 1e-3)
        parts = Parts(x, *ours, recipe.terms(x, None, 5, rng), "mse", None)
        loss = recipe.losses(parts, *next(recipe.batches(parts, 1, rng)))["total"]
        optimizer.step(torch.autograd.grad(loss, optimizer.parameters))
        assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
    torch.testing.assert_close(ours[0](x), theirs[0](x), atol=2e-3, rtol=0)


def test_the_regulariser_evens_the_area():
    vanilla, geometric = (GeometricAutoencoder(preset="paper", alpha=a, n_epochs=40).fit(X) for a in (0, 0.5))
    uneven, even = (m.decoder_.examine(m.embedding_, X).logdet.var() for m in (vanilla, geometric))
    assert even < uneven / 3
    assert len(geometric.history_["total"]) == 40 * (600 // 125)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["compiled loop", "torch"])
@pytest.mark.parametrize("dims", [2, 3])
def test_the_pair_losses_are_their_formulas(dtype, dims):
    x = torch.from_numpy(X[:60]).double()
    z = torch.from_numpy(np.random.default_rng(0).standard_normal((60, dims))).requires_grad_()
    dx, dz, others = torch.cdist(x, x) ** 2, (z[:, None] - z).square().sum(2), ~torch.eye(60, dtype=torch.bool)
    wanted, kernel = dx[others].view(60, 59) ** -16, 1 / (1 + 9 * dz[others].view(60, 59))
    near = -(wanted / wanted.sum(1, keepdim=True) * (kernel / kernel.sum(1, keepdim=True)).log()).sum(1).mean()
    far = 1 - torch.corrcoef(torch.stack([dx.sqrt().flatten(), (dz + 1e-9).sqrt().flatten()]))[0, 1]
    codes = z.detach().to(dtype)
    found = (
        batch_pairs.neighbour_loss(dx.where(others, torch.inf).to(dtype), codes, torch.tensor(9.0)),
        batch_pairs.distance_loss(dx.to(dtype).clone(), codes),
    )
    for expected, (value, gradient) in zip((near, far), found):
        assert value.item() == pytest.approx(expected.item(), rel=5e-3)
        wanted_gradient = torch.autograd.grad(expected, z, retain_graph=True)[0]
        torch.testing.assert_close(gradient.double(), wanted_gradient, atol=1e-6, rtol=1e-3)


def test_every_tensor_is_made_on_the_chosen_device():
    with torch.device("meta"):
        z = GeometricAutoencoder(device="cpu", n_epochs=20).fit(X).transform(X)
    np.testing.assert_array_equal(z, GeometricAutoencoder(n_epochs=20).fit_transform(X))


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_fits_where_gradients_are_switched_off(context):
    with context():
        z = GeometricAutoencoder(n_epochs=2).fit_transform(X)
    np.testing.assert_array_equal(z, GeometricAutoencoder(n_epochs=2).fit_transform(X))


def test_training_keeps_no_tensor_from_a_step():
    """Even tiny ones would stop the memory around them from being reused, about 1 MB for each step on images."""
    alive = []

    class Counting(UnevenArea):
        def before_step(self, step, encoder):
            if step in (10, 70):
                gc.collect()
                alive.append(sum(type(each) is torch.Tensor for each in gc.get_objects()))

    GeometricAutoencoder(preset="paper", variant=Counting(), n_epochs=20).fit(X)
    assert alive[1] - alive[0] < 10
