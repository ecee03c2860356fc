"""Two losses on all pairs of a batch, with their gradients: each as torch operations, and as one loop for the CPU.

Both take the squared distances `in_data`, which they may overwrite, and the centred codes `z`.
"""

import numpy as np
import torch
from torch import Tensor

from ..arrays.linalg import squared_distances
from ..runtime.compiled import compiled, inlined, loop_suits

F = np.float32
TINY = 1e-9  # added to squared distances, so that a root or a ratio is finite
MIN_RATIO = 0.1  # of a ratio of squared distances; its 16th power is still far from the slow denormal numbers
# The loop leaves pairs with a smaller share of a cell's weight out of the loss, not its gradient.
REPORTED_WEIGHT = 1e-3


def distance_loss(in_data: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    """One minus the correlation between distances in the data and on the map."""
    if loop_suits(z):
        return _as_tensors(*_distance_loop(in_data.numpy(), z.T.contiguous().numpy()))
    on_map = squared_distances(z, z).add_(TINY)
    inverse = on_map.rsqrt()
    a, b = in_data.sqrt_().view(-1), on_map.mul_(inverse).view(-1)
    a, b = a.sub_(a.mean()), b.sub_(b.mean())
    aa, ab, bb = a @ a + TINY, a @ b, b @ b + TINY
    norm = (aa * bb).rsqrt()
    return 1 - ab * norm, _gradient(b.mul_(ab / bb).sub_(a).view_as(on_map).mul_(inverse).mul_(norm / 2), z)


def neighbour_loss(in_data: Tensor, z: Tensor, precision: Tensor) -> tuple[Tensor, Tensor]:
    """The cross-entropy between each cell's closest cells in the data and the kernel 1 / (1 + precision d²) on the map.

    A cell's weight is the 16th power of the nearest squared distance over its own, which needs no bandwidth.
    Pairs at an infinite distance are left out.
    """
    if loop_suits(z):
        return _as_tensors(*_neighbour_loop(in_data.numpy(), z.T.contiguous().numpy(), F(precision)))
    paired = in_data.isfinite()
    wanted = (in_data.amin(1, keepdim=True) / in_data).nan_to_num_(0).clamp_(min=MIN_RATIO).pow_(16)
    wanted /= wanted.sum(1, keepdim=True)
    kernel = squared_distances(z, z).mul_(precision).add_(1).reciprocal_()
    cost = -(wanted * kernel.log()).sum()
    totals = kernel.mul_(paired).sum(1, keepdim=True).add_(TINY)
    pull = wanted.addcmul_(kernel, -1 / totals).mul_(kernel).mul_(precision / len(z))
    return cost / len(z) + totals.log().mean(), _gradient(pull, z)


def _gradient(pull: Tensor, z: Tensor) -> Tensor:
    """From the derivative by each squared distance on the map."""
    pull.fill_diagonal_(0)
    return 2 * ((pull.sum(0) + pull.sum(1))[:, None] * z - pull @ z - pull.T @ z)


def _as_tensors(value: float, gradient: np.ndarray) -> tuple[Tensor, Tensor]:
    return torch.tensor(value, dtype=torch.float32, device="cpu"), torch.from_numpy(gradient).T


@inlined
def _squared_from(z: np.ndarray, i: int, out: np.ndarray) -> None:
    for j in range(len(out)):
        out[j] = 0
    for axis in range(len(z)):
        row, here = z[axis], z[axis, i]
        for j in range(len(out)):
            out[j] += (row[j] - here) * (row[j] - here)


@inlined
def _add_gradient(z: np.ndarray, i: int, pull: np.ndarray, gradient: np.ndarray) -> None:
    for axis in range(len(z)):
        row, here, into, total = z[axis], z[axis, i], gradient[axis], F(0)
        for j in range(len(pull)):
            force = F(2) * pull[j] * (here - row[j])
            total += force
            into[j] -= force
        into[i] += total


@compiled
def _distance_loop(in_data: np.ndarray, z: np.ndarray) -> tuple[float, np.ndarray]:
    n = z.shape[1]
    on_map, gradient = np.empty_like(in_data), np.zeros_like(z)
    sum_a, sum_b, aa, ab, bb = np.zeros(5)
    for i in range(n):
        a, b = in_data[i], on_map[i]
        _squared_from(z, i, b)
        row_a = row_b = row_aa = row_ab = row_bb = F(0)
        for j in range(n):
            a[j], b[j] = np.sqrt(a[j]), np.sqrt(b[j] + F(TINY))
            row_a, row_b = row_a + a[j], row_b + b[j]
            row_aa, row_ab, row_bb = row_aa + a[j] * a[j], row_ab + a[j] * b[j], row_bb + b[j] * b[j]
        sum_a, sum_b, aa, ab, bb = sum_a + row_a, sum_b + row_b, aa + row_aa, ab + row_ab, bb + row_bb
    mean_a, mean_b = sum_a / n**2, sum_b / n**2
    aa, ab, bb = (
        np.maximum(aa - sum_a * mean_a, 0) + TINY,
        ab - sum_a * mean_b,
        np.maximum(bb - sum_b * mean_b, 0) + TINY,
    )
    norm = 1 / np.sqrt(aa * bb)
    slope, offset, half = F(ab / bb), F(mean_a - mean_b * ab / bb), F(norm / 2)
    for i in range(n):
        a, b = in_data[i], on_map[i]
        for j in range(n):
            a[j] = (b[j] * slope + offset - a[j]) * half / b[j]
        _add_gradient(z, i, a, gradient)
    return 1 - ab * norm, gradient


@compiled
def _neighbour_loop(in_data: np.ndarray, z: np.ndarray, precision: np.float32) -> tuple[float, np.ndarray]:
    n = z.shape[1]
    kernel, gradient, cost = np.empty(n, F), np.zeros_like(z), 0.0
    for i in range(n):
        wanted = in_data[i]
        # Positive floats have the order of their bits, and a minimum of integers uses vector instructions.
        bits, least = wanted.view(np.int32), np.int32(2**31 - 1)
        for j in range(n):
            least = min(least, bits[j])
        nearest, all_wanted, total = min(np.int32(least).view(F), F(1e30)), F(0), F(TINY)
        _squared_from(z, i, kernel)
        for j in range(n):
            kernel[j] = F(1) / (F(1) + precision * kernel[j]) if wanted[j] < np.inf else F(0)
            weight = max(nearest / wanted[j], F(MIN_RATIO))
            weight = (weight * weight) * (weight * weight)
            wanted[j] = (weight * weight) * (weight * weight)
            all_wanted, total = all_wanted + wanted[j], total + kernel[j]
        for j in range(n):
            if wanted[j] > F(REPORTED_WEIGHT) * all_wanted:
                cost -= wanted[j] / all_wanted * np.log(kernel[j] + F(1e-30))
        for j in range(n):
            kernel[j] *= (wanted[j] / all_wanted - kernel[j] / total) * precision / F(n)
        _add_gradient(z, i, kernel, gradient)
        cost += np.log(total)
    return cost / n, gradient
