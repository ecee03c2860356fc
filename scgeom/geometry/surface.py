"""Curvature and parallel transport on the surface that any differentiable decoder traces.

Points are (n, l) tensors. Pass them in double precision, and a decoder that computes in it.
"""

import itertools

import torch
from torch import Tensor

from ..ops.runtime.docstrings import explained
from ..ops.runtime.entry import public_call
from .metric import Function, jacobian

DIFFERENCE_POWER = 0.4  # the step of a finite difference is the machine epsilon to this power


def _in_tangents(jac: Tensor, vectors: Tensor) -> Tensor:
    """g⁻¹Jᵀ times columns of the data's space: their tangent part, as directions on the map."""
    metric = jac.mT @ jac
    metric.diagonal(dim1=1, dim2=2).mul_(1 + 1e-12).add_(1e-30)
    return torch.linalg.solve_ex(metric, jac.mT @ vectors)[0]


@public_call
@explained(jacobian)
@torch.no_grad()
def gaussian_curvature(decoder: Function, z: Tensor) -> Tensor:
    """The Gaussian curvature of the decoder's surface, by the Gauss equation.

    It is 1 / r² on a sphere of radius r, 0 on a plane or a cylinder, and negative on a saddle.

    Parameters
    ----------
    z
        Points on a 2-D map, a tensor of shape (n, 2). Second derivatives are taken by finite differences, so use
        double precision for the points and the decoder.

    Returns
    -------
    A tensor of shape (n,).

    Examples
    --------
    >>> import scgeom
    >>> import torch
    >>> def paraboloid(z):
    ...     return torch.cat([z, z.square().sum(1, keepdim=True) / 2], dim=1)
    >>> apex = torch.zeros(1, 2, dtype=torch.float64)
    >>> round(scgeom.geometry.gaussian_curvature(paraboloid, apex).item(), 3)
    1.0
    """
    if z.shape[1] != 2:
        raise ValueError(f"Gaussian curvature needs a 2-D map, not {z.shape[1]}-D points.")
    step, jac = torch.finfo(z.dtype).eps ** DIFFERENCE_POWER, jacobian(decoder, z)
    along, across = ((jacobian(decoder, z + step * axis) - jac) / step for axis in torch.eye(2).to(z))
    second = torch.cat([along, across[..., 1:]], dim=2)
    uu, uv, vv = (second - jac @ _in_tangents(jac, second)).unbind(2)
    return ((uu * vv).sum(1) - uv.square().sum(1)) / (jac.mT @ jac).det().clamp(min=1e-30)


def _transport(vectors: Tensor, here: Tensor, there: Tensor) -> Tensor:
    """Map directions (n, l, m), moved between two close points by their Jacobians. Projecting onto the new tangent
    plane turns them as parallel transport does, and their lengths are restored."""
    before = here @ vectors
    moved = _in_tangents(there, before)
    return moved * (before.norm(dim=1, keepdim=True) / (there @ moved).norm(dim=1, keepdim=True).clamp(min=1e-30))


@public_call
@explained(jacobian)
@torch.no_grad()
def parallel_transport(decoder: Function, path: Tensor, vector: Tensor) -> Tensor:
    """Move a vector along a path without turning it within the decoder's surface.

    After a closed loop, the vector has turned by the total curvature that the loop encloses.

    Parameters
    ----------
    path
        Closely spaced points on the map, a tensor of shape (n, n_components), best in double precision.
    vector
        A direction on the map at the first point, a tensor of shape (n_components,).

    Returns
    -------
    The vector at each point of the path, a tensor of shape (n, n_components). Its length in the data is constant.

    Examples
    --------
    >>> import scgeom
    >>> import torch
    >>> def paraboloid(z):
    ...     return torch.cat([z, z.square().sum(1, keepdim=True) / 2], dim=1)
    >>> angles = torch.linspace(0, 2 * torch.pi, 200, dtype=torch.float64)
    >>> loop = torch.stack([angles.cos(), angles.sin()], dim=1)
    >>> scgeom.geometry.parallel_transport(paraboloid, loop, torch.tensor([1.0, 0.0])).shape
    torch.Size([200, 2])
    """
    jacobians, vectors = jacobian(decoder, path)[:, None], [vector.to(path)[None, :, None]]
    for here, there in itertools.pairwise(jacobians):
        vectors.append(_transport(vectors[-1], here, there))
    return torch.cat(vectors)[..., 0]


@torch.no_grad()
def shoot(decoder: Function, z: Tensor, frames: Tensor, step: float, count: int) -> tuple[Tensor, Tensor]:
    """Follow the geodesics from `z` along the first of the unit vectors `frames` (n, l, m), transporting them all.

    Returns the points (count + 1, n, l) and the frames there.
    """
    points, transported, here = [z], [frames], jacobian(decoder, z)
    for _ in range(count):
        middle = jacobian(decoder, points[-1] + step / 2 * transported[-1][..., 0])
        halfway = _transport(transported[-1], here, middle)
        points.append(points[-1] + step * halfway[..., 0])
        here = jacobian(decoder, points[-1])
        transported.append(_transport(halfway, middle, here))
    return torch.stack(points), torch.stack(transported)
