"""The length of a path, and the shortest path between two points, on the surface of any differentiable decoder."""

import torch
from torch import Tensor

from ..ops.runtime.docstrings import explained
from ..ops.runtime.entry import public_call
from .metric import Function, jacobian

MOST_ITERATIONS = 60  # of a geodesic's optimisation
STEP_LENGTHS = (1, 0.3, 0.1, 0.02)  # the line search takes the first of these that lowers the energy
OVERSAMPLING = 4  # the guess is first divided into about this many times the points of the result
TOLERANCE = 1e-6  # a geodesic is finished when a step lowers its energy by no more than this share


def _with_jacobian(decoder: Function, z: Tensor) -> tuple[Tensor, Tensor]:
    return (
        decoder.with_jacobian(z) if hasattr(decoder, "with_jacobian") else (decoder(z).flatten(1), jacobian(decoder, z))
    )


@public_call
@explained(jacobian)
@torch.no_grad()
def arc_lengths(decoder: Function, path: Tensor) -> Tensor:
    """The length in the data of a path on the map, from its start to each of its points.

    Parameters
    ----------
    path
        Closely spaced points on the map, a tensor of shape (n, n_components). The straight distances between their
        decoded positions are summed.

    Returns
    -------
    A tensor of shape (n,) that starts at 0 and ends at the length of the whole path.

    Examples
    --------
    >>> import scgeom
    >>> import torch
    >>> def paraboloid(z):
    ...     return torch.cat([z, z.square().sum(1, keepdim=True) / 2], dim=1)
    >>> line = torch.linspace(0, 1, 100)[:, None] * torch.tensor([1.0, 0.0])
    >>> round(scgeom.geometry.arc_lengths(paraboloid, line)[-1].item(), 2)
    1.15
    """
    return torch.nn.functional.pad(decoder(path).flatten(1).diff(dim=0).norm(dim=1).cumsum(0), (1, 0))


@public_call
@explained(jacobian)
@torch.no_grad()
def geodesic(decoder: Function, guess: Tensor, n_points: int = 100, confine: Function | None = None) -> Tensor:
    """The locally shortest path on the decoder's surface between two points of the map.

    Gauss-Newton steps minimise the path's energy, which also spaces its points evenly in the data.

    Parameters
    ----------
    guess
        The path to start from, a tensor of shape (m, n_components), best in double precision. Its first and last
        points stay fixed, and these two are enough.
    n_points
        The number of points of the result.
    confine
        A function that takes points on the map and moves them back into the region that the path may use. It is
        applied after each step. By default the path may go anywhere.

    Returns
    -------
    The path on the map, a tensor of shape (n_points, n_components).

    Examples
    --------
    >>> import scgeom
    >>> import torch
    >>> def paraboloid(z):
    ...     return torch.cat([z, z.square().sum(1, keepdim=True) / 2], dim=1)
    >>> ends = torch.tensor([[-1.0, 1.0], [1.0, 1.0]], dtype=torch.float64)
    >>> path = scgeom.geometry.geodesic(paraboloid, ends, n_points=30)
    >>> length = scgeom.geometry.arc_lengths(paraboloid, path)[-1]
    """
    path = _resample(decoder, _resample(lambda z: z, guess, OVERSAMPLING * n_points + len(guess)), n_points)
    if len(path) < 3:
        return path

    def energy(points: Tensor) -> float:
        return float(decoder(points).flatten(1).diff(dim=0).square().sum())

    inner, dims, least = n_points - 2, path.shape[1], energy(path)
    laplacian = 2 * torch.eye(inner).to(path) - sum(torch.ones(inner - 1).to(path).diag(side) for side in (-1, 1))
    for _ in range(MOST_ITERATIONS):
        y, jac = _with_jacobian(decoder, path)
        columns = jac[1:-1].mT.flatten(0, 1)
        hessian = (columns @ columns.T) * torch.kron(laplacian, torch.ones(dims, dims).to(path))
        hessian.diagonal().mul_(1 + 1e-9).add_(1e-30)
        descent = (jac[1:-1].mT @ y.diff(n=2, dim=0)[..., None]).flatten()
        move = torch.linalg.solve_ex(hessian, descent)[0].view(inner, dims).nan_to_num(0, 0, 0)
        for share in STEP_LENGTHS:
            moved = path[1:-1] + share * move
            trial = torch.cat([path[:1], moved if confine is None else confine(moved), path[-1:]])
            if (lower := energy(trial)) < least:
                break
        if not lower < least * (1 - TOLERANCE):
            break
        path, least = trial, lower
    return path


def _resample(decoder: Function, path: Tensor, count: int) -> Tensor:
    """`count` points along `path`, evenly spaced after decoding."""
    along = arc_lengths(decoder, path)
    wanted = torch.linspace(0, 1, count).to(path) * along[-1]
    after = torch.searchsorted(along, wanted).clamp(1, len(path) - 1)
    share = (wanted - along[after - 1]) / (along[after] - along[after - 1]).clamp(min=1e-30)
    return torch.lerp(path[after - 1], path[after], share.clamp(0, 1)[:, None])
