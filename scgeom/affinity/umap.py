"""UMAP's two affinities: its fuzzy graph of the data, and its kernel on the map."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from scipy.optimize import curve_fit
from scipy.sparse import csr_matrix
from torch import Tensor

from ..ops.runtime.device import DeviceLike
from ..ops.sums.keops import Keops
from ..ops.sums.pairs import Formula, Pairs
from ..ops.validation.checks import check_number, count_or_default
from .bandwidth import fuzzy_bandwidths
from .base import Affinity
from .graphs import NeighborSearch, fuzzy_graph
from .space import Space

DEFAULT_UMAP_NEIGHBORS = 15  # as in umap-learn and scanpy
REACH_MARGIN = 1.00001  # if all points are neighbours, the kernel ends at this multiple of the largest cost
CURVE_RANGE = 3  # UMAP's curve is fitted at distances up to this many times `spread`
CURVE_POINTS = 300  # the evenly spaced distances at which it is fitted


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
