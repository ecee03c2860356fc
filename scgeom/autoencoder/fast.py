"""scgeom's own recipe. Its settings are constants or smooth functions of the data, the same on every device."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from ..base.optimizers import Adam, Soap
from ..base.trainer import shuffled_batches, warm_then_decay
from ..geometry.metric import OutputMetric, metric_from_jacobian
from ..geometry.network import WIDTH, Network
from ..geometry.scaler import RobustScaler
from ..ops.arrays.linalg import principal_axes
from ..ops.arrays.matrix import random_rows, to_numpy, to_tensor
from ..populations.clusters import POPULATION_CONDUCTANCE, find_populations, rarity_weights
from ..populations.neighbourhoods import neighbourhoods
from ..populations.size import Groups
from ..populations.sketch import ALIKE, Sketch
from .experts import WithExperts
from .pair_terms import DistanceOrder, NearNeighbours
from .recipes import Parts, Recipe, WeightedTerm
from .size_term import SizeTargets, TrueSizes, resize_islands
from .terms import RECONSTRUCTIONS, Batch, MapScale, Term, UnevenArea, UnevenShape
from .unfold import pretrain, surface_chart

# Added to the reconstruction error, so that a term still counts where a surface fits the data exactly.
ERROR_FLOOR = 0.03
# The conductance limits of three nested clusterings: experts, populations and islands.
CONDUCTANCES = (0.5, POPULATION_CONDUCTANCE, 0.02)
POPULATION_SHARE = 0.4  # the populations' weight within the term for sizes
# Narrow neighbourhoods set the size of the noise, and wide ones that of the differences between subtypes.
# For each kind: how many there are, their relative distance, and their weight within the term for sizes.
NEIGHBOURHOODS = ((512, ALIKE, 1.6), (256, 2.0, 1.0))
MULTIPLIER_RATE = 0.2  # how fast a lasting error in a population's size raises its Lagrange multiplier
DEPTH = 3  # the hidden layers of each network
SMALL_DATA, LARGE_DATA = 3000, 60_000  # between these numbers of cells, the settings change smoothly
SHARE_BY_POPULATION = 0.6  # of a batch, up to `MOST_BY_POPULATION`
MOST_BY_POPULATION = 192  # cells of a batch that are drawn by their rarity weights; the rest are uniform
PAIRED_CELLS = 128  # of the uniformly drawn cells, those whose pairs are compared at each step
METRIC_CELLS = 32  # cells at which the metric is measured at each step
DIFFERENCE_STEP = 0.02  # of the finite differences that give that metric, on a map of unit scale
NOISE_OFFSETS = 256  # the input noise is drawn once, and read from this many offsets in turn
HUBER_THRESHOLD = 10.0  # a cell's squared error beyond about this grows only linearly with its distance

# The weights and schedules below were set on real and simulated cells; see docs/methods.md.


def _geometry_schedule(done: np.ndarray) -> np.ndarray:
    """The factor on the geometric terms: low at first so that cells can move, and high at the end to even the map."""
    return 0.5 + 2.3 * done**2


def _size_schedule(done: np.ndarray) -> np.ndarray:
    """The factor on the term for sizes. Its gradient is held for several steps, and would overshoot on long ones."""
    return 0.15 + 1.5 * done**2.5


class FastRecipe(Recipe):
    """Starts from PCA, on data of unit scale, with a second-order optimiser.

    All weights are relative to the reconstruction error, so that they mean the same on any data. The geometric
    variant also has terms for sizes, shapes, neighbours and distances, and an expert for each population.
    """

    def __init__(self, n_cells: int, term: Term | None, alpha: float | None) -> None:
        super().__init__(n_cells, term, alpha)
        self.largeness = float(np.interp(np.log(n_cells), np.log([SMALL_DATA, LARGE_DATA]), [0, 1]))
        """From 0 for a few thousand cells, which a detailed network would overfit, to 1 for an atlas."""
        self.batch_size, self.learning_rate = int(256 * 2.5**self.largeness**2), 0.02 - 0.005 * self.largeness
        self.sketch: Sketch | None = None

    def steps(self, n: int) -> int:
        return int(np.clip(31 * n ** (1 / 3), 300, 950))

    def most_rows(self, n_features: int) -> float:
        """More cells than the steps can visit, or than 1 GB holds, are not read."""
        return min(2**19, 2**28 // n_features)

    def scaler(self, x: Tensor, rng: np.random.Generator) -> RobustScaler:
        return RobustScaler.fit(x, rng)

    def subspace(self, x: Tensor, rng: np.random.Generator) -> Tensor | None:
        """Networks 64 wide gain nothing from more than the leading components, and would train unsteadily on them."""
        if x.shape[1] <= 2 * WIDTH or len(x) <= WIDTH:
            return None
        sample = x[random_rows(len(x), 10_000, rng)]
        variances, axes = principal_axes(sample - sample.mean(0), WIDTH, rng)
        return axes * variances.mean().rsqrt()

    def terms(self, x: Tensor, output_metric: OutputMetric, steps: int, rng: np.random.Generator) -> list[WeightedTerm]:
        if self.term is None:
            return []
        self.term.prepare(x, rng)
        weight = self.term.relative_weight if self.alpha is None else self.alpha
        if type(self.term) is not UnevenArea:
            return [WeightedTerm(self.term, weight, floor=ERROR_FLOOR)]
        self.sketch = sketch = Sketch.of(x, rng)
        self.experts, populations, self.islands = find_populations(sketch, CONDUCTANCES, rng)
        self.weights = weights = rarity_weights(sketch, populations)
        count, n_uniform = self.experts.max() + 1, self.batch_size - self._drawn_by_population
        paired, relative_count = slice(max(0, n_uniform - PAIRED_CELLS), None), count / 10
        # More populations need finer neighbourhoods. With few, neighbours mostly reflect hubs.
        neighbours = NearNeighbours(paired, 25 * relative_count**0.25, 0.2 + 0.8 * np.exp((1 - count) / 3))
        terms = [
            WeightedTerm(self.term, weight, _geometry_schedule, ERROR_FLOOR),
            WeightedTerm(UnevenShape(), 0.06, _geometry_schedule, ERROR_FLOOR),
            WeightedTerm(MapScale(), 0.05, floor=ERROR_FLOOR),
            # These two, and the term for sizes, vanish on data that a surface fits exactly.
            WeightedTerm(neighbours, 0.4 * relative_count**0.375 * 0.4**self.largeness, floor=0),
            WeightedTerm(DistanceOrder(slice(paired.start, n_uniform)), 0.5 * 0.3**self.largeness, floor=0),
        ]
        if callable(output_metric):  # it varies from place to place, so a population has no one size
            return terms
        cells = to_numpy(sketch.x if output_metric is None else sketch.x @ torch.linalg.cholesky(output_metric.cpu()))
        targets = [SizeTargets(Groups.of_labels(populations), cells, weights, POPULATION_SHARE, MULTIPLIER_RATE)]
        for anchors, alike, share in NEIGHBOURHOODS:
            groups = neighbourhoods(sketch, self.experts, weights, rng, anchors, alike)
            # A sample's size is noisy, and a multiplier would fit that noise.
            targets.append(SizeTargets(groups, cells, weights, share, multiplier_rate=0))
        return [*terms, WeightedTerm(TrueSizes(sketch, targets, steps, x.device), 0.33, _size_schedule, floor=0)]

    def finish(self, parts: Parts) -> None:
        if self.sketch is not None and isinstance(parts.encoder, WithExperts) and parts.output_metric is None:
            resize_islands(parts.encoder, parts.decoder, self.sketch, self.islands, self.experts)

    @property
    def _drawn_by_population(self) -> int:
        return 0 if self.sketch is None else min(int(self.batch_size * SHARE_BY_POPULATION), MOST_BY_POPULATION)

    def networks(self, x: Tensor, axes: Tensor, spread: float, rng: np.random.Generator) -> tuple[nn.Module, Network]:
        surface = surface_chart(x, axes.shape[1], rng)
        encoder = Network.beside_linear(axes / spread, DEPTH, rng).to(x.device)
        # A detailed decoder can follow a tear in a thin surface, and so would keep it.
        detail = 0 if surface else 8**self.largeness
        decoder = Network.beside_linear(axes.T * spread, DEPTH, rng, detail=detail).to(x.device)
        if surface:
            pretrain(encoder, decoder, *surface)
        if self.sketch is None or surface:  # experts could tear a thin surface
            return encoder, decoder
        return WithExperts.around(encoder, self.sketch.x, self.experts, rng).to(x.device), decoder

    def optimizer(self, parameters: Iterable[Tensor]) -> Adam:
        return Soap(parameters)

    def rates(self, steps: int) -> np.ndarray:
        return warm_then_decay(self.learning_rate, steps, 0.3 * self.largeness)

    def draws(self, x: Tensor, steps: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, ...]]:
        """For each step: the rows, the positions in the sketch of the last of them, and noise for the encoder."""
        strength = 0.22 * min(1, (2000 / len(x)) ** 0.5)  # few cells need more noise
        noise = to_tensor(
            strength * rng.standard_normal((self.batch_size + NOISE_OFFSETS, x.shape[1]), np.float32), x.device
        )
        self.error = x.new_zeros(())
        sketch_rows = rows = np.zeros((steps, 0), dtype=np.int64)
        if self.sketch is not None:
            # A third are true neighbours of others, since chance alone would put few neighbours in a batch.
            count, neighbours = self._drawn_by_population // 3, self.sketch.neighbours.numpy()[:, :8]
            drawn = rng.choice(len(neighbours), (steps, self._drawn_by_population - count), p=self.weights)
            sketch_rows = np.c_[
                drawn, neighbours[drawn[:, :count], rng.integers(neighbours.shape[1], size=(steps, count))]
            ]
            rows = self.sketch.rows[sketch_rows]
        uniform = shuffled_batches(len(x), self.batch_size - sketch_rows.shape[1], rng, x.device)
        for step, (own, place) in enumerate(
            zip(*(torch.from_numpy(part).to(x.device) for part in (rows, sketch_rows)))
        ):
            yield torch.cat([next(uniform), own]), place, noise[step % NOISE_OFFSETS :][: self.batch_size]

    def run(self, parts: Parts, *drawn: Tensor) -> tuple[Batch, Tensor]:
        (rows, sketch_rows, noise), x = drawn, parts.x.index_select(0, drawn[0])
        z = parts.encoder(torch.addcmul(x, noise, self.error.sqrt()))
        y, metric = self._decode_with_metric(parts, z)
        error = robust_squared_error(y, x) if parts.reconstruction == "mse" else RECONSTRUCTIONS["l1"](y, x)
        self.error.copy_(error.detach())
        return Batch(rows, x, z, parts.encoder, metric, sketch_rows), error

    def _decode_with_metric(self, parts: Parts, z: Tensor) -> tuple[Tensor, Tensor]:
        """The metric of a few cells by finite differences, in the same forward pass as the batch."""
        measured, dims, step = slice(None, None, max(1, len(z) // METRIC_CELLS)), z.shape[1], DIFFERENCE_STEP
        shifted = z[measured, None] + step * torch.eye(dims, dtype=z.dtype, device=z.device)
        y, y_shifted = parts.decoder(torch.cat([z, shifted.flatten(0, 1)])).split([len(z), len(shifted) * dims])
        jac = ((y_shifted.view(len(shifted), dims, -1) - y[measured, None]) / step).mT
        return y, metric_from_jacobian(jac, y[measured], parts.output_metric)


def robust_squared_error(y: Tensor, x: Tensor) -> Tensor:
    """The pseudo-Huber loss: squared for ordinary cells, and linear beyond about three times the data's radius."""
    errors = torch.nn.functional.mse_loss(y, x, reduction="none").mean(1)
    return 2 * HUBER_THRESHOLD * ((errors / HUBER_THRESHOLD + 1).sqrt().mean() - 1)
