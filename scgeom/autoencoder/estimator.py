"""The geometric autoencoder as a scikit-learn estimator."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from ..base.module import DRModule, like
from ..base.trainer import train
from ..geometry.decoder import Decoder, blocks
from ..geometry.frame import Frame
from ..geometry.metric import logdet
from ..geometry.network import Network
from ..geometry.span import spanning_axes
from ..ops.checks import RandomState, check_choice, check_count, check_number
from ..ops.device import CPU, DeviceLike, resolve_device
from ..ops.matrix import Matrix, map_blocks, random_rows, take_rows, to_numpy, to_tensor
from ..ops.report import logger
from ..ops.threads import one_thread
from .recipes import PRESETS, Recipe


class GeometricAutoencoder(DRModule):
    """An autoencoder whose decoder magnifies all areas alike (Nazari, Damrich & Hamprecht 2023).

    The map is scaled so that the mean log-determinant is 0: a unit of map area is a unit of data area.

    Parameters
    ----------
    n_components
        Dimensions of the map.
    preset
        "fast" is scgeom's recipe, which does not depend on the data's units. "paper" is the paper's.
    alpha
        Weight of Var[log det g], in natural logs. The paper's 0.1 for log10 is 0.01886.
        The fast preset takes it relative to the reconstruction error; its value is 0.08.
    n_epochs, batch_size, learning_rate
        `None` takes the preset's value.
    progress
        Show a bar once a fit has taken three seconds.

    Attributes
    ----------
    embedding_
        The map of the fitted cells.
    decoder_
        A :class:`scgeom.geometry.Decoder` from the map to the data.
    history_
        Each loss term at each step.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        preset: str = "fast",
        alpha: float | None = None,
        n_epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        random_state: RandomState = 0,
        device: DeviceLike = "auto",
        progress: bool = True,
    ) -> None:
        self._keep(locals())

    def _recipe(self, n: int) -> tuple[Recipe, int]:
        check_choice("preset", self.preset, PRESETS)
        recipe = PRESETS[self.preset].for_cells(n)
        if self.alpha is not None:
            recipe.alpha = check_number("alpha", self.alpha)
        if self.learning_rate is not None:
            recipe.learning_rate = check_number("learning_rate", self.learning_rate, positive=True)
        if self.batch_size is not None:
            recipe.batch_size = check_count("batch_size", self.batch_size, 2, n)
        elif n < recipe.batch_size:
            logger.warning(f"There are only {n} cells: using batch_size={n} instead of {recipe.batch_size}.")
            recipe.batch_size = n
        if self.n_epochs is None:
            return recipe, recipe.steps(n)
        return recipe, check_count("n_epochs", self.n_epochs) * (n // recipe.batch_size)

    def _fit(self, x: Matrix, device: torch.device, rng: np.random.Generator) -> np.ndarray:
        n, d = x.shape
        check_count("n_components", self.n_components)
        recipe, steps = self._recipe(n)
        most = max(recipe.most_rows(d), recipe.batch_size)
        cells = to_tensor(x if n <= most else take_rows(x, random_rows(n, int(most), rng)), device)
        frame = recipe.frame(cells, rng)
        cells = torch.cat([frame.enter(part) for part in blocks(cells)])
        axes, spread = spanning_axes(cells, self.n_components, rng)
        encoder, decoder = recipe.networks(cells, axes, spread, rng)
        self.history_ = train(
            partial(recipe.losses, encoder, decoder),
            recipe.batches(cells, steps, rng),
            recipe.optimizer([*encoder.parameters(), *decoder.parameters()]),
            recipe.rates(steps),
            label="The autoencoder",
            progress=self.progress,
        )
        unscaled = Decoder(decoder.requires_grad_(False), frame, Frame.identity(self.n_components).to(device))
        self.encoder_ = encoder.requires_grad_(False).cpu()
        self.decoder_ = unscaled.to(CPU)
        codes = self._encode(x, device)
        zoom = float((logdet(unscaled.metric(codes)).mean() / (2 * self.n_components)).exp())
        self.decoder_ = replace(self.decoder_, chart=Frame.identity(self.n_components, zoom))
        return codes * np.float32(zoom)

    def _encode(self, x: Matrix, device: torch.device) -> np.ndarray:
        encoder, frame = deepcopy(self.encoder_).to(device), self.decoder_.frame.to(device)

        def encode(block: Matrix, _: slice) -> np.ndarray:
            return to_numpy(torch.cat([encoder(frame.enter(part)) for part in blocks(to_tensor(block, device))]))

        with one_thread():
            return np.concatenate(list(map_blocks(encode, x))) * np.float32(self.decoder_.chart.scale)

    def transform(self, X: Matrix) -> Any:
        """Place cells on the map. Each one's position depends on that cell alone."""
        check_is_fitted(self)
        return like(self._encode(self._validate(X, reset=False), resolve_device(self.device)), X)

    def inverse_transform(self, X: Matrix) -> Any:
        """The data that the map points `X` stand for, in the units of the input."""
        check_is_fitted(self)
        return self.decoder_.inverse_transform(X)

    @classmethod
    def restore(cls, params: Mapping[str, Any], encoder: Network, decoder: Decoder) -> Self:
        """A fitted estimator from its stored parts."""
        model = cls(**params)
        model.encoder_, model.decoder_ = encoder, decoder
        model.n_features_in_ = decoder.frame.centres.shape[1]
        return model
