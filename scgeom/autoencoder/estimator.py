"""The geometric autoencoder as a scikit-learn estimator."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from ..base.module import DRModule, like
from ..base.trainer import train
from ..geometry.decoder import Decoder
from ..geometry.fit import with_enough_capacity
from ..geometry.metric import OutputMetric, logdet
from ..geometry.network import Network
from ..geometry.scaler import RobustScaler
from ..geometry.span import spanning_axes
from ..ops.arrays.matrix import Matrix, random_rows, take_rows, to_tensor
from ..ops.runtime.device import CPU, DeviceLike, resolve_device
from ..ops.runtime.report import logger
from ..ops.sums.keops import Keops
from ..ops.validation.checks import RandomState, check_choice, check_count, check_number
from .encoder import Encoder
from .experts import WithExperts
from .fast import FastRecipe
from .recipes import Parts, Recipe
from .terms import RECONSTRUCTIONS, VARIANTS, Term

PRESETS = {"fast": FastRecipe, "paper": Recipe}
CLEAR_GAIN = 0.5  # local experts replace the trained decoder only if they leave less than this share of its error
SCALED_CELLS = 2**17  # the most cells on which the mean log-determinant, and so the map's scale, is measured


class GeometricAutoencoder(DRModule):
    """An autoencoder whose decoder magnifies all areas alike (Nazari, Damrich & Hamprecht 2023).

    By default it also draws each population at its size in the data, however many cells it has.
    The map is scaled so that the mean log-determinant is 0: a unit of map area is a unit of decoded area.

    Parameters
    ----------
    preset
        The networks and their training. "fast" is scgeom's own, and does not depend on the data's units. "paper"
        follows the paper.
    variant
        The loss term that is added to the reconstruction error: "geometric" (the variance of log det g, where g is the
        pullback metric), "isometric", "topological", "umap", "vanilla" (none), or a :class:`scgeom.Term` of your own.
        The fast preset adds its terms for sizes, shapes, neighbours and distances to "geometric" only.
    alpha
        The weight of that term; `None` takes the term's default. For "geometric" this is 0.01886 in the paper's preset
        (the paper's 0.1, converted from log10 to natural logarithms). It is 0.05 in the fast preset, where weights are
        relative to the reconstruction error.
    reconstruction
        The reconstruction error: "mse", "l1" or "cross_entropy". The last needs data from 0 to 1, ends the decoder with
        a sigmoid, and always uses the paper's preset.
    output_metric
        A metric A on the data, so that g = JᵀAJ for the decoder's Jacobian J: a (n_features, n_features) matrix, or a
        function from a tensor of decoded points to one such matrix for each. The default is the Euclidean metric.
    encoder, decoder
        Torch modules of your own, from rows of the data to the map and back. Pass both or neither. Copies of them are
        trained, always with the paper's preset, which does not scale the data.
    n_epochs
        The number of passes over the cells. The default is 100 in the paper's preset. The fast preset takes 300 to 950
        steps, depending on the number of cells.
    batch_size
        The number of cells in each step. The default is 125 in the paper's preset, and 256 to 640 in the fast one.
    learning_rate
        The default is 0.001 in the paper's preset. In the fast one this is the peak of a schedule, 0.015 to 0.02.
    keops
        Accepted as by the other estimators, but not used: a batch is small enough to hold all its pairs in memory.

    Attributes
    ----------
    embedding_
        The map of the fitted cells, of shape (n_cells, n_components).
    encoder_
        The fitted function from the data to the map, which :meth:`transform` applies.
    decoder_
        The fitted :class:`scgeom.geometry.Decoder`, from the map to the data.
    history_
        The value of each loss term at each step, by name.
    preset_
        The preset that was used.
    n_features_in_
        The number of features of the fitted data.

    Examples
    --------
    A few epochs keep this example quick. Leave `n_epochs` out for a real map.

    >>> import scgeom
    >>> x = scgeom.datasets.surface(600).X
    >>> model = scgeom.GeometricAutoencoder(n_epochs=5).fit(x[:500])
    >>> z = model.transform(x[500:])
    >>> z.shape, model.inverse_transform(z).shape
    ((100, 2), (100, 20))
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        preset: str = "fast",
        variant: str | Term = "geometric",
        alpha: float | None = None,
        reconstruction: str = "mse",
        output_metric: Any = None,
        encoder: nn.Module | None = None,
        decoder: nn.Module | None = None,
        n_epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        random_state: RandomState = 0,
        device: DeviceLike = "auto",
        progress: bool = True,
        keops: Keops = "auto",
    ) -> None:
        self.n_components = n_components
        self.preset = preset
        self.variant = variant
        self.alpha = alpha
        self.reconstruction = reconstruction
        self.output_metric = output_metric
        self.encoder = encoder
        self.decoder = decoder
        self.n_epochs = n_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.random_state = random_state
        self.device = device
        self.progress = progress
        self.keops = keops

    def _recipe(self, n: int) -> tuple[Recipe, int]:
        check_choice("preset", self.preset, PRESETS)
        check_choice("reconstruction", self.reconstruction, RECONSTRUCTIONS)
        if (self.encoder is None) != (self.decoder is None):
            raise ValueError("Pass both encoder and decoder, or neither.")
        self.preset_ = "paper" if self.encoder is not None or self.reconstruction == "cross_entropy" else self.preset
        alpha = None if self.alpha is None else check_number("alpha", self.alpha)
        recipe = PRESETS[self.preset_](n, self._term(), alpha)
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

    def _term(self) -> Term | None:
        if isinstance(self.variant, Term):
            return deepcopy(self.variant)
        check_choice("variant", self.variant, VARIANTS)
        kind = VARIANTS[self.variant]
        return None if kind is None else kind()

    def _fit(self, x: Matrix, device: torch.device, rng: np.random.Generator) -> np.ndarray:
        n, d = x.shape
        check_count("n_components", self.n_components)
        recipe, steps = self._recipe(n)
        most = max(recipe.most_rows(d), recipe.batch_size)
        cells = to_tensor(x if n <= most else take_rows(x, random_rows(n, int(most), rng)), device)
        scaler = recipe.scaler(cells, rng)
        cells = scaler.transform_in_blocks(cells)
        measure = _checked_metric(self.output_metric, cells)
        basis = recipe.subspace(cells, rng) if measure is None and self.reconstruction == "mse" else None
        cells = cells if basis is None else cells @ basis
        axes, spread = spanning_axes(cells, self.n_components, rng)
        terms = recipe.terms(cells, measure, steps, rng)
        encoder, decoder = self._networks(recipe, cells, axes, spread, rng)
        unscaled = Decoder(decoder, scaler, RobustScaler.identity(self.n_components).to(device), measure)
        parts = Parts(cells, encoder, decoder, terms, self.reconstruction, unscaled.inner_metric)
        modules = [encoder, decoder, *(weighted.term.to(device) for weighted in terms)]
        trained = [parameter for module in modules for parameter in module.parameters() if parameter.requires_grad]
        # The user's networks may draw from torch's generator, as dropout does.
        with torch.random.fork_rng([device] * (device.type == "cuda")):
            generator = torch.cuda.default_generators[cells.device.index] if cells.is_cuda else torch.default_generator
            generator.manual_seed(int(rng.integers(2**31)))
            self.history_ = train(
                partial(recipe.losses, parts),
                recipe.batches(parts, steps, rng),
                recipe.optimizer(trained),
                recipe.rates(steps),
                label="The autoencoder",
                progress=self.progress,
                replayable=self.storable and all(each.term.replayable for each in terms) and self.n_components == 2,
            )
        recipe.finish(parts)
        decoder.requires_grad_(False).eval()
        if isinstance(encoder, Network | WithExperts) and isinstance(decoder, Network) and basis is not None:
            encoder.compose_input(basis)
            decoder.compose_output(basis.T / basis[:, 0].square().sum())
        codes = Encoder(encoder.requires_grad_(False).eval(), scaler)(x, device)
        unscaled = unscaled.to(CPU)
        if self.preset_ == "fast" and self.variant == "geometric" and measure is None:
            unscaled = with_enough_capacity(unscaled, codes, x, rng, CLEAR_GAIN)
        metric = unscaled.to(device).metric(codes[random_rows(n, SCALED_CELLS, rng)])
        map_scale = float((logdet(metric).mean() / (2 * self.n_components)).exp())
        self.encoder_ = Encoder(encoder.cpu(), scaler.to(CPU), map_scale)
        self.decoder_ = replace(unscaled, chart=RobustScaler.identity(self.n_components, map_scale))
        return codes * np.float32(map_scale)

    def _networks(
        self, recipe: Recipe, cells: Tensor, axes: Tensor, spread: float, rng: np.random.Generator
    ) -> tuple[nn.Module, nn.Module]:
        squashed = self.reconstruction == "cross_entropy"
        if squashed and not 0 <= cells.min() <= cells.max() <= 1:
            raise ValueError('reconstruction="cross_entropy" needs data from 0 to 1. Scale it, or use "mse".')
        if self.encoder is None or self.decoder is None:
            networks = recipe.networks(cells, axes, spread, rng)
            networks[1].squashed = squashed
            return networks
        encoder, decoder = (
            deepcopy(part).to(cells.device, torch.float32).eval() for part in (self.encoder, self.decoder)
        )
        z = encoder(cells[:2])
        if z.shape != (2, self.n_components) or decoder(z).flatten(1).shape != (2, cells.shape[1]):
            raise ValueError(
                f"The encoder must take {cells.shape[1]} features to n_components={self.n_components} and the decoder "
                f"back, but they give shapes {tuple(z.shape[1:])} and {tuple(decoder(z).shape[1:])}."
            )
        return encoder.train(), decoder.train()

    @property
    def storable(self) -> bool:
        """Whether the model can be stored as plain arrays. Your own networks or metric function cannot."""
        return self.encoder is None and not callable(self.output_metric)

    def transform(self, X: Matrix) -> Any:
        """Place cells on the map. Each one's position depends on that cell alone."""
        check_is_fitted(self)
        return like(self.encoder_(self._validate(X, reset=False), resolve_device(self.device)), X)

    def inverse_transform(self, X: Matrix) -> Any:
        """The data that the map points `X` stand for, in the units of the input."""
        check_is_fitted(self)
        return self.decoder_.inverse_transform(X)

    @classmethod
    def restore(cls, params: Mapping[str, Any], encoder: Encoder, decoder: Decoder) -> Self:
        """A fitted estimator from its stored parts."""
        model = cls(**params)
        model.encoder_, model.decoder_ = encoder, decoder
        model.n_features_in_ = encoder.n_features
        return model


def _checked_metric(metric: Any, cells: Tensor) -> OutputMetric:
    if metric is None or callable(metric):
        return metric
    matrix, d = to_tensor(metric), cells.shape[1]
    if matrix.shape != (d, d) or not torch.allclose(matrix, matrix.T) or torch.linalg.cholesky_ex(matrix)[1]:
        raise ValueError(f"output_metric must be a symmetric, positive definite {d} x {d} matrix, or a function.")
    return matrix.to(cells.device).clone()
