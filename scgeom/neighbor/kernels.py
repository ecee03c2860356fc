"""Similarities k(d²) on the map, as the factors that turn a pair's offset into its force.

`pull` is -∂ log k / ∂d², and `push` is ∂ log(1 - k) / ∂d². Both may overwrite their argument.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import curve_fit
from torch import Tensor

from ..affinity.bandwidth import LOG2_E

SOFTENING = 1e-3  # added to d² where a force would be infinite


@dataclass(frozen=True)
class Student:
    """k = 1 / (1 + a d^(2b)): t-SNE's kernel for a = b = 1, and otherwise UMAP's."""

    a: float = 1.0
    b: float = 1.0

    def _power(self, squared: Tensor) -> Tensor:
        """d^(2b), by the quickest operations that give it."""
        return squared.clone() if self.b == 1 else squared.clamp_(min=1e-12).log().mul_(self.b * LOG2_E).exp2_()

    def pull(self, squared: Tensor) -> Tensor:
        if self.b == 1:
            return squared.add_(1 / self.a).reciprocal_()
        power = self._power(squared)
        return power.div_(squared.mul_(power + 1 / self.a)).mul_(self.b)

    def push(self, squared: Tensor) -> Tensor:
        power = self._power(squared).add_(1 / self.a)
        return power.mul_(squared.add_(SOFTENING)).reciprocal_().mul_(self.b / self.a)


def fit_curve(min_dist: float, spread: float) -> tuple[float, float]:
    """The a and b that best give 1 up to `min_dist`, and from there an exponential of scale `spread`."""
    distance = np.linspace(0, 3, 300)[1:]
    wanted = np.exp(np.minimum(min_dist / spread - distance, 0))
    (a, b), _ = curve_fit(lambda d, a, b: 1 / (1 + a * d ** (2 * b)), distance, wanted)
    return float(a / spread ** (2 * b)), float(b)
