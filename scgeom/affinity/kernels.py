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

CURVE_RANGE = 3  # UMAP's curve is fitted at distances up to this many times `spread`
CURVE_POINTS = 300  # the evenly spaced distances at which it is fitted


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
    distance = np.linspace(0, CURVE_RANGE, CURVE_POINTS)[1:]
    wanted = np.exp(np.minimum(min_dist / spread - distance, 0))
    (factor, power), _ = curve_fit(lambda d, a, b: 1 / (1 + a * d ** (2 * b)), distance, wanted)
    return float(factor / spread ** (2 * power)), float(power)


class GaussianAffinity(LogAffinity):
    """The Gaussian kernel exp(-C / σ), where the cost C is the squared distance by default.

    Parameters
    ----------
    sigma
        The bandwidth σ, in the units of the cost.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> scgeom.GaussianAffinity(sigma=10)(x).shape
    (100, 100)
    """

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
    """The Student's t kernel (1 + C / ν)^(-(ν + 1) / 2), where the cost C is the squared distance by default.

    Parameters
    ----------
    degrees_of_freedom
        The degrees of freedom ν. Fewer give heavier tails, and 1 gives the kernel of t-SNE.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> scgeom.StudentAffinity()(x).shape
    (100, 100)
    """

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
    """The linear kernel: the scalar product of each pair of points.

    Parameters
    ----------
    centering
        Subtract the mean of the points first.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> np.allclose(scgeom.ScalarProductAffinity()(x), x @ x.T)
    True
    """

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
    """UMAP's kernel on the map: 1 / (1 + a C^b), where C is the squared distance.

    Parameters
    ----------
    min_dist
        The distance up to which the kernel stays close to 1. It must not exceed `spread`.
    spread
        The scale of distance over which the kernel falls beyond `min_dist`.
    a, b
        The kernel's parameters: pass both or neither. By default they are fitted from `min_dist` and `spread`.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> scgeom.UMAPAffinityOut(min_dist=0.5)(x).shape
    (100, 100)
    """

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
    """The Gaussian kernel exp(-C / σ), scaled so that its rows, its columns or all its entries sum to 1.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> p = scgeom.NormalizedGaussianAffinity(sigma=10, normalization_dim=1)(x)
    >>> np.allclose(p.sum(1), 1, atol=1e-3)
    True
    """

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
    """The Student's t kernel, scaled so that its rows, its columns or all its entries sum to 1.

    With the defaults it is the matrix Q of t-SNE.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> p = scgeom.NormalizedStudentAffinity(normalization_dim=1)(x)
    >>> np.allclose(p.sum(1), 1, atol=1e-3)
    True
    """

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
