"""Affinities that are a function of the pair alone, and their normalised forms."""

from typing import Any

from ..ops.runtime.device import DeviceLike
from ..ops.sums.keops import Keops
from ..ops.sums.lazy import Dims
from ..ops.sums.pairs import Formula
from ..ops.validation.checks import check_number
from .base import Affinity, LogAffinity
from .space import Space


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
