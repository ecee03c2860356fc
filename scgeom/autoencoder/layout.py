"""Terms on all pairs of a batch: near cells stay near, and distances keep their order.

Gradients are written out, which takes a third of autograd's time.
"""

import torch
from torch import Tensor

from ..ops.linalg import squared_distances

SHARPNESS = 4


def layout_gradient(x: Tensor, z: Tensor, near: float, far: float, zoom: float) -> Tensor:
    """The gradient by `z` of `near` x neighbour loss + `far` x (1 - correlation of distances).

    The neighbour loss is the cross-entropy between each cell's closest batch mates in the data and a
    Student kernel on the map, `zoom` times narrower than the map. Neither term sees the map's scale.
    """
    with torch.no_grad():
        centred = z - z.mean(0)
        spread = centred.square().sum()
        dx = squared_distances(x, x).add_(1e-9)
        dz = squared_distances(centred, centred).add_(1e-9)
        # pull[i, j] is the loss' derivative by the squared map distance of i and j.
        pull = _distance_pull(dx, dz).mul_(far)
        pull.add_(_neighbour_pull(dx, dz, zoom**2 * len(z) / (2 * spread + 1e-20)), alpha=near).fill_diagonal_(0)
        across = centred.T.contiguous()
        gradient = 2 * ((pull.sum(0) + pull.sum(1)) * across - across @ pull - across @ pull.T).T
        gradient -= centred * ((gradient * centred).sum() / (spread + 1e-20))
    return gradient


def _distance_pull(dx: Tensor, dz: Tensor) -> Tensor:
    inverse = dz.rsqrt()
    a, b = dx.rsqrt().mul_(dx).view(-1), (dz * inverse).view(-1)
    a, b = a.sub_(a.mean()), b.sub_(b.mean())
    aa, ab, bb = a @ a + 1e-9, a @ b, b @ b + 1e-9
    return b.mul_(ab / bb).sub_(a).view_as(dz).mul_(inverse).mul_((aa * bb).rsqrt() / 2)


def _neighbour_pull(dx: Tensor, dz: Tensor, precision: Tensor) -> Tensor:
    """Overwrites `dx` and `dz`."""
    dx.fill_diagonal_(1e12)
    # A power of the distance ratio needs no bandwidth. The floor avoids denormal numbers, which are slow.
    wanted = torch.div(dx.amin(1, keepdim=True), dx, out=dx).clamp_(min=0.1)
    for _ in range(SHARPNESS):
        wanted.mul_(wanted)
    wanted.mul_(wanted.sum(1, keepdim=True).reciprocal_())
    kernel = dz.mul_(precision).add_(1).reciprocal_().fill_diagonal_(0)
    return wanted.addcmul_(kernel, -1 / kernel.sum(1, keepdim=True)).mul_(kernel).mul_(precision / len(dz))
