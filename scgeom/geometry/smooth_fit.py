"""A smooth decoder in closed form: ridge regression on one fixed hidden layer, beside a linear path."""

import numpy as np
import torch
from torch import Tensor

from ..ops.arrays.matrix import to_numpy, to_tensor
from ..ops.runtime.threads import blocks, in_blocks, in_parallel
from .network import Network

N_UNITS = 256  # of the hidden layer
SHARPNESS = 4.5  # a unit bends within about the inverse of this, in standard deviations of the map
PENALTIES = np.logspace(-9, 0, 46)  # as shares of the largest variance among the units
DEGREE_COST = 1.4  # plain cross-validation sometimes overfits; this factor prevents it (Kim & Gu 2004)
LEAST_ERROR = 1e-7  # the floor on a fit's squared error, as a share of the targets' sum of squares


def fit_smooth(points: Tensor, cells: Tensor, rng: np.random.Generator) -> tuple[Network, dict[str, np.ndarray]]:
    """The network from whitened `points` to `cells`, and the cross-validated error of each penalty.

    Each unit bends along a line through one cell. The linear path has no penalty, so a plane is fitted exactly.
    """
    n, dims = points.shape
    directions = rng.standard_normal((dims, N_UNITS))
    weight = to_tensor(SHARPNESS * directions / np.linalg.norm(directions, axis=0)).double()
    bias = -(points[rng.integers(n, size=N_UNITS)].double() * weight.T).sum(1)

    def products(block: tuple[Tensor, Tensor]) -> Tensor:
        u, x = (part.double() for part in block)
        features = torch.cat([torch.ones_like(u[:, :1]), u, torch.nn.functional.silu(torch.addmm(bias, u, weight))], 1)
        return features.T @ torch.cat([features, x], dim=1)

    sums = torch.stack(in_parallel(products, zip(blocks(points), blocks(cells)))).sum(0)
    # The linear part is regressed out of both the hidden units and the cells.
    linear = torch.linalg.solve(sums[: dims + 1, : dims + 1], sums[: dims + 1, dims + 1 :])
    rest = sums[dims + 1 :, dims + 1 :] - sums[dims + 1 :, : dims + 1] @ linear
    plane = linear[:, N_UNITS:].float()
    residuals = torch.addmm(cells - plane[0], points, plane[1:], alpha=-1)
    output, errors = _ridge(rest[:, :N_UNITS], rest[:, N_UNITS:], residuals, n - dims - 1)
    linear = linear[:, N_UNITS:] - linear[:, :N_UNITS] @ output
    network = Network([weight, output], [bias, linear[0]], linear[1:], ["silu"]).requires_grad_(False)
    return network, {"smoothness": PENALTIES, "reconstruction": to_numpy(errors / cells.numel())}


def _ridge(gram: Tensor, cross: Tensor, targets: Tensor, freedom: int) -> tuple[Tensor, Tensor]:
    """The coefficients, and the error of each penalty if all directions shared it.

    Each principal axis of the fit gets its own penalty, by generalised cross-validation. A shared one would shrink
    the few directions that follow the map, because most directions are noise.
    """
    variances, modes = torch.linalg.eigh(gram)
    variances, cross = variances.clamp(min=0), modes.T @ cross
    penalties = torch.from_numpy(PENALTIES) * variances[-1].clamp(min=1e-6)
    inverse = 1 / (variances + penalties[:, None])
    kept = variances * inverse
    residual_freedom = (1 - DEGREE_COST * kept.sum(1, keepdim=True) / max(freedom, 1)).clamp(min=1e-6)

    def errors(squared_cross: Tensor, squares: Tensor) -> Tensor:
        return (squares - ((2 - kept) * inverse) @ squared_cross).maximum(
            LEAST_ERROR * squares
        ) / residual_freedom.square()

    shared = errors(cross.square().sum(1, keepdim=True), targets.square().sum(1).double().sum())[:, 0]
    axes = torch.linalg.svd(cross * inverse[shared.argmin(), :, None].sqrt(), full_matrices=False)[2].T
    cross, squares = cross @ axes, in_blocks(lambda part: (part @ axes.float()).square(), targets).double().sum(0)
    return modes @ (cross * inverse[errors(cross.square(), squares).argmin(0)].T) @ axes.T, shared
