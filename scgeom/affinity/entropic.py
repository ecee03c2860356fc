"""The affinity in which every point has the same effective number of neighbours."""

import math
from copy import copy
from typing import Any

import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from ..ops.arrays.solvers import solve_rows, warn_unconverged
from ..ops.runtime.device import DeviceLike
from ..ops.sums.keops import Keops
from ..ops.sums.lazy import LOG_ZERO
from ..ops.sums.pairs import Formula, Pairs
from ..ops.validation.checks import check_count, check_number, perplexity_or_default
from .bandwidth import entropic_bandwidths, entropy_excess
from .base import Affinity, LogAffinity
from .graphs import NeighborSearch, entropic_graph
from .space import Space

NEIGHBORS_PER_PERPLEXITY = 3  # as in Barnes-Hut t-SNE; further neighbours have almost no weight
ENTROPIC_BYTES = 48  # of memory for each neighbour, measured at the peak of t-SNE
ROUNDING_ERRORS = 64  # the narrowest bandwidth, in rounding errors of the row's costs
MIN_EXPONENT = -80  # the floor on the logarithm of an entry while the solver runs


class EntropicAffinity(LogAffinity):
    """The input affinity of SNE and t-SNE (Hinton & Roweis 2002): the softmax of -C_ij / ε_i over each row.

    Each bandwidth ε_i is chosen so that its row has the given perplexity.

    Parameters
    ----------
    tol
        The largest error that is accepted in a row's entropy.
    max_iter
        The most iterations of the solver. If it has not reached `tol` by then, it gives a `ConvergenceWarning`.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> p = scgeom.EntropicAffinity(perplexity=10)(x)
    >>> np.allclose(p.sum(1), 1, atol=1e-3)
    True
    """

    normalised, support = True, "directed"

    def __init__(
        self,
        perplexity: float | None = None,
        *,
        tol: float = 6e-5,
        max_iter: int = 500,
        metric: str = "sqeuclidean",
        device: DeviceLike = "auto",
        keops: Keops = "auto",
    ) -> None:
        super().__init__(metric=metric, device=device, keops=keops)
        self.perplexity = perplexity
        self.tol = tol
        self.max_iter = max_iter

    def formula(self, space: Space) -> Formula:
        perplexity, first, start = self._from_neighbors(space)
        precision, log_total, error = solve_precisions(space, perplexity, first, start, self.tol / 3, self.max_iter)
        if error > self.tol:
            warn_unconverged(
                "EntropicAffinity (which fails where too many costs tie, as for copies or a far outlier)",
                error,
                self.tol,
                self.max_iter,
            )
        return lambda pairs: (
            ((pairs.row(first) - space.cost(pairs)) * pairs.row(precision)).clamp(LOG_ZERO, 1) - pairs.row(log_total)
        )

    def graph_params(self, n: int) -> tuple[int, dict[str, float]]:
        perplexity = perplexity_or_default(self.perplexity, n)
        return math.ceil(NEIGHBORS_PER_PERPLEXITY * perplexity), {"perplexity": perplexity}

    def neighbor_graph(self, x: Tensor, search: NeighborSearch, params: dict[str, float]) -> csr_matrix:
        if type(self) is not EntropicAffinity:  # a subclass may have another formula
            own = copy(self)
            own.perplexity = min(params["perplexity"], len(x) - 1)  # merging duplicates may have left fewer cells
            return Affinity.neighbor_graph(own, x, search, params)
        # The search's distances are all that this affinity needs.
        found, square = search.run(ENTROPIC_BYTES), self.metric == "sqeuclidean" and search.metric != "sqeuclidean"
        mirrored = entropic_graph(found, params["perplexity"], square=square).T.tocsr()
        del found  # it is as large as the graph
        return mirrored + mirrored.T.tocsr()

    def _from_neighbors(self, space: Space) -> tuple[float, Tensor, Tensor]:
        """The perplexity, each row's least cost, and a first log precision from its nearest neighbours."""
        check_number("tol", self.tol, positive=True)
        check_count("max_iter", self.max_iter)
        perplexity = perplexity_or_default(self.perplexity, space.most_neighbors + 1)
        with torch.no_grad():
            costs = space.nearest_costs(min(math.ceil(NEIGHBORS_PER_PERPLEXITY * perplexity), space.most_neighbors))
            start = entropic_bandwidths(costs, perplexity)
        space.cache_distances()
        return perplexity, costs[:, 0], start


def solve_precisions(
    space: Space, perplexity: float, first: Tensor, start: Tensor, tolerance: float, max_iter: int
) -> tuple[Tensor, Tensor, float]:
    """Each row's precision and log sum, and the largest error in entropy."""
    totals, scale = [], torch.maximum(first, start.neg().exp().median())
    # Where costs tie, a sharper kernel would only magnify their rounding.
    sharpest = -(ROUNDING_ERRORS * torch.finfo(first.dtype).eps * scale).log()
    start = torch.minimum(start, sharpest)

    def sums(rate: Tensor, count: int) -> list[Tensor]:
        def moments(pairs: Pairs) -> list[Any]:
            exponent = ((space.cost(pairs) - pairs.row(first)) * pairs.row(rate)).clamp(MIN_EXPONENT, 1)
            terms = [pairs.exp(exponent)]
            while len(terms) < count:
                terms.append(terms[-1] * exponent)
            return terms

        return space.row_sums(moments)

    def excess(log_precision: Tensor) -> tuple[Tensor, Tensor]:
        total, linear, square = sums(-torch.minimum(log_precision, sharpest).exp(), 3)
        totals.append(total)
        value, slope = entropy_excess(total, -linear, square, perplexity)
        return value, slope * ((log_precision <= sharpest) | (value < 0))

    log_precision, left = solve_rows(excess, start, tolerance, max_iter)
    log_precision = torch.minimum(log_precision, sharpest)
    total = sums(-log_precision.exp(), 1)[0] if log_precision.requires_grad else totals[-1]
    return log_precision.exp(), total.log(), float(left.abs().max())
