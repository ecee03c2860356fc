"""Affinities in which every point has the same effective number of neighbours."""

import math
from typing import Any

import torch
from torch import Tensor

from ..ops.checks import check_count, check_number, perplexity_or_default
from ..ops.device import DeviceLike
from ..ops.keops import Keops
from ..ops.pairs import Formula, Pairs
from ..ops.solvers import fixed_point, solve_rows, warn_unconverged
from .bandwidth import entropic_bandwidths, entropy_excess
from .base import LogAffinity
from .space import Space


class EntropicAffinity(LogAffinity):
    """The row softmax of -C_ij / ε_i, with each ε_i found for the `perplexity` (Hinton & Roweis 2002).

    The default is 30, or a third of the points if that is fewer. `tol` bounds each row's error in entropy.
    """

    normalised = directed = True

    def __init__(
        self,
        perplexity: float | None = None,
        *,
        tol: float = 2e-5,
        max_iter: int = 500,
        metric: str = "sqeuclidean",
        device: DeviceLike = "auto",
        keops: Keops = "auto",
    ) -> None:
        self._keep(locals())

    def formula(self, space: Space) -> Formula:
        perplexity, first, start = self._from_neighbors(space)
        precision, log_total, error = _solve(space, perplexity, first, start, self.tol, self.max_iter)
        if error > self.tol:
            warn_unconverged("EntropicAffinity (which fails where too many costs tie)", error, self.tol, self.max_iter)
        return lambda pairs: (pairs.row(first) - space.cost(pairs)) * pairs.row(precision) - pairs.row(log_total)

    def _from_neighbors(self, space: Space) -> tuple[float, Tensor, Tensor]:
        """The perplexity, each row's least cost, and the log precision that would do for its nearest neighbours."""
        check_number("tol", self.tol, positive=True)
        check_count("max_iter", self.max_iter)
        perplexity = perplexity_or_default(self.perplexity, space.most_neighbors + 1)
        with torch.no_grad():
            costs = space.nearest_costs(min(math.ceil(3 * perplexity), space.most_neighbors))
            start = entropic_bandwidths(costs, perplexity)
        space.expect_many_passes()
        return perplexity, costs[:, 0], start


def _solve(
    space: Space, perplexity: float, first: Tensor, start: Tensor, tolerance: float, max_iter: int
) -> tuple[Tensor, Tensor, float]:
    """Each row's precision and log sum, and the largest error in entropy."""
    totals = []

    def sums(rate: Tensor, count: int) -> list[Tensor]:
        def moments(pairs: Pairs) -> list[Any]:
            exponent = ((space.cost(pairs) - pairs.row(first)) * pairs.row(rate)).clamp(-80, 1)
            terms = [pairs.exp(exponent)]
            while len(terms) < count:
                terms.append(terms[-1] * exponent)
            return terms

        return space.row_sums(moments)

    def excess(log_precision: Tensor) -> tuple[Tensor, Tensor]:
        total, linear, square = sums(-log_precision.exp(), 3)
        totals.append(total)
        return entropy_excess(total, -linear, square, perplexity)

    log_precision, left = solve_rows(excess, start, tolerance, max_iter)
    total = sums(-log_precision.exp(), 1)[0] if log_precision.requires_grad else totals[-1]
    return log_precision.exp(), total.log(), float(left.abs().max())


class SymmetricEntropicAffinity(EntropicAffinity):
    """The cheapest symmetric, stochastic P in which every row has at least the `perplexity` (Van Assel et al. 2023).

    P_ij = exp((λ_i + λ_j - 2 C_ij) / (γ_i + γ_j)). The duals climb by a Newton step for each row.
    """

    directed = False

    def formula(self, space: Space) -> Formula:
        perplexity, first, start = self._from_neighbors(space)
        with torch.no_grad():
            precision, log_total, _ = _solve(space, perplexity, first, start, 1e-2, 3)
        # Each row's duals are in units of its own bandwidth, from its own least cost.
        unit = (1 / precision).clamp(min=1e-3 / float(precision.median()))

        def with_duals(duals: Tensor) -> tuple[Formula, Formula]:
            level, width = (first + unit * duals[0]) / 2, unit * duals[1].clamp(min=FLOOR) / 2

            def both(values: Tensor) -> Formula:
                return lambda pairs: pairs.row(values) + pairs.column(values)

            return lambda pairs: both(level)(pairs) - space.cost(pairs), both(width)

        def update(duals: Tensor) -> tuple[Tensor, Tensor]:
            slack, width = with_duals(duals)

            def moments(pairs: Pairs) -> list[Any]:
                inverse = 1 / width(pairs)
                log = (slack(pairs) * inverse).clamp(-80, 30)
                p = pairs.exp(log)
                p_log = p * log
                scaled = p_log * inverse
                return [p, p_log, p * inverse, scaled, scaled * log]

            return _newton_step(duals, space.row_sums(moments), unit, math.log(perplexity))

        start = torch.stack([-log_total, torch.ones_like(unit)])
        slack, width = with_duals(fixed_point(update, start, self.tol, self.max_iter, type(self).__name__))
        return lambda pairs: slack(pairs) / width(pairs)


FLOOR = 1e-4  # of γ: a row that rests there has more than the perplexity asked for


def _newton_step(duals: Tensor, sums: list[Tensor], unit: Tensor, entropy: float) -> tuple[Tensor, Tensor]:
    """Each row's step, were all rows to move alike: its log sum goes to 0 and its entropy to `entropy`."""
    total, mean = sums[0], sums[1] / sums[0]
    weight, linear, square = (part.detach() * unit / total.detach() for part in sums[2:])
    level, width = duals[0], duals[1].clamp(min=FLOOR)
    off, lacking = total.log(), entropy - (total.log() - mean)
    # log P moves by (Δλ - log P Δγ) / γ.
    centre = linear / weight
    spread = (square - linear * centre).clamp(min=0.05 * weight)
    wider = (
        (width + (lacking - off * (centre - mean.detach())) / spread).clamp(width / 3, 2 * width + 0.1).clamp(min=FLOOR)
    )
    higher = level - off.clamp(-3, 3) / weight + centre * (wider - width)
    error = torch.maximum((total - 1).abs(), lacking.abs().where(wider > 2 * FLOOR, lacking))
    return torch.stack([higher, wider]), error.max()
