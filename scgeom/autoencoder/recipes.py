"""The two ways to train: our fast recipe, and the paper's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from torch import Tensor, nn

from ..base.optimizers import Adam, Soap
from ..base.trainer import Losses, shuffled_batches, warm_then_decay
from ..geometry.fit import most_training_rows, robust_squared_error
from ..geometry.frame import Frame
from ..geometry.metric import metric_from_jacobian
from ..geometry.network import Network
from ..ops.matrix import to_tensor
from . import terms
from .layout import layout_loss
from .terms import Batch
from .unfold import start_from, surface_chart

PAIRED_CELLS = 256  # of each batch, for the layout terms
PROBED_CELLS = 32  # of each batch, for the metric


@dataclass
class Recipe:
    """The paper's recipe, on the data as it is. Its α = 0.1 goes with log10, ours with natural logs."""

    alpha: float = 0.1 / np.log(10) ** 2
    batch_size: int = 125
    learning_rate: float = 1e-3

    @classmethod
    def for_cells(cls, n: int) -> "Recipe":
        return cls()

    def steps(self, n: int) -> int:
        return 100 * (n // self.batch_size)

    def most_rows(self, n_features: int) -> float:
        return np.inf

    def frame(self, x: Tensor, rng: np.random.Generator) -> Frame:
        return Frame.identity(x.shape[1]).to(x.device)

    def networks(self, x: Tensor, axes: Tensor, spread: float, rng: np.random.Generator) -> tuple[Network, Network]:
        sizes = [axes.shape[0], 100, 100, 100, 100, axes.shape[1]]
        return Network.plain(sizes, rng).to(x.device), Network.plain(sizes[::-1], rng).to(x.device)

    def optimizer(self, parameters: Iterable[Tensor]) -> Adam:
        return Adam(parameters, weight_decay=1e-5)

    def rates(self, steps: int) -> np.ndarray:
        return np.full(steps, self.learning_rate)

    def batches(self, x: Tensor, steps: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, ...]]:
        return ((x.index_select(0, rows),) for rows in shuffled_batches(len(x), self.batch_size, rng, x.device))

    def losses(self, encoder: nn.Module, decoder: Network, x: Tensor, *extra: Tensor) -> Losses:
        z = encoder(x)
        if not self.alpha:
            error = torch.nn.functional.mse_loss(decoder(z), x)
            return {"total": error, "reconstruction": error}
        y, jac = decoder.with_jacobian(z)
        batch = Batch(x, z, y, metric_from_jacobian(jac))
        error, area = terms.mean_squared_error(batch), terms.uneven_area(batch)
        return {"total": error + self.alpha * area, "reconstruction": error, "area": area}


@dataclass
class FastRecipe(Recipe):
    """Starts from PCA, on data of unit scale, with a second-order optimiser.

    The weights of all terms are relative to the reconstruction error, so that they mean the same on any data.
    """

    alpha: float = 0.08
    batch_size: int = 256
    learning_rate: float = 0.02
    shape: float = 0.1
    near: float = 0.3
    far: float = 0.4
    noise: float = 0.3
    depth: int = 3
    detail: float = 0
    hold: float = 0
    strictest: float = 2.5

    @classmethod
    def for_cells(cls, n: int) -> "Recipe":
        """Many cells support a deeper, more detailed network, which few cells would be memorised by."""
        if n < 20_000:
            return cls()
        return cls(
            batch_size=512,
            learning_rate=0.013,
            near=0.1,
            far=0.15,
            depth=4,
            detail=5,
            hold=0.3,
            alpha=0.06,
            shape=0.12,
            strictest=1.5,
        )

    def steps(self, n: int) -> int:
        return int(np.clip(37 * n ** (1 / 3), 300, 3000))

    def most_rows(self, n_features: int) -> float:
        return most_training_rows(n_features)

    def frame(self, x: Tensor, rng: np.random.Generator) -> Frame:
        return Frame.fit(x, rng)

    def networks(self, x: Tensor, axes: Tensor, spread: float, rng: np.random.Generator) -> tuple[Network, Network]:
        surface = surface_chart(x, axes.shape[1], rng)
        encoder = Network.beside_linear(axes / spread, self.depth, rng).to(x.device)
        # A detailed decoder can follow a tear in a thin surface, and so would keep it.
        decoder = Network.beside_linear(axes.T * spread, self.depth, rng, detail=0 if surface else self.detail)
        if surface:
            start_from(encoder, decoder.to(x.device), *surface)
        return encoder, decoder.to(x.device)

    def optimizer(self, parameters: Iterable[Tensor]) -> Adam:
        return Soap(parameters)

    def rates(self, steps: int) -> np.ndarray:
        return warm_then_decay(self.learning_rate, steps, self.hold)

    def batches(self, x: Tensor, steps: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, ...]]:
        """Cells, noise for the encoder's input, and the weight of geometry. Few cells need more noise."""
        strength = self.noise * min(1, (2000 / len(x)) ** 0.5)
        table = to_tensor(strength * rng.standard_normal((self.batch_size + 256, x.shape[1]), np.float32), x.device)
        # Lax geometry at first lets the cells find their places; strict geometry at the end evens the map.
        strictness = to_tensor(0.5 + (self.strictest - 0.5) * np.linspace(0, 1, steps) ** 2, x.device)
        self.error = x.new_zeros(())
        for (cells,), step in zip(super().batches(x, steps, rng), count()):
            yield cells, table[step % 256 :][: self.batch_size], strictness[step]

    def losses(self, encoder: nn.Module, decoder: Network, x: Tensor, *extra: Tensor) -> Losses:
        noise, strictness = extra
        # Noise and layout terms scale with the error: both vanish on data that a surface fits exactly.
        z = encoder(torch.addcmul(x, noise, self.error.sqrt()))
        batch = Batch(x, z, *self._decode_with_metric(decoder, z))
        error, area, shape = robust_squared_error(batch.y, x), terms.uneven_area(batch), terms.uneven_shape(batch)
        self.error.copy_(error.detach())
        layout = layout_loss(x[-PAIRED_CELLS:], z[-PAIRED_CELLS:], self.near, self.far)
        total = (
            error
            + (error.detach() + 0.03) * strictness * (self.alpha * area + self.shape * shape)
            + error.detach() * layout
        )
        return {"total": total, "reconstruction": error, "area": area, "shape": shape}

    def _decode_with_metric(self, decoder: nn.Module, z: Tensor) -> tuple[Tensor, Tensor]:
        """The metric of a few cells from secants, which ride in the same pass as the batch."""
        n, dims, step = min(PROBED_CELLS, len(z)), z.shape[1], 0.02
        shifted = z[:n, None] + step * torch.eye(dims, dtype=z.dtype, device=z.device)
        y, beside = decoder(torch.cat([z, shifted.flatten(0, 1)])).flatten(1).split([len(z), n * dims])
        return y, metric_from_jacobian(((beside.view(n, dims, -1) - y[:n, None]) / step).mT)


PRESETS: dict[str, type[Recipe]] = {"fast": FastRecipe, "paper": Recipe}
