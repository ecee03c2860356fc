"""scgeom's own way to train."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import torch
from torch import Tensor

from ..base.optimizers import Adam, Soap
from ..base.trainer import Losses, shuffled_batches, warm_then_decay
from ..geometry.fit import most_training_rows, robust_squared_error
from ..geometry.frame import Frame
from ..geometry.metric import metric_from_jacobian
from ..geometry.network import WIDTH, Network
from ..ops.knn import knn
from ..ops.linalg import principal_axes
from ..ops.matrix import random_rows, to_tensor
from ..ops.threads import all_threads
from .layout import layout_gradient
from .rare import rare_draws
from .recipes import Parts, Recipe
from .terms import RECONSTRUCTIONS, Batch, UnevenArea, uneven_shape
from .unfold import start_from, surface_chart

WEIGHTS = {"isometry": 0.05, "topology": 2.0, "umap": 2.0}


@dataclass
class FastRecipe(Recipe):
    """Starts from PCA, on data of unit scale, with a second-order optimiser.

    The weights of all terms are relative to the reconstruction error, so that they mean the same on any data.
    """

    batch_size: int = 256
    learning_rate: float = 0.02
    pace: float = 39
    """Steps for each cube root of the number of cells."""
    most_steps: int = 1120
    paired: int = 256
    """Cells of each batch for the layout terms."""
    probed: int = 32
    """Cells of each batch for the metric."""
    hold: float = 0
    depth: int = 3
    detail: float = 0
    area: float = 0.05
    shape: float = 0.07
    strictest: float = 2.5
    near: float = 0.3
    far: float = 0.4
    zoom: float = 20
    noise: float = 0.22
    mates: bool = False
    """Whether half of each batch are true neighbours of the other half."""
    rare: float = 0
    """The share of each batch that is kept for cells of rare types."""

    @classmethod
    def for_cells(cls, n: int, device: torch.device) -> "Recipe":
        """More cells support a deeper, more detailed network, which few cells would be memorised by."""
        if n < 5000:
            return cls()
        if n < 20_000:
            return cls(
                pace=41,
                depth=4,
                detail=3,
                area=0.04,
                shape=0.025,
                strictest=1.5,
                near=0.2,
                far=0.2,
                zoom=32,
                mates=True,
            )
        many = cls(hold=0.3, depth=4, detail=8, area=0.062, shape=0.11, strictest=1.5, near=0.07, far=0.06, zoom=16)
        if device.type == "cuda":
            # A GPU's step costs the same for any batch, so it takes fewer and larger ones.
            return replace(many, batch_size=2048, paired=512, probed=128, pace=18, most_steps=800, rare=1 / 16)
        return replace(many, batch_size=1024, learning_rate=0.014, pace=28, rare=1 / 12)

    def steps(self, n: int) -> int:
        return int(np.clip(self.pace * n ** (1 / 3), 300, self.most_steps))

    def most_rows(self, n_features: int) -> float:
        return most_training_rows(n_features)

    def frame(self, x: Tensor, rng: np.random.Generator) -> Frame:
        return Frame.fit(x, rng)

    def subspace(self, x: Tensor, rng: np.random.Generator) -> Tensor | None:
        """Networks 64 wide gain nothing from more than the leading components, and would train unsteadily on them."""
        if x.shape[1] <= 2 * WIDTH or len(x) <= WIDTH:
            return None
        sample = x[random_rows(len(x), 10_000, rng)]
        with all_threads():
            variances, axes = principal_axes(sample - sample.mean(0), WIDTH, rng)
        return axes * variances.mean().rsqrt()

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
        """Rows, noise for the encoder's input, the weight of geometry, and a shift of the last rows."""
        # Few cells need more noise.
        strength = self.noise * min(1, (2000 / len(x)) ** 0.5)
        table = to_tensor(strength * rng.standard_normal((self.batch_size + 256, x.shape[1]), np.float32), x.device)
        # Lax geometry at first lets the cells find their places; strict geometry at the end evens the map.
        strictness = to_tensor(0.5 + (self.strictest - 0.5) * np.linspace(0, 1, steps) ** 2, x.device)
        self.error = x.new_zeros(())
        mates = self.mates * (min(self.batch_size, self.paired) // 2)
        near = knn(x, 8, rng=rng).indices.T.contiguous() if mates else None
        extra = int(self.rare * self.batch_size)
        rare, shift = rare_draws(x, steps, extra, rng) if extra else None, x[:0]
        for rows, step in zip(shuffled_batches(len(x), self.batch_size - mates - extra, rng, x.device), count()):
            if rare is not None:
                added, shift = next(rare)
                rows = torch.cat([rows, added])
            if near is not None:
                rows = torch.cat([rows, near[step % len(near)].index_select(0, rows[-mates:])])
            yield rows, table[step % 256 :][: self.batch_size], strictness[step], shift

    def losses(self, parts: Parts, rows: Tensor, *extra: Tensor) -> Losses:
        (noise, strictness, shift), x, term = extra, parts.x.index_select(0, rows), parts.term
        if len(shift):
            x[-len(shift) :] += shift
        # Noise and layout terms scale with the error: both vanish on data that a surface fits exactly.
        z = parts.encoder(torch.addcmul(x, noise, self.error.sqrt()))
        y, metric = self._decode_with_metric(parts, z)
        error = robust_squared_error(y, x) if parts.reconstruction == "mse" else RECONSTRUCTIONS["l1"](y, x)
        self.error.copy_(error.detach())
        if not term.name:
            return {"total": error, "reconstruction": error}
        value, weight = term(Batch(rows, x, z, parts.encoder, metric)), error.detach() + 0.03
        losses = {"reconstruction": error, term.name: value}
        if not isinstance(term, UnevenArea):
            return {
                "total": error + weight * (WEIGHTS[term.name] if self.alpha is None else self.alpha) * value
            } | losses
        shape, area = uneven_shape(metric), self.area if self.alpha is None else self.alpha
        paired = z[-self.paired :]
        gradient = layout_gradient(x[-self.paired :], paired, self.near, self.far, self.zoom)
        layout = ((paired - paired.detach()) * gradient).sum()  # zero, with that gradient
        total = error + weight * strictness * (area * value + self.shape * shape) + error.detach() * layout
        return {"total": total, "shape": shape} | losses

    def _decode_with_metric(self, parts: Parts, z: Tensor) -> tuple[Tensor, Tensor]:
        """The metric of a few cells from secants, which ride in the same pass as the batch."""
        n, dims, step = min(self.probed, len(z)), z.shape[1], 0.02
        shifted = z[:n, None] + step * torch.eye(dims, dtype=z.dtype, device=z.device)
        y, beside = parts.decoder(torch.cat([z, shifted.flatten(0, 1)])).split([len(z), n * dims])
        jac = ((beside.view(n, dims, -1) - y[:n, None]) / step).mT
        return y, metric_from_jacobian(jac, y[:n], parts.output_metric)
