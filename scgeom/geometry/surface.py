"""Curvature, geodesics and parallel transport on the surface that any differentiable decoder traces.

Points are (n, l) tensors. Pass them in double precision, and a decoder that computes in it.
"""

import itertools

import torch
from torch import Tensor

from ..ops.runtime.entry import public_call
from .metric import Function, jacobian


def _with_jacobian(decoder: Function, z: Tensor) -> tuple[Tensor, Tensor]:
    return (
        decoder.with_jacobian(z) if hasattr(decoder, "with_jacobian") else (decoder(z).flatten(1), jacobian(decoder, z))
    )


def _in_tangents(jac: Tensor, vectors: Tensor) -> Tensor:
    """g⁻¹Jᵀ times columns of the data's space: their tangent part, as directions on the map."""
    metric = jac.mT @ jac
    metric.diagonal(dim1=1, dim2=2).mul_(1 + 1e-12).add_(1e-30)
    return torch.linalg.solve_ex(metric, jac.mT @ vectors)[0]


@public_call
@torch.no_grad()
def gaussian_curvature(decoder: Function, z: Tensor) -> Tensor:
    """By the Gauss equation: 1 / r² on a sphere, 0 on a plane or a roll, negative on a saddle."""
    if z.shape[1] != 2:
        raise ValueError(f"Gaussian curvature needs a 2-D map, not {z.shape[1]}-D points.")
    step, jac = torch.finfo(z.dtype).eps ** 0.4, jacobian(decoder, z)
    along, across = ((jacobian(decoder, z + step * axis) - jac) / step for axis in torch.eye(2).to(z))
    second = torch.cat([along, across[..., 1:]], dim=2)
    uu, uv, vv = (second - jac @ _in_tangents(jac, second)).unbind(2)
    return ((uu * vv).sum(1) - uv.square().sum(1)) / (jac.mT @ jac).det().clamp(min=1e-30)


def _carry(vectors: Tensor, here: Tensor, there: Tensor) -> Tensor:
    """Map directions (n, l, m), moved between two close points by their Jacobians. Projecting onto the new tangent
    plane turns them as parallel transport does, and their lengths are restored."""
    before = here @ vectors
    moved = _in_tangents(there, before)
    return moved * (before.norm(dim=1, keepdim=True) / (there @ moved).norm(dim=1, keepdim=True).clamp(min=1e-30))


@public_call
@torch.no_grad()
def parallel_transport(decoder: Function, path: Tensor, vector: Tensor) -> Tensor:
    """`vector` (l,) at each point of a finely sampled `path`. Round a loop it turns by the curvature enclosed."""
    jacobians, vectors = jacobian(decoder, path)[:, None], [vector.to(path)[None, :, None]]
    for here, there in itertools.pairwise(jacobians):
        vectors.append(_carry(vectors[-1], here, there))
    return torch.cat(vectors)[..., 0]


@torch.no_grad()
def shoot(decoder: Function, z: Tensor, frames: Tensor, step: float, count: int) -> tuple[Tensor, Tensor]:
    """Follow the geodesics from `z` along the first of the unit vectors `frames` (n, l, m), carrying all of them.

    Returns the points (count + 1, n, l) and the frames there.
    """
    points, carried, here = [z], [frames], jacobian(decoder, z)
    for _ in range(count):
        middle = jacobian(decoder, points[-1] + step / 2 * carried[-1][..., 0])
        halfway = _carry(carried[-1], here, middle)
        points.append(points[-1] + step * halfway[..., 0])
        here = jacobian(decoder, points[-1])
        carried.append(_carry(halfway, middle, here))
    return torch.stack(points), torch.stack(carried)


@public_call
@torch.no_grad()
def arc_lengths(decoder: Function, path: Tensor) -> Tensor:
    """From the start of `path` to each of its points."""
    return torch.nn.functional.pad(decoder(path).flatten(1).diff(dim=0).norm(dim=1).cumsum(0), (1, 0))


@public_call
@torch.no_grad()
def geodesic(decoder: Function, guess: Tensor, n_points: int = 100, confine: Function | None = None) -> Tensor:
    """The shortest path near the polyline `guess`, whose ends stay; two points will do. `confine` moves points back
    into the region allowed. Gauss-Newton steps on the path's energy, which equal spacing minimises."""
    path = _evenly(decoder, _evenly(lambda z: z, guess, 4 * n_points + len(guess)), n_points)
    if len(path) < 3:
        return path

    def energy(points: Tensor) -> float:
        return float(decoder(points).flatten(1).diff(dim=0).square().sum())

    inner, dims, least = n_points - 2, path.shape[1], energy(path)
    chain = 2 * torch.eye(inner).to(path) - sum(torch.ones(inner - 1).to(path).diag(side) for side in (-1, 1))
    for _ in range(60):
        y, jac = _with_jacobian(decoder, path)
        columns = jac[1:-1].mT.flatten(0, 1)
        hessian = (columns @ columns.T) * torch.kron(chain, torch.ones(dims, dims).to(path))
        hessian.diagonal().mul_(1 + 1e-9).add_(1e-30)
        pull = (jac[1:-1].mT @ y.diff(n=2, dim=0)[..., None]).flatten()
        move = torch.linalg.solve_ex(hessian, pull)[0].view(inner, dims).nan_to_num(0, 0, 0)
        for share in (1, 0.3, 0.1, 0.02):
            moved = path[1:-1] + share * move
            trial = torch.cat([path[:1], moved if confine is None else confine(moved), path[-1:]])
            if (lower := energy(trial)) < least:
                break
        if not lower < least * (1 - 1e-6):
            break
        path, least = trial, lower
    return path


def _evenly(decoder: Function, path: Tensor, count: int) -> Tensor:
    along = arc_lengths(decoder, path)
    wanted = torch.linspace(0, 1, count).to(path) * along[-1]
    after = torch.searchsorted(along, wanted).clamp(1, len(path) - 1)
    share = (wanted - along[after - 1]) / (along[after] - along[after - 1]).clamp(min=1e-30)
    return torch.lerp(path[after - 1], path[after], share.clamp(0, 1)[:, None])
