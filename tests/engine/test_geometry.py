import numpy as np
import pytest
import torch
from helpers import blobs

from scgeom import geometry
from scgeom.geometry.network import Network
from scgeom.geometry.scaler import RobustScaler
from scgeom.geometry.smooth_fit import fit_smooth

POINTS = torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, (20, 2)))


def sphere(z):
    longitude, latitude = z.unbind(1)
    return torch.stack([latitude.cos() * longitude.cos(), latitude.cos() * longitude.sin(), latitude.sin()], 1)


def random_network(kind):
    rng = np.random.default_rng(0)
    if kind == "paper":
        return Network.plain([2, 30, 30, 5], rng).double()
    network = Network.beside_linear(torch.ones(2, 5), 3, rng, detail=4 * (kind == "sine"))
    network.layers[-1][0].data = torch.from_numpy(rng.standard_normal((64, 5)))
    return network.double()


def test_sphere_has_its_closed_form():
    metric, cosine = geometry.pullback_metric(sphere, POINTS), POINTS[:, 1].cos()
    torch.testing.assert_close(metric, torch.diag_embed(torch.stack([cosine**2, torch.ones_like(cosine)], 1)))
    torch.testing.assert_close(geometry.logdet(metric), 2 * cosine.log())
    torch.testing.assert_close(geometry.anisotropy(metric), 1 / cosine)


@pytest.mark.parametrize("kind", ["paper", "silu", "sine"])
def test_network_jacobian_matches_autograd_and_finite_differences(kind):
    network = random_network(kind)
    ours = geometry.jacobian(network, POINTS)
    torch.testing.assert_close(ours, torch.autograd.functional.jacobian(network, POINTS).sum(2))
    torch.testing.assert_close(ours, geometry.jacobian(network.forward, POINTS))
    steps = 1e-6 * torch.eye(2, dtype=torch.float64)
    differences = torch.stack([(network(POINTS + h) - network(POINTS - h)) / 2e-6 for h in steps], 2)
    torch.testing.assert_close(ours, differences, atol=1e-6, rtol=1e-5)


def test_output_metric_is_a_matrix_or_a_function():
    stretch = torch.tensor([1.0, 2.0, 3.0], dtype=torch.float64)
    expected = geometry.pullback_metric(lambda z: sphere(z) * stretch, POINTS)
    torch.testing.assert_close(geometry.pullback_metric(sphere, POINTS, torch.diag(stretch**2)), expected)
    conformal = geometry.pullback_metric(sphere, POINTS, lambda y: y[:, 2, None, None].exp() * torch.eye(3))
    torch.testing.assert_close(
        conformal, geometry.pullback_metric(sphere, POINTS) * POINTS[:, 1, None, None].sin().exp()
    )


def test_indicatrix_points_have_unit_length():
    metric = geometry.pullback_metric(random_network("silu"), POINTS)
    long, short, angle = geometry.indicatrices(metric)
    for radius, turn in ((long, angle), (short, angle + np.pi / 2)):
        v = radius[:, None] * torch.stack([turn.cos(), turn.sin()], 1)
        torch.testing.assert_close(torch.einsum("ni,nij,nj->n", v, metric, v), torch.ones_like(long))
    assert (long >= short).all()


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_logdet_in_any_dimension_and_finite_when_singular(dims):
    jac = torch.from_numpy(np.random.default_rng(0).standard_normal((10, 6, dims)))
    torch.testing.assert_close(geometry.logdet(jac.mT @ jac), torch.logdet(jac.mT @ jac))
    singular = torch.ones(3, dims, dims, requires_grad=True)
    geometry.logdet(singular).sum().backward()
    assert singular.grad.isfinite().all()
    assert geometry.logdet(torch.zeros(1, dims, dims)).isfinite().all()


def test_frame_closes_gaps_and_opens_them_again():
    x = torch.from_numpy(blobs()[0])
    apart = torch.cat([x, x + 1e3, x - 3e4 * torch.eye(10)[0]])
    frame = RobustScaler.fit(apart, np.random.default_rng(0))
    assert len(frame.centres) == 3
    assert frame.scale == pytest.approx(RobustScaler.fit(x, np.random.default_rng(0)).scale, rel=0.01)
    assert frame.transform(apart).abs().max() < 20
    torch.testing.assert_close(frame.inverse_transform(frame.transform(apart)), apart, atol=0.01, rtol=0)


def test_the_smooth_fit_is_exact_on_a_plane_and_takes_noise_out_of_a_saddle():
    rng = np.random.default_rng(0)
    z = torch.from_numpy(rng.uniform(-1.7, 1.7, (3000, 2))).float()
    tilt = torch.tensor([[1.0, 0, 2], [0, 1, -1]])
    plane = fit_smooth(z, z @ tilt, rng)[0]
    torch.testing.assert_close(geometry.jacobian(plane, z), tilt.T.expand(3000, 3, 2), atol=1e-3, rtol=0)
    noise = 0.2 * torch.from_numpy(rng.standard_normal((3000, 20))).float()
    saddle = fit_smooth(z, torch.nn.functional.pad(torch.column_stack([z, z.prod(1)]), (0, 17)) + noise, rng)[0]
    error = geometry.logdet(geometry.pullback_metric(saddle, z)) - (1 + z.square().sum(1)).log()
    assert error.square().mean().sqrt() < 0.1
