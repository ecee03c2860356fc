"""Gaussian curvature at the scale of a neighbourhood of cells, where it can be told from zero.

A decoder's second derivatives depend on its random initialisation as much as on the cells. Here the decoder only
says which cells are near each other, and where they lie in the tangent plane. A quadratic is fitted to the observed
cells over that plane, and their scatter around it gives the standard error of its curvature.
"""

import numpy as np
import torch
from scipy.special import ndtr
from scipy.stats import false_discovery_control
from torch import Tensor

from ..ops.arrays.matrix import Matrix, spread_rows, take_rows, to_numpy, to_tensor
from ..ops.runtime.threads import spans
from .manifold import Manifold

FALSE_DISCOVERIES = 0.05  # the expected share of flat places among those that get a value
FEWEST_CELLS = 60  # ten for each coefficient of a quadratic; with fewer, its standard error is itself too uncertain
MOST_CELLS = 20_000  # larger data is sampled, which bounds the time
CENTRES = 600  # neighbourhoods overlap so much that more fits would add nothing
MOST_FEATURES = 64  # wider data is measured along this many principal axes of the decoded surface
BLOCK_VALUES = 2**21  # the values of the neighbourhoods that are fitted at once
NEIGHBOUR_POWER = 0.8  # by default, a neighbourhood has the number of cells to this power


def default_neighbors(n_cells: int) -> int:
    """A second derivative on a surface balances bias and variance at a count that grows as n^(4/5)."""
    return max(FEWEST_CELLS, round(n_cells**NEIGHBOUR_POWER))


def regional_curvature(manifold: Manifold, x: Matrix, n_neighbors: int | None) -> np.ndarray:
    """For each cell of the data `x`; NaN where it cannot be told from zero, and on islands too small to measure."""
    sample = spread_rows(len(manifold.codes), MOST_CELLS)
    cells, surface = manifold.transform_data(to_tensor(take_rows(x, manifold.kept[sample]))), manifold.decoded
    if cells.shape[1] > MOST_FEATURES:
        subset = surface[spread_rows(len(surface), CENTRES)]
        axes = torch.linalg.svd(subset - subset.mean(0), full_matrices=False)[2][:MOST_FEATURES].T
        cells, surface = cells @ axes, surface @ axes
    if n_neighbors is None:
        count = default_neighbors(len(sample))
    else:
        count = max(FEWEST_CELLS, round(n_neighbors * len(sample) / len(manifold.codes)))
    values, errors = np.full((2, len(manifold.codes)), np.nan)
    for island in np.flatnonzero(np.bincount(manifold.island[sample]) >= FEWEST_CELLS):
        inside, members = manifold.island[sample] == island, np.flatnonzero(manifold.island == island)
        decoded, observed = surface[sample[inside]], cells[inside]
        centres = decoded[spread_rows(len(decoded), max(1, CENTRES * len(decoded) // len(sample)))]
        fits = []
        for part in spans(len(centres), max(1, BLOCK_VALUES // (count * cells.shape[1]))):
            distances, near = torch.cdist(centres[part], decoded).topk(min(count, len(decoded)), largest=False)
            fits.append(_fit(decoded[near].double(), observed[near].double(), distances.double()))
        nearest = torch.cat(
            [torch.cdist(surface[members[part]], centres).argmin(1) for part in spans(len(members), 4096)]
        )
        values[members], errors[members] = torch.cat(fits)[nearest].T.numpy()
    tested = np.flatnonzero(np.isfinite(values) & (errors > 0))
    given = np.full(len(values), np.nan)
    if len(tested):
        found = tested[false_discovery_control(2 * ndtr(-np.abs(values / errors)[tested])) <= FALSE_DISCOVERIES]
        given[found] = values[found] / manifold.scale**2
    return to_numpy(given.clip(-3e38, 3e38))[manifold.place]


def _fit(decoded: Tensor, observed: Tensor, distances: Tensor) -> Tensor:
    """The curvature and its standard error, for neighbourhoods (n, cells, features) in the order of `distances`."""
    # Weights that fall to zero at the neighbourhood's edge let the estimate change smoothly from place to place.
    weights = (1 - (distances / distances[:, -1:].clamp(min=1e-30)).square())[..., None]
    offsets = decoded - (weights * decoded).sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp(min=1e-30)
    u, v = _plane(offsets, weights).unbind(2)
    design = torch.stack([torch.ones_like(u), u, v, u * u / 2, u * v, v * v / 2], dim=2)
    solver = torch.linalg.pinv(design.mT @ (weights * design), hermitian=True) @ (weights * design).mT
    coefficients = solver @ observed
    # Leave-one-out residuals: ordinary ones understate each cell's noise by its leverage.
    leverage = (design * solver.mT).sum(2, keepdim=True)
    residuals = (observed - design @ coefficients) / (1 - leverage).clamp(min=1e-6)

    tangents, triangle = torch.linalg.qr(coefficients[:, 1:3].mT)
    residuals -= residuals @ tangents @ tangents.mT
    uu, uv, vv = (coefficients[:, 3:] - coefficients[:, 3:] @ tangents @ tangents.mT).unbind(1)
    # The Gauss equation, minus the bias from the square of each cell's noise.
    bias = ((solver[:, 3] * solver[:, 5] - solver[:, 4] ** 2) * residuals.square().sum(2)).sum(1)
    gauss = (uu * vv - uv * uv).sum(1) - bias
    influence = (solver[:, 3:].mT * (residuals @ torch.stack([vv, -2 * uv, uu], dim=2))).sum(2)
    # Single precision leaves the cells this much noise, even on a perfect plane.
    error = influence.norm(dim=1) + torch.finfo(torch.float32).eps * observed[:, 0].square().sum(1).clamp(min=1) ** 0.5
    return torch.stack([gauss, error], dim=1) / triangle.diagonal(dim1=1, dim2=2).prod(1, keepdim=True).square()


def _plane(offsets: Tensor, weights: Tensor) -> Tensor:
    """Coordinates of unit variance along the two principal axes of each neighbourhood."""
    axes = torch.linalg.eigh(offsets.mT @ (weights * offsets))[1][..., -2:]
    plane = offsets @ axes
    return plane / plane.std(1, keepdim=True).clamp(min=1e-30)
