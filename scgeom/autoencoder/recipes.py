"""The paper's way to train, which any networks and any loss can use."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ..base.optimizers import Adam
from ..base.trainer import Losses, shuffled_batches
from ..geometry.frame import Frame
from ..geometry.metric import OutputMetric, decode_with_metric
from ..geometry.network import Network
from .terms import RECONSTRUCTIONS, Batch, Term


@dataclass(frozen=True)
class Parts:
    """What is trained, on which cells, and by which losses."""

    x: Tensor
    encoder: nn.Module
    decoder: nn.Module
    term: Term
    reconstruction: str
    output_metric: OutputMetric


@dataclass
class Recipe:
    """The paper's recipe, on the data as it is. `alpha` None is the term's own weight."""

    alpha: float | None = None
    batch_size: int = 125
    learning_rate: float = 1e-3

    @classmethod
    def for_cells(cls, n: int, device: torch.device) -> "Recipe":
        return cls()

    def steps(self, n: int) -> int:
        return 100 * (n // self.batch_size)

    def most_rows(self, n_features: int) -> float:
        return np.inf

    def frame(self, x: Tensor, rng: np.random.Generator) -> Frame:
        return Frame.identity(x.shape[1]).to(x.device)

    def subspace(self, x: Tensor, rng: np.random.Generator) -> Tensor | None:
        """Orthogonal columns of one length, if the networks are to be trained on the data's product with them."""
        return None

    def networks(self, x: Tensor, axes: Tensor, spread: float, rng: np.random.Generator) -> tuple[Network, Network]:
        sizes = [axes.shape[0], 100, 100, 100, 100, axes.shape[1]]
        return Network.plain(sizes, rng).to(x.device), Network.plain(sizes[::-1], rng).to(x.device)

    def optimizer(self, parameters: Iterable[Tensor]) -> Adam:
        return Adam(parameters, weight_decay=1e-5)

    def rates(self, steps: int) -> np.ndarray:
        return np.full(steps, self.learning_rate)

    def batches(self, x: Tensor, steps: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, ...]]:
        return zip(shuffled_batches(len(x), self.batch_size, rng, x.device))

    def losses(self, parts: Parts, rows: Tensor, *extra: Tensor) -> Losses:
        x, term = parts.x.index_select(0, rows), parts.term
        alpha, z = term.weight if self.alpha is None else self.alpha, parts.encoder(x)
        if alpha and term.needs_metric:
            y, metric = decode_with_metric(parts.decoder, z, parts.output_metric)
        else:
            y, metric = parts.decoder(z).flatten(1), torch.empty_like(z[:0])
        error = RECONSTRUCTIONS[parts.reconstruction](y, x)
        if not (alpha and term.name):
            return {"total": error, "reconstruction": error}
        value = term(Batch(rows, x, z, parts.encoder, metric))
        return {"total": error + alpha * value, "reconstruction": error, term.name: value}
