"""The symmetric entropic affinity, and the Newton step for its dual variables."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..ops.arrays.solvers import iterate, warn_unconverged, with_gradient
from ..ops.sums.pairs import Formula, Pairs
from .entropic import MIN_EXPONENT, EntropicAffinity, solve_precisions
from .space import Space

FLOORS = (0.2, 0.04, 5e-3, 1e-4)  # successive lower bounds on γ, in units of each row's own bandwidth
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
