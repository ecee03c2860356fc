"""Giving each feature a mean of 0 and a standard deviation of 1, and undoing that."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from ..ops.arrays.matrix import Matrix, precision, to_numpy
from ..spectral.components import column_moments
from .values import as_csr

CONSTANT_DEVIATION = 1e-7  # a feature is constant up to this standard deviation over its mean
ZERO_TOLERANCE = 1e-5  # once scaling is undone, values up to this share of the feature's mean are zeros


@dataclass(frozen=True)
class Scaling:
    """(x - mean) / scale for each feature, clipped at `limit` either way."""

    mean: np.ndarray
    scale: np.ndarray
    limit: float = np.inf

    @classmethod
    def fit(cls, x: Matrix) -> Self:
        """Constant features are not scaled. Sparse data is not centred, which keeps it sparse and its distances."""
        mean, variance = column_moments(x)
        deviation = np.sqrt(variance)
        scale = np.where(deviation > CONSTANT_DEVIATION * np.abs(mean), deviation, 1)
        return cls(np.zeros_like(mean) if sparse.issparse(x) else mean, scale)

    def __call__(self, x: Matrix) -> Matrix:
        if sparse.issparse(x) and not self.mean.any():
            result = as_csr(x).copy()
            values = np.divide(result.data, self.scale[result.indices], out=result.data, casting="same_kind")
        else:
            result = values = to_numpy(to_numpy(x, precision(x)) - self.mean.astype(precision(x)))
            result /= to_numpy(self.scale)
        if self.limit < np.inf:
            values.clip(-self.limit, self.limit, out=values)
        return result

    def undo(self, x: Matrix) -> np.ndarray:
        """What is zero but for rounding comes back as zero. Clipped values stay too small."""
        values = to_numpy(x) * to_numpy(self.scale) + to_numpy(self.mean)
        return values * (np.abs(values) > ZERO_TOLERANCE * to_numpy(np.abs(self.mean)))

    def then(self, later: "Scaling") -> "Scaling":
        """The one scaling that does this one and then `later`. Neither may clip."""
        return Scaling(self.mean + later.mean * self.scale, self.scale * later.scale)

    def of_columns(self, which: np.ndarray) -> Self:
        return replace(self, mean=self.mean[which], scale=self.scale[which])
