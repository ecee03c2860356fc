"""Curvature, geodesics and holonomy against closed forms, also under a warp of the chart."""

import itertools

import numpy as np
import pytest
import torch
from scipy.integrate import dblquad

import scgeom
from scgeom import geometry
from scgeom.geometry.manifold import Manifold
from scgeom.geometry.routes import Routes
from scgeom.geometry.surface import shoot


def plane(z):
    return torch.stack([z[:, 0], z[:, 1] + z[:, 0], 2 * z[:, 1]], 1)


def sphere(z):
    u, v = z.T
    return 2 * torch.stack([u.cos() * v.cos(), u.sin() * v.cos(), v.sin()], 1)


def saddle(z):
    return torch.stack([*z.T, z.prod(1)], 1)


def points(*rows):
    return torch.tensor(rows, dtype=torch.float64)


@pytest.fixture(params=[False, True], ids=["plain", "warped"])
def chart(request):
    """From the surface's own coordinates to the map, and the decoder on that map."""
    if not request.param:
        return lambda z: z, lambda surface: surface

    def there(z):
        return torch.stack([z[:, 0].sinh(), z[:, 1] + 0.4 * z[:, 0] ** 2], 1)

    def back(z):
        return torch.stack([z[:, 0].asinh(), z[:, 1] - 0.4 * z[:, 0].asinh() ** 2], 1)

    return there, lambda surface: lambda z: surface(back(z))


def test_curvature(chart):
    z, (there, on_map) = points([0, 0], [0.5, -0.7], [-1, 0.3]), chart
    for surface, expected in [(plane, 0), (sphere, 0.25), (saddle, -1 / (1 + z.square().sum(1)) ** 2)]:
        np.testing.assert_allclose(geometry.gaussian_curvature(on_map(surface), there(z)), expected, atol=1e-5)


def test_geodesic_lengths(chart):
    ends, (there, on_map) = points([-1, 0.9], [1.1, 0.9]), chart
    a, b = sphere(ends) / 2
    # The saddle z = xy holds the straight line y = 0.9.
    for surface, expected in [(plane, 2.1 * 2**0.5), (sphere, 2 * (a @ b).acos()), (saddle, 2.1 * 1.81**0.5)]:
        path = geometry.geodesic(on_map(surface), there(ends))
        assert geometry.arc_lengths(on_map(surface), path)[-1] == pytest.approx(float(expected), rel=1e-3)


def test_holonomy_is_the_enclosed_curvature(chart):
    corners, (there, on_map) = points([0, 0], [1, 0], [1, 0.8], [0, 0.8], [0, 0]), chart
    loop = there(torch.cat([a + torch.linspace(0, 1, 100)[:, None] * (b - a) for a, b in itertools.pairwise(corners)]))
    bent = -dblquad(lambda v, u: (1 + u * u + v * v) ** -1.5, 0, 1, 0, 0.8)[0]
    for surface, expected in [(sphere, np.sin(0.8)), (saddle, bent), (plane, 0)]:
        first, last = geometry.parallel_transport(on_map(surface), loop, points(1, 0))[[0, -1]]
        root = torch.linalg.cholesky(geometry.pullback_metric(on_map(surface), loop[:1])[0]).T
        turn = complex(*root @ last) / complex(*root @ first)
        assert np.angle(turn) == pytest.approx(expected, abs=1e-3) and abs(turn) == pytest.approx(1)


def test_shooting_follows_a_great_circle():
    direction = points([1, 1]) / 8**0.5
    path = shoot(sphere, points([0, 0]), direction[..., None], 0.05, 60)[0][:, 0]
    np.testing.assert_allclose(sphere(path)[-1], [2 * np.cos(1.5), *[2**0.5 * np.sin(1.5)] * 2], atol=5e-3)


@pytest.mark.parametrize("stretch", [None, 3])
def test_a_geodesic_across_a_gap_is_in_the_units_of_the_data(stretch):
    x = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    x[100:, 0] += 100
    metric = stretch and stretch**2 * np.eye(2)
    model = scgeom.GeometricAutoencoder(n_epochs=30, output_metric=metric).fit(x)
    routes = Routes(Manifold(model.decoder_, model.embedding_), [0, 199], prefer_dense=False)
    along = routes.path(30, on_cells=False)[1]
    assert along[-1] == pytest.approx((stretch or 1) * np.linalg.norm(x[0] - x[199]), rel=0.05)
