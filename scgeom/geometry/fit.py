"""A decoder for a map that was made without one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from ..ops.arrays.graph import distinct_rows
from ..ops.arrays.matrix import Matrix, random_rows, take_rows, to_tensor
from ..ops.runtime.threads import in_blocks, one_thread
from ..ops.validation.memory import FEWER_FEATURES, check_dense
from .decoder import Decoder
from .local_fit import expert_count, find_islands, place_experts, solve_experts
from .scaler import RobustScaler, robust_scale
from .smooth_fit import fit_smooth
from .span import spanning_axes

CELLS_PER_EXPERT = 3  # of the sample that tells whether experts can help
# Local experts replace the network if they leave at most this share of its error, less a margin that grows with the
# noise: see `_needed_gain`.
CLEAR_GAIN = 0.95
NOISE_MARGIN = 0.5  # that margin, as a multiple of the share of the variance that the network leaves unexplained
NEGLIGIBLE = 1e-4  # a smaller gain, as a share of the variance, is not worth the network's smoothness
MOST_CELLS = 2**15  # a decoder has a few hundred coefficients for each feature, and gains nothing from more cells
MOST_VALUES = 2**28  # cells times features that are read: 1 GB in single precision
EXPERT_VALUES = 2**25  # cells times features to which local experts are fitted
FEWEST_FOR_EXPERTS = 100  # with fewer distinct cells, local experts are not tried
LONGEST_MAP = 4  # a map with a larger aspect ratio is taken to be stretched by its units
CHECKED_VALUES = 2**23  # the early check of wide data takes fewer cells, so that it stays quick
MOST_CHECKED_CELLS = 2**14  # the early check takes at most this many cells
FEWEST_CHECKED_CELLS = 256  # and at least this many, however wide the data
COMPARED_FEATURES = 64  # cells at one point of the map are copies if this many of their first features are equal
MOST_EXPERT_DIMENSIONS = 3  # local experts are not tried on a map with more dimensions
FLAT_VARIANCE = 1e-11  # a map is flat along an axis that has at most this share of the largest variance


class FittedDecoder(NamedTuple):
    decoder: Decoder
    history: dict[str, np.ndarray]


def check_spans(x: Matrix, dims: int) -> None:
    """Raise now what `fit_decoder` would raise about the data, before a map is made for it."""
    rng = np.random.default_rng(0)
    most = min(MOST_CHECKED_CELLS, max(FEWEST_CHECKED_CELLS, CHECKED_VALUES // x.shape[1]))
    with one_thread():
        cells = to_tensor(take_rows(x, random_rows(x.shape[0], most, rng)))
        spanning_axes(robust_scale(cells, rng), dims, rng)


@one_thread()
@torch.inference_mode(False)
@torch.no_grad()
def fit_decoder(z: np.ndarray, x: Matrix, rng: np.random.Generator) -> FittedDecoder:
    """The smooth function that best takes each cell's position `z` on a map to its data `x`."""
    points, cells = _sample(z, x, rng)
    if (points == points[0]).all():
        raise ValueError("All cells lie on one point of the map, so it has no geometry.")
    kept = distinct_rows(torch.cat([points, cells[:, :COMPARED_FEATURES]], dim=1))[0]
    if len(kept) < len(points):
        # Copies of a cell say nothing new, and would outweigh the others.
        points, cells = points[kept], cells[kept]
    chart, frame = RobustScaler.fit(points, rng), RobustScaler.fit(cells, rng)
    points, cells = chart.transform(points), frame.transform_in_blocks(cells)
    spanning_axes(cells, z.shape[1], rng)
    whiten = _whitening(points)
    network, history = fit_smooth(points @ whiten, cells, rng)
    network.compose_input(whiten)
    decoder, errors = _with_experts(Decoder(network, frame, chart), points, cells, rng, CLEAR_GAIN)
    return FittedDecoder(decoder, errors or history)


@one_thread()
@torch.no_grad()
def with_enough_capacity(decoder: Decoder, z: np.ndarray, x: Matrix, rng: np.random.Generator, gain: float) -> Decoder:
    """`decoder`, or local experts in its place if their error on held-out cells is clearly lower.

    They may leave at most the share `gain` of its error, less half the share of the variance that it leaves
    unexplained, since experts are more sensitive to noise. They must also gain `NEGLIGIBLE` on top of that.

    One network gives the most stable metric, but cannot fit dozens of islands or a tear in the map.
    """
    points, cells = _sample(z, x, rng)
    points, cells = decoder.chart.transform(points), decoder.frame.transform_in_blocks(cells)
    return _with_experts(decoder, points, cells, rng, gain).decoder


def _sample(z: np.ndarray, x: Matrix, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    rows = random_rows(len(z), min(MOST_CELLS, MOST_VALUES // x.shape[1]), rng)
    # Three copies are held: the cells, the scaled cells, and the residuals.
    check_dense((len(rows), x.shape[1]), 4, FEWER_FEATURES, copies=3)
    return to_tensor(z[rows]), to_tensor(take_rows(x, rows))


def _with_experts(
    decoder: Decoder, points: Tensor, cells: Tensor, rng: np.random.Generator, gain: float
) -> FittedDecoder:
    """Try local experts in place of the decoder's network. The points and cells are scaled already."""
    kept = distinct_rows(points)[0]
    kept = kept[random_rows(len(kept), EXPERT_VALUES // cells.shape[1] + FEWEST_FOR_EXPERTS, rng)]
    if len(kept) < FEWEST_FOR_EXPERTS or points.shape[1] > MOST_EXPERT_DIMENSIONS:
        return FittedDecoder(decoder, {})
    points, cells = points[kept], cells[kept]
    residuals, transform = in_blocks(decoder.network, points) - cells, _aspect_correction(points)
    corrected = points @ transform
    # Experts can remove at most twice the error that neighbours share. If that is too little, they are not fitted.
    if 2 * _shared_error(corrected, residuals, rng) < _needed_gain(residuals, gain):
        return FittedDecoder(decoder, {})
    island = find_islands(corrected, cells)
    on_island = np.flatnonzero(island >= 0)
    corrected, cells, island = corrected[on_island], cells[on_island], island[on_island]
    experts = place_experts(corrected, island, transform, rng)
    errors = solve_experts(experts, corrected, cells, rng)
    residuals = residuals[on_island]
    if not residuals.square().mean() - errors["reconstruction"].min() > _needed_gain(residuals, gain):
        return FittedDecoder(decoder, {})
    return FittedDecoder(replace(decoder, network=experts), errors)


def _needed_gain(residuals: Tensor, gain: float) -> float:
    """By how much experts must lower the error. Noisy data needs more, since noise makes their metric unstable.

    The cells are scaled to unit variance, so the mean squared residual is the share of the variance left unexplained.
    """
    error = float(residuals.square().mean())
    return (1 - gain + NOISE_MARGIN * min(error, 1)) * error + NEGLIGIBLE


def _shared_error(points: Tensor, residuals: Tensor, rng: np.random.Generator) -> float:
    """The part of the mean squared residual that is common to cells which a local expert would cover together."""
    rows = random_rows(len(points), CELLS_PER_EXPERT * expert_count(len(points)), rng)
    nearest = KDTree(points[rows].numpy()).query(points.numpy(), [1, 2])[1]
    is_self = rows[nearest[:, 0]] == np.arange(len(points))
    return float((residuals * residuals[rows[np.where(is_self, nearest[:, 1], nearest[:, 0])]]).mean())


def _aspect_correction(points: Tensor) -> Tensor:
    """The matrix that undoes an extreme stretch of a map, as by its units, and otherwise only rotates it."""
    variances, axes = torch.linalg.eigh(points.double().T.cov().view(points.shape[1], -1))
    excess = (variances[-1] / variances.clamp(min=1e-30) / LONGEST_MAP**2).clamp(min=1)
    return (axes * (excess * excess.clamp(max=LONGEST_MAP**2)).sqrt()).float()


def _whitening(points: Tensor) -> Tensor:
    """The matrix that gives the points unit covariance, and the same orientation however the map is rotated."""
    centred = (points - points.mean(0)).double()
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
    if not variances[0] > FLAT_VARIANCE * variances[-1]:
        raise ValueError("The map is flat along one direction, so its geometry is undefined. Check the basis.")
    skew = (centred @ axes).pow(3).sum(0)
    return (axes * variances.rsqrt().where(skew >= 0, -variances.rsqrt())).float()
