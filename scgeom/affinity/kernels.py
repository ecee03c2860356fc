"""Affinities that are a function of the pair alone, and their normalised forms."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy.optimize import curve_fit

from ..ops.runtime.device import DeviceLike
from ..ops.sums.keops import Keops
from ..ops.sums.lazy import Dims
from ..ops.sums.pairs import Formula
from ..ops.validation.checks import check_number
from .base import Affinity, LogAffinity
from .space import Space


def fit_curve(min_dist: float, spread: float, a: float | None = None, b: float | None = None) -> tuple[float, float]:
    """Unless given, UMAP's a and b that best give 1 up to `min_dist`, then an exponential of scale `spread`."""
    if check_number("min_dist", min_dist) > check_number("spread", spread, positive=True):
        raise ValueError(f"min_dist={min_dist} must not exceed spread={spread}.")
    if (a is None) != (b is None):
        raise ValueError("Pass both a and b, or neither.")
    if a is not None:
        return check_number("a", a, positive=True), check_number("b", b, positive=True)
    return _fitted_curve(float(min_dist), float(spread))


@lru_cache(maxsize=16)
def _fitted_curve(min_dist: float, spread: float) -> tuple[float, float]:
    distance = np.linspace(0, 3, 300)[1:]
    wanted = np.exp(np.minimum(min_dist / spread - distance, 0))
    (factor, power), _ = curve_fit(lambda d, a, b: 1 / (1 + a * d ** (2 * b)), distance, wanted)
    return float(factor / spread ** (2 * power)), float(power)


class GaussianAffinity(LogAffinity):
    """exp(-C / σ)."""

    def __init__(
        self,
        sigma: float = 1.0,
        *,
        metric: str = "sqeuclidean",
        zero_diag: bool | None = None,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
    ) -> None:
        super().__init__(metric=metric, zero_diag=zero_diag, device=device, keops=keops)
        self.sigma = sigma

    def of_cost(self, cost: Any) -> Any:
        return cost * (-1 / check_number("sigma", self.sigma, positive=True))


class StudentAffinity(LogAffinity):
    """(1 + C / ν)^(-(ν + 1) / 2), for ν `degrees_of_freedom`."""

    def __init__(
        self,
        degrees_of_freedom: float = 1.0,
        *,
        metric: str = "sqeuclidean",
        zero_diag: bool | None = None,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
    ) -> None:
        super().__init__(metric=metric, zero_diag=zero_diag, device=device, keops=keops)
        self.degrees_of_freedom = degrees_of_freedom

    def of_cost(self, cost: Any) -> Any:
        nu = check_number("degrees_of_freedom", self.degrees_of_freedom, positive=True)
        return (cost * (1 / nu) + 1).log() * (-(nu + 1) / 2)


class ScalarProductAffinity(Affinity):
    """<x_i, x_j>; of the centred points with `centering`."""

    def __init__(self, *, centering: bool = False, device: DeviceLike = "auto", keops: Keops = "auto") -> None:
        super().__init__(device=device, keops=keops)
        self.centering = centering

    @property
    def pointwise(self) -> bool:
        return not self.centering

    def formula(self, space: Space) -> Formula:
        if not self.centering:
            return lambda pairs: pairs.dot
        centred = type(space.points)(space.x - space.x.mean(0))
        return lambda pairs: pairs.on(centred).dot


class UMAPAffinityOut(Affinity):
    """1 / (1 + a C^b). Unless given, a and b are fitted from `min_dist` and `spread`."""

    def __init__(
        self,
        min_dist: float = 0.1,
        spread: float = 1.0,
        *,
        a: float | None = None,
        b: float | None = None,
        zero_diag: bool | None = None,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
    ) -> None:
        super().__init__(zero_diag=zero_diag, device=device, keops=keops)
        self.min_dist = min_dist
        self.spread = spread
        self.a = a
        self.b = b

    def of_cost(self, cost: Any) -> Any:
        a, b = fit_curve(self.min_dist, self.spread, self.a, self.b)
        return 1 / (((cost + 1e-20).log() * b).exp() * a + 1)


class NormalizedGaussianAffinity(GaussianAffinity):
    """A Gaussian whose rows (`normalization_dim` 1), columns (0) or whole ((0, 1)) sum to 1."""

    normalised = True

    def __init__(
        self,
        sigma: float = 1.0,
        *,
        normalization_dim: Dims = (0, 1),
        metric: str = "sqeuclidean",
        zero_diag: bool | None = None,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
    ) -> None:
        super().__init__(sigma, metric=metric, zero_diag=zero_diag, device=device, keops=keops)
        self.normalization_dim = normalization_dim


class NormalizedStudentAffinity(StudentAffinity):
    """A Student kernel, normalised as in :class:`NormalizedGaussianAffinity`. The default is t-SNE's Q."""

    normalised = True

    def __init__(
        self,
        degrees_of_freedom: float = 1.0,
        *,
        normalization_dim: Dims = (0, 1),
        metric: str = "sqeuclidean",
        zero_diag: bool | None = None,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
    ) -> None:
        super().__init__(degrees_of_freedom, metric=metric, zero_diag=zero_diag, device=device, keops=keops)
        self.normalization_dim = normalization_dim
