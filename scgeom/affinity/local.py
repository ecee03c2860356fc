"""Affinities whose bandwidth at each point comes from its nearest neighbours."""

from typing import Any

from torch import Tensor

from ..ops.runtime.device import DeviceLike
from ..ops.sums.keops import Keops
from ..ops.sums.lazy import Dims
from ..ops.sums.pairs import Formula, Pairs
from ..ops.validation.checks import count_or_default
from .base import Affinity, LogAffinity
from .space import Space

DEFAULT_K = 7  # as in Zelnik-Manor & Perona (2004)


def _inverse_bandwidths(space: Space, k: int | None) -> Tensor:
    """One over the cost of the k-th neighbour. Where that cost is 0, the smallest positive one is used."""
    cost = space.nearest_costs(count_or_default("K", k, DEFAULT_K, 1, space.n - 1))[:, -1]
    if not cost.any():
        raise ValueError("Every point's K nearest neighbours are identical to it. Raise K, or drop the copies.")
    return 1 / cost.where(cost > 0, cost[cost > 0].min())


class SelfTuningAffinity(LogAffinity):
    """The locally scaled Gaussian kernel exp(-C_ij / (σ_i σ_j)) (Zelnik-Manor & Perona 2004).

    σ_i is the square root of the cost of the `K`-th neighbour, so the data's units do not matter.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> p = scgeom.SelfTuningAffinity(K=5, normalization_dim=1)(x)
    >>> np.allclose(p.sum(1), 1, atol=1e-3)
    True
    """

    normalised = True

    def __init__(
        self,
        K: int | None = None,
        *,
        normalization_dim: Dims = (0, 1),
        metric: str = "sqeuclidean",
        zero_diag: bool | None = None,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
    ) -> None:
        super().__init__(metric=metric, zero_diag=zero_diag, device=device, keops=keops)
        self.K = K
        self.normalization_dim = normalization_dim

    def formula(self, space: Space) -> Formula:
        inverse = _inverse_bandwidths(space, self.K).sqrt()
        negative = -inverse
        return lambda pairs: space.cost(pairs) * pairs.row(negative) * pairs.column(inverse)


class MAGICAffinity(Affinity):
    """The diffusion operator of MAGIC (van Dijk et al. 2018).

    The kernel exp(-C_ij / σ_i), where σ_i is the cost of the `K`-th neighbour, is made symmetric. Each row is then
    scaled to sum to 1.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> p = scgeom.MAGICAffinity(K=5)(x)
    >>> np.allclose(p.sum(1), 1, atol=1e-3)
    True
    """

    normalised, normalization_dim = True, 1

    def __init__(
        self,
        K: int | None = None,
        *,
        metric: str = "sqeuclidean",
        zero_diag: bool | None = None,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
    ) -> None:
        super().__init__(metric=metric, zero_diag=zero_diag, device=device, keops=keops)
        self.K = K

    def formula(self, space: Space) -> Formula:
        rate = -_inverse_bandwidths(space, self.K)

        def kernel(pairs: Pairs) -> Any:
            cost = space.cost(pairs)
            return pairs.exp(cost * pairs.row(rate)) + pairs.exp(cost * pairs.column(rate))

        return kernel
