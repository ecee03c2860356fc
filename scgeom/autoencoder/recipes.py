"""A recipe is a list of weighted terms, and a way to train on them. This is the paper's, which suits any networks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..base.optimizers import Adam
from ..base.trainer import Losses, shuffled_batches
from ..geometry.metric import OutputMetric, decode_with_metric
from ..geometry.network import Network
from ..geometry.scaler import RobustScaler
from ..ops.arrays.matrix import to_tensor
from .terms import RECONSTRUCTIONS, Batch, Term


class WeightedTerm(NamedTuple):
    """`schedule` gives a factor on the weight for each share of the steps done.

    With a `floor`, the weight is relative to the reconstruction error plus that floor.
    """

    term: Term
    weight: float
    schedule: Callable[[np.ndarray], np.ndarray] = np.ones_like
    floor: float | None = None


@dataclass(frozen=True)
class Parts:
    """What is trained, on which cells, and by which losses."""

    x: Tensor
    encoder: nn.Module
    decoder: nn.Module
    terms: list[WeightedTerm]
    reconstruction: str
    output_metric: OutputMetric


class Recipe:
    """The paper's recipe, on the data as it is: reconstruction and the one `term`, whose weight is `alpha`."""

    def __init__(self, n_cells: int, term: Term | None, alpha: float | None) -> None:
        self.term, self.alpha = term, alpha
        self.batch_size, self.learning_rate = 125, 1e-3

    def steps(self, n: int) -> int:
        return 100 * (n // self.batch_size)

    def most_rows(self, n_features: int) -> float:
        """The most cells to train on. Larger data is subsampled."""
        return np.inf

    def scaler(self, x: Tensor, rng: np.random.Generator) -> RobustScaler:
        return RobustScaler.identity(x.shape[1]).to(x.device)

    def subspace(self, x: Tensor, rng: np.random.Generator) -> Tensor | None:
        """Orthogonal columns of one length, if the networks are to be trained on the data's product with them."""
        return None

    def terms(self, x: Tensor, output_metric: OutputMetric, steps: int, rng: np.random.Generator) -> list[WeightedTerm]:
        """Called first, with the cells that will be trained on."""
        if self.term is None or self.alpha == 0:
            return []
        self.term.prepare(x, rng)
        return [WeightedTerm(self.term, self.term.weight if self.alpha is None else self.alpha)]

    def networks(self, x: Tensor, axes: Tensor, spread: float, rng: np.random.Generator) -> tuple[nn.Module, Network]:
        """The untrained encoder and decoder. `spread` is the deviation of `x` along its principal `axes`."""
        sizes = [axes.shape[0], 100, 100, 100, 100, axes.shape[1]]
        return Network.plain(sizes, rng).to(x.device), Network.plain(sizes[::-1], rng).to(x.device)

    def finish(self, parts: Parts) -> None:
        """Called once training is done."""

    def optimizer(self, parameters: Iterable[Tensor]) -> Adam:
        return Adam(parameters, weight_decay=1e-5)

    def rates(self, steps: int) -> np.ndarray:
        """The learning rate at each step."""
        return np.full(steps, self.learning_rate)

    def draws(self, x: Tensor, steps: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, ...]]:
        """For each step, the arguments of `run`."""
        return zip(shuffled_batches(len(x), self.batch_size, rng, x.device))

    def run(self, parts: Parts, *drawn: Tensor) -> tuple[Batch, Tensor]:
        """A batch that has passed through the autoencoder, and its reconstruction error."""
        (rows,), x = drawn, parts.x.index_select(0, drawn[0])
        z = parts.encoder(x)
        if any(weighted.term.needs_metric for weighted in parts.terms):
            y, metric = decode_with_metric(parts.decoder, z, parts.output_metric)
        else:
            y, metric = parts.decoder(z).flatten(1), torch.empty_like(z[:0])
        return Batch(rows, x, z, parts.encoder, metric, rows[:0]), RECONSTRUCTIONS[parts.reconstruction](y, x)

    def batches(self, parts: Parts, steps: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, ...]]:
        """For each step, the arguments of `losses`."""
        done = np.linspace(0, 1, steps)
        weights = np.array([weight * schedule(done) for _, weight, schedule, _ in parts.terms]).reshape(-1, steps)
        for step, (now, drawn) in enumerate(zip(to_tensor(weights.T, parts.x.device), self.draws(parts.x, steps, rng))):
            for weighted in parts.terms:
                weighted.term.before_step(step, parts.encoder)
            yield now, *drawn

    def losses(self, parts: Parts, weights: Tensor, *drawn: Tensor) -> Losses:
        batch, error = self.run(parts, *drawn)
        total, values = error, {}
        for weight, (term, _, _, floor) in zip(weights, parts.terms):
            values[term.name] = term(batch)
            total = total + (weight if floor is None else weight * (error.detach() + floor)) * values[term.name]
        return {"total": total, "reconstruction": error} | values
