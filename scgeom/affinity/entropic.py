"""Affinities in which every point has the same effective number of neighbours."""

import math
from copy import copy
from functools import partial
from typing import Any

import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from ..ops.arrays.solvers import iterate, solve_rows, warn_unconverged, with_gradient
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
FLOORS = (0.2, 0.04, 5e-3, 1e-4)  # successive lower bounds on γ, in units of each row's own bandwidth
ROUNDING_ERRORS = 64  # the narrowest bandwidth, in rounding errors of the row's costs
MIN_EXPONENT = -80  # the floor on the logarithm of an entry while the solver runs
MAX_EXPONENT = 30  # the cap on the logarithm of an entry while the solver runs
START_TOLERANCE = 1e-2  # the solver starts from a rough `EntropicAffinity`, with this error in entropy
START_ITERATIONS = 3  # or after this many iterations
SMALLEST_UNIT = 1e-3  # the least unit of a row's duals, as a share of the median bandwidth
AT_FLOOR = 1.01  # a γ below this multiple of its lower bound counts as being at the bound
MIN_VARIANCE = 0.05  # the floor on the variance of a row's log P, by which the step in γ is divided
DAMPING = 4  # the step in γ is divided by 1 + this times the fourth power of the row's log sum
MAX_FACTOR = 1.5  # one step multiplies or divides γ by at most this
EXTRA_GROWTH = 0.02  # and may add this much more
MIN_LOG_SUM = -3  # a row with a lower log sum gets the step in λ of a row with this one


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


class SymmetricEntropicAffinity(EntropicAffinity):
    """A symmetric affinity whose rows sum to 1 and have at least the given perplexity (Van Assel et al. 2023).

    Of all such matrices it has the least total cost. Its entries are P_ij = exp((λ_i + λ_j - 2 C_ij) / (γ_i + γ_j)),
    and the dual variables λ and γ are found by a Newton step for each row. A row with more than the perplexity has γ
    = 0, which makes the problem ill-conditioned. So γ has a lower bound, which is reduced for as long as the solver
    converges: the constraints then hold, and the cost may be slightly above the least.

    Parameters
    ----------
    tol
        The largest error that is accepted in a row's sum and in its entropy.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> p = scgeom.SymmetricEntropicAffinity(perplexity=10)(x)
    >>> np.allclose(p.sum(1), 1, atol=1e-3)
    True
    """

    support = "balanced"

    @property
    def needs_robust_scale(self) -> bool:
        # By symmetry a far outlier must be some cells' neighbour, which would pull those away from their cluster.
        return self.metric == "sqeuclidean"

    def formula(self, space: Space) -> Formula:
        perplexity, first, start = self._from_neighbors(space)
        with torch.no_grad():
            precision, log_total, _ = solve_precisions(
                space, perplexity, first, start, START_TOLERANCE, START_ITERATIONS
            )
        # Each row's duals are in units of its own bandwidth, from its own least cost.
        unit = (1 / precision).clamp(min=SMALLEST_UNIT / float(precision.median()))

        def with_duals(duals: Tensor, floor: float) -> tuple[Formula, Formula]:
            """The numerator and denominator of log P_ij. A row's `level` is its λ / 2, and its `width` its γ / 2."""
            level, width = (first + unit * duals[0]) / 2, unit * duals[1].clamp(min=floor) / 2

            def both(values: Tensor) -> Formula:
                return lambda pairs: pairs.row(values) + pairs.column(values)

            return lambda pairs: both(level)(pairs) - space.cost(pairs), both(width)

        def update(floor: float, duals: Tensor) -> tuple[Tensor, Tensor]:
            slack, width = with_duals(duals, floor)

            def moments(pairs: Pairs) -> list[Any]:
                inverse = 1 / width(pairs)
                log = (slack(pairs) * inverse).clamp(MIN_EXPONENT, MAX_EXPONENT)
                p = pairs.exp(log)
                p_log = p * log
                scaled = p_log * inverse
                return [p, p_log, p * inverse, scaled, scaled * log]

            return _newton_step(duals, space.row_sums(moments), unit, math.log(perplexity), floor)

        floor, name = FLOORS[0], type(self).__name__
        duals = torch.stack([-log_total, torch.ones_like(unit)])
        duals, error = iterate(partial(update, floor), duals, self.tol, self.max_iter)
        if error > self.tol:
            warn_unconverged(name, error, self.tol, self.max_iter)
        for lower in FLOORS[1:] if error <= self.tol else ():
            if not (duals[1] < AT_FLOOR * floor).any():
                break
            sharper, error = iterate(partial(update, lower), duals, self.tol, self.max_iter // 4)
            if error > self.tol:
                break
            duals, floor = sharper, lower
        slack, width = with_duals(with_gradient(partial(update, floor), duals, self.tol, self.max_iter, name), floor)
        return lambda pairs: slack(pairs) / width(pairs)


def _newton_step(
    duals: Tensor, sums: list[Tensor], unit: Tensor, entropy: float, floor: float
) -> tuple[Tensor, Tensor]:
    """A Newton step for each row, assuming that all rows move alike, towards a sum of 1 and the given `entropy`."""
    total, mean = sums[0], sums[1] / sums[0]
    weight, linear, square = (part.detach() * unit / total.detach() for part in sums[2:])
    level, width = duals[0], duals[1].clamp(min=floor)
    log_sum, entropy_deficit = total.log(), entropy - (total.log() - mean)
    # log P moves by (Δλ - log P Δγ) / γ.
    centre = linear / weight
    spread = (square - linear * centre).clamp(min=MIN_VARIANCE * weight)
    # A row's entropy says little until its sum is about right.
    change = (entropy_deficit - log_sum * (centre - mean.detach())) / spread / (1 + DAMPING * log_sum.detach() ** 4)
    new_width = (width + change).clamp(width / MAX_FACTOR, MAX_FACTOR * width + EXTRA_GROWTH).clamp(min=floor)
    new_level = level - log_sum.clamp(min=MIN_LOG_SUM) / weight + centre * (new_width - width)
    error = torch.maximum((total - 1).abs(), entropy_deficit.abs().where(new_width > AT_FLOOR * floor, entropy_deficit))
    return torch.stack([new_level, new_width]), error.max()
