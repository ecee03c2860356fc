"""Each gene's expression as a smooth function on a map."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..geometry.decoder import Decoder
from ..geometry.local import LocalExperts
from ..geometry.network import Network
from ..ops.arrays.matrix import Matrix, to_numpy
from ..ops.runtime.threads import in_blocks
from ..spectral.components import column_moments

RIDGE = 1e-3  # on features of unit variance; it keeps the fit from following a few cells
CONSTANT_VARIANCE = 1e-12  # a gene is constant, and has no R², up to this variance over its squared mean
SLOPE_STEP = 0.01  # the step of the finite differences, relative to the map's scale


@dataclass(frozen=True)
class GeneModel:
    """Expression is `features(z) @ weights + offset`: the decoder's output, and its last hidden layer.

    That layer's functions are smooth and suit the map, so fitting any gene to them is one linear solve.
    """

    decoder: Decoder
    weights: np.ndarray
    offset: np.ndarray
    r2: np.ndarray
    outputs: int

    @classmethod
    def fit(
        cls, decoder: Decoder, z: np.ndarray, expression: Matrix, loadings: np.ndarray, through: np.ndarray
    ) -> "GeneModel":
        """The genes marked `through` are the decoder's output times their `loadings` (genes, outputs)."""
        values, outputs = _features(decoder, z, loadings.shape[1]), loadings.shape[1]
        centre, (mean, variance) = values.mean(0), column_moments(expression)
        values -= centre
        gram = values.T @ values / (len(z) - 1)
        if sparse.issparse(expression):
            cross = (expression.T @ to_numpy(values)).T / (len(z) - 1)
        else:
            cross = to_numpy(values).T @ (to_numpy(expression) - to_numpy(mean)) / (len(z) - 1)
        hidden = gram[outputs:, outputs:]
        weights = np.zeros(cross.shape)
        ridge = (RIDGE + 1 / len(z)) * np.diag(hidden.diagonal() + 1e-12)
        weights[outputs:] = np.linalg.solve(hidden + ridge, cross[outputs:]) * ~through
        weights[:outputs] = loadings.T * through
        explained = np.einsum("fg,fg->g", weights, 2 * cross - gram @ weights)
        r2 = np.divide(
            explained, variance, out=np.full(len(mean), np.nan), where=variance > CONSTANT_VARIANCE * mean**2
        )
        return cls(decoder, weights, mean - centre @ weights, r2, outputs)

    def _at(self, z: np.ndarray) -> np.ndarray:
        return _features(self.decoder, z, self.outputs)

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return to_numpy(self._at(z) @ self.weights + self.offset)

    def slopes(self, z: np.ndarray) -> np.ndarray:
        """(points, map axes, genes): the change for each unit of the map."""
        step = SLOPE_STEP * self.decoder.chart.scale
        changes = [self._at(z + step * axis) - self._at(z - step * axis) for axis in np.eye(z.shape[1])]
        return np.stack(changes, axis=1) @ self.weights / (2 * step)


@torch.no_grad()
def _features(decoder: Decoder, z: np.ndarray, outputs: int) -> np.ndarray:
    network = decoder.network
    assert isinstance(network, Network | LocalExperts)

    def of_block(points: Tensor) -> Tensor:
        codes = decoder.chart.transform(points)
        return torch.cat([decoder(points)[:, :outputs], network.hidden(codes), codes], dim=1)

    return to_numpy(in_blocks(of_block, decoder.checked(z)), np.float64)
