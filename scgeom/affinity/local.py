"""Affinities whose bandwidth at each point comes from its nearest neighbours."""

from typing import Any

import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from ..ops.runtime.device import DeviceLike
from ..ops.sums.keops import Keops
from ..ops.sums.lazy import Dims
from ..ops.sums.pairs import Formula, Pairs
from ..ops.validation.checks import count_or_default
from .bandwidth import fuzzy_bandwidths
from .base import Affinity, LogAffinity
from .graphs import NeighborSearch, fuzzy_graph
from .space import Space

DEFAULT_K = 7  # as in Zelnik-Manor & Perona (2004)
DEFAULT_UMAP_NEIGHBORS = 15  # as in umap-learn and scanpy
REACH_MARGIN = 1.00001  # if all points are neighbours, the kernel ends at this multiple of the largest cost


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


class UMAPAffinityIn(Affinity):
    """UMAP's fuzzy graph of the data (McInnes, Healy & Melville 2018).

    P_ij = exp(-(d_ij - ρ_i) / σ_i) for each point's nearest neighbours, where ρ_i is the distance to the nearest one
    and σ_i makes the row sum to log2(`n_neighbors`). The result is the fuzzy union P + Pᵀ - P∘Pᵀ.

    Parameters
    ----------
    n_neighbors
        The size of a neighbourhood, including the point itself. The default is 15.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> scgeom.UMAPAffinityIn(n_neighbors=10).sparse(x, 10).shape
    (100, 100)
    """

    normalised = True

    def __init__(
        self,
        n_neighbors: int | None = None,
        *,
        metric: str = "euclidean",
        device: DeviceLike = "auto",
        keops: Keops = "auto",
    ) -> None:
        super().__init__(metric=metric, device=device, keops=keops)
        self.n_neighbors = n_neighbors

    def graph_params(self, n: int) -> tuple[int, dict[str, float]]:
        k = count_or_default("n_neighbors", self.n_neighbors, DEFAULT_UMAP_NEIGHBORS, 2, n)
        return k - 1, {"n_neighbors": k}

    def neighbor_graph(self, x: Tensor, search: NeighborSearch, params: dict[str, float]) -> csr_matrix:
        if type(self) is not UMAPAffinityIn:  # a subclass may have another formula
            return super().neighbor_graph(x, search, params)
        return fuzzy_graph(search.run())

    def formula(self, space: Space) -> Formula:
        k = count_or_default("n_neighbors", self.n_neighbors, DEFAULT_UMAP_NEIGHBORS, 2, space.most_neighbors + 1)
        near = space.nearest_costs(min(k, space.most_neighbors))
        first, log_precision = fuzzy_bandwidths(near[:, : k - 1], k)
        rate, inside = -log_precision.exp(), near.detach()[:, k - 2]
        # Halfway to the first point outside, so that rounding cannot move a pair across.
        reach = (inside + near.detach()[:, k - 1]) / 2 if near.shape[1] == k else inside * REACH_MARGIN
        reach = torch.maximum(reach * (1 + 1e-7), inside.new_tensor(1e-12))

        def formula(pairs: Pairs) -> Any:
            cost = space.cost(pairs)
            out, back = (
                pairs.exp((cost - end(first)).relu() * end(rate)) * ((end(reach) - cost) * 1e20).clamp(0, 1)
                for end in (pairs.row, pairs.column)
            )
            return out + back - out * back

        return formula
