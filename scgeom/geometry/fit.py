"""A decoder for a map that was made without one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..base.optimizers import Soap
from ..base.trainer import Losses, shuffled_batches, train, warm_then_decay
from ..ops.arrays.graph import distinct_rows
from ..ops.arrays.matrix import Matrix, random_rows, take_rows, to_tensor
from ..ops.runtime.device import CPU
from ..ops.runtime.threads import in_blocks, one_thread
from ..ops.validation.memory import FEWER_FEATURES, check_dense
from .decoder import Decoder
from .frame import Frame, tamed
from .local_fit import find_islands, place_experts, solve_experts
from .network import Network
from .span import spanning_axes

BATCH = 384
RATE = 0.025
DEPTH = 4
PRIOR = 20.0
CLEAR_GAIN = 0.95  # local experts replace the network if they leave at most this share of its error
NEGLIGIBLE = 2e-4  # a smaller gain, as a share of the variance, is not worth the network's smoothness
EXPERT_CELLS = 2**15  # local experts gain nothing from more
FEWEST_FOR_EXPERTS = 100
LONGEST_MAP = 4  # a map that is more elongated than this was stretched
CHECKED_VALUES = 2**23  # the early check of wide data takes fewer cells, so that it stays quick


class FittedDecoder(NamedTuple):
    decoder: Decoder
    history: dict[str, np.ndarray]


def robust_squared_error(y: Tensor, x: Tensor) -> Tensor:
    """The squared error of ordinary cells; beyond about three times the data's radius it grows only linearly."""
    knee = 10.0
    errors = torch.nn.functional.mse_loss(y, x, reduction="none").mean(1)
    return 2 * knee * ((errors / knee + 1).sqrt().mean() - 1)


def most_training_rows(n_features: int) -> int:
    """More cells than the steps can visit, or than 1 GB holds, are not read."""
    return min(2**19, 2**28 // n_features)


def check_spans(x: Matrix, dims: int) -> None:
    """Raise now what `fit_decoder` would raise about the data, before a map is made for it."""
    rng, most = np.random.default_rng(0), min(2**14, max(256, CHECKED_VALUES // x.shape[1]))
    with one_thread():
        cells = to_tensor(take_rows(x, random_rows(x.shape[0], most, rng)))
        spanning_axes(tamed(cells, rng), dims, rng)


@one_thread()
@torch.inference_mode(False)
def fit_decoder(
    z: np.ndarray, x: Matrix, rng: np.random.Generator, device: torch.device = CPU, *, progress: bool = False
) -> FittedDecoder:
    """The smooth function that best takes each cell's place `z` on a map to its data `x`."""
    (n, dims), d = z.shape, x.shape[1]
    rows = random_rows(n, most_training_rows(d), rng)
    # The cells in the frame's units, and a sample of them before and after centring.
    check_dense((len(rows), d), 4, FEWER_FEATURES, copies=3, device=device)
    points, cells = to_tensor(z[rows], device), to_tensor(x if len(rows) == n else take_rows(x, rows), device)
    if (points == points[0]).all():
        raise ValueError("All cells lie on one point of the map, so it has no geometry.")
    kept = distinct_rows(torch.cat([points, cells[:, :64]], dim=1))[0]
    if len(kept) < len(points):
        # Copies of a cell say nothing new, and would outweigh the others.
        points, cells = points[kept], cells[kept]
    chart, frame = Frame.fit(points, rng), Frame.fit(cells, rng)
    points, cells = chart.enter(points), in_blocks(frame.enter, cells)
    spanning_axes(cells, dims, rng)
    whiten = _whitening(points)
    points = points @ whiten
    network = Network.beside_linear(points.T @ cells / len(points), DEPTH, rng).to(device)
    history = _train(network, points, cells, rng, progress)
    network.requires_grad_(False).put_behind(whiten)
    decoder, tried = with_enough_capacity(Decoder(network, frame, chart).to(CPU), z, x, rng, CLEAR_GAIN)
    return FittedDecoder(decoder, tried or history)


@one_thread()
@torch.no_grad()
def with_enough_capacity(
    decoder: Decoder, z: np.ndarray, x: Matrix, rng: np.random.Generator, gain: float
) -> FittedDecoder:
    """`decoder`, or local experts in its place if their error on held-out cells is below `gain` times its own.

    One network gives the steadiest metric, but cannot hold dozens of islands, or follow a tear.
    """
    rows = random_rows(len(z), min(EXPERT_CELLS, 2**25 // x.shape[1] + 100), rng)
    points, cells = (
        decoder.chart.enter(to_tensor(z[rows])),
        in_blocks(decoder.frame.enter, to_tensor(take_rows(x, rows))),
    )
    kept = distinct_rows(points)[0]
    if len(kept) < FEWEST_FOR_EXPERTS or z.shape[1] > 3:
        return FittedDecoder(decoder, {})
    transform = _unstretching(points := points[kept])
    island, cells = find_islands(points @ transform, cells[kept]), cells[kept]
    settled = np.flatnonzero(island >= 0)
    points, cells, island = points[settled], cells[settled], island[settled]
    experts = place_experts(points @ transform, island, transform, rng)
    tried = solve_experts(experts, points @ transform, cells, rng)
    error = float((in_blocks(decoder.network, points) - cells).square().mean())
    if not tried["reconstruction"].min() < gain * error - NEGLIGIBLE:
        return FittedDecoder(decoder, {})
    return FittedDecoder(replace(decoder, network=experts), tried)


def _unstretching(points: Tensor) -> Tensor:
    """The matrix that undoes an extreme stretch of a map, as by its units, and otherwise only turns it."""
    variances, axes = torch.linalg.eigh(points.double().T.cov().view(points.shape[1], -1))
    excess = (variances[-1] / variances.clamp(min=1e-30) / LONGEST_MAP**2).clamp(min=1)
    return (axes * (excess * excess.clamp(max=LONGEST_MAP**2)).sqrt()).float()


def _whitening(points: Tensor) -> Tensor:
    """The matrix that gives the points unit covariance, and the same orientation however the map is turned."""
    centred = (points - points.mean(0)).cpu().double()
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
    if not variances[0] > 1e-11 * variances[-1]:
        raise ValueError("The map is flat along one direction, so its geometry is undefined. Check the basis.")
    skew = (centred @ axes).pow(3).sum(0)
    return (axes * variances.rsqrt().where(skew >= 0, -variances.rsqrt())).float().to(points.device)


def _train(
    network: Network, points: Tensor, cells: Tensor, rng: np.random.Generator, progress: bool
) -> dict[str, np.ndarray]:
    n, steps = len(points), int(np.clip(16 * len(points) ** (1 / 3), 250, 1500))

    def losses(rows: Tensor) -> Losses:
        error = robust_squared_error(network(points.index_select(0, rows)), cells.index_select(0, rows))
        # A Gaussian prior on the weights: it counts for more the noisier and the fewer the values are. The linear
        # path is free, so slopes do not shrink.
        size = torch.cat([weight.flatten() for weight, _ in network.layers]).square().sum()
        return {"total": error + PRIOR / cells.numel() * error.detach() * size, "reconstruction": error}

    batches = zip(shuffled_batches(n, min(BATCH, n), rng, points.device))
    rates = warm_then_decay(RATE, steps)
    return train(losses, batches, Soap(network.parameters()), rates, label="The decoder", progress=progress)
