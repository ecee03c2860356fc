"""Symmetric affinities whose rows sum to 1, from one dual value for each point."""

from copy import copy
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..ops.arrays.solvers import fixed_point, iterate
from ..ops.runtime.device import DeviceLike
from ..ops.runtime.threads import all_threads
from ..ops.sums.keops import Keops
from ..ops.sums.pairs import Formula, Pairs
from ..ops.validation.checks import check_choice, check_count, check_number
from .base import Affinity, LogAffinity
from .space import Space

START_NEIGHBORS = 32  # the nearest neighbours from which the first duals are estimated
EPS_FACTOR = 3  # a warm start solves for an ε that is this many times larger
WARM_START_TOLERANCE = 0.05  # the error in a row's sum that a warm start accepts
WARM_START_DIVISOR = 20  # each warm start takes at most `max_iter` over this many iterations
MAX_DUAL_DRIFT = 4  # the cached matrix is computed again once a dual has moved further than this, in units of ε


class _DoublyStochastic(Affinity):
    """The base class of symmetric affinities whose rows sum to 1.

    Parameters
    ----------
    eps
        The strength ε of the regularisation, in the units of the cost. A larger one spreads each row over more points.
        One far below the costs of the nearest neighbours converges slowly.
    base_kernel
        "gaussian" uses the cost C as it is, and "student" uses log(1 + C) in its place.
    tol
        The largest error that is accepted in a row's sum.
    max_iter
        The most iterations of the solver. If it has not reached `tol` by then, it gives a `ConvergenceWarning`.
    """

    normalised, support = True, "balanced"
    cold_start_span: ClassVar[float]
    """If the neighbours' costs span more than this many ε, the solver starts from the solution for a larger ε."""

    def __init__(
        self,
        eps: float = 1.0,
        *,
        base_kernel: str = "gaussian",
        tol: float = 6e-5,
        max_iter: int = 1000,
        metric: str = "sqeuclidean",
        zero_diag: bool | None = None,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
    ) -> None:
        super().__init__(metric=metric, zero_diag=zero_diag, device=device, keops=keops)
        self.eps = eps
        self.base_kernel = base_kernel
        self.tol = tol
        self.max_iter = max_iter

    def _scaled(self, cost: Any) -> Any:
        """-C / ε."""
        return ((cost + 1).log() if self.base_kernel == "student" else cost) * (-1 / self.eps)

    def _slack(self, space: Space, dual: Tensor) -> Formula:
        """(f_i + f_j - C_ij) / ε, for `dual` = f / ε."""
        return lambda pairs: self._scaled(space.cost(pairs)) + pairs.row(dual) + pairs.column(dual)

    def _start(self, space: Space, costs: Tensor) -> Tensor:
        raise NotImplementedError

    def _update(self, space: Space, dual: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def _warm_start(self, space: Space, steps: int) -> Tensor:
        """The first duals. They move only about ε in a step, so a small ε starts from the solution for a larger one."""
        costs = -self._scaled(space.nearest_costs(min(START_NEIGHBORS, space.most_neighbors)))
        start = self._start(space, costs)
        if steps and float((costs[:, -1] - costs[:, 0]).median()) > self.cold_start_span:
            wider = copy(self)
            wider.eps = EPS_FACTOR * self.eps
            guess = wider._warm_start(space, steps)
            rough, _ = iterate(partial(wider._update, space), guess, WARM_START_TOLERANCE, steps)
            start = EPS_FACTOR * rough
        return start

    def formula(self, space: Space) -> Formula:
        for name in ("eps", "tol"):
            check_number(name, getattr(self, name), positive=True)
        check_choice("base_kernel", self.base_kernel, ["gaussian", "student"])
        steps = check_count("max_iter", self.max_iter)
        with torch.no_grad():
            start = self._warm_start(space, steps // WARM_START_DIVISOR)
        dual = fixed_point(partial(self._update, space), start, self.tol, steps, type(self).__name__)
        return self._slack(space, dual)


class SinkhornAffinity(_DoublyStochastic, LogAffinity):
    """The doubly stochastic affinity exp((f_i + f_j - C_ij) / ε) of entropic optimal transport.

    Sinkhorn's iteration finds the dual variables f for which each row and each column sums to 1.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> p = scgeom.SinkhornAffinity(eps=2)(x)
    >>> np.allclose(p.sum(1), 1, atol=1e-3)
    True
    """

    cold_start_span = 10

    def _start(self, space: Space, costs: Tensor) -> Tensor:
        return costs[:, 0] / 2 * space.zero_diag

    def _update(self, space: Space, dual: Tensor) -> tuple[Tensor, Tensor]:
        if not space.can_cache_matrix:
            log_sums = space.matrix(self._slack(space, dual), log=True).logsumexp(1)
            return dual - log_sums / 2, log_sums.abs().max()
        # While the duals stay near those of a cached matrix, the sums are one product with it.
        if (
            space.solver_cache is None
            or space.solver_cache[0] != self.eps
            or (dual - space.solver_cache[1]).abs().max() > MAX_DUAL_DRIFT
        ):
            space.solver_cache = None
            space.solver_cache = self.eps, dual, space.matrix(self._slack(space, dual), log=True).dense()
        moved, matrix = dual - space.solver_cache[1], space.solver_cache[2]
        with all_threads():
            log_sums = moved + (matrix @ moved.exp()).log()
        return dual - log_sums / 2, log_sums.abs().max()


class DoublyStochasticQuadraticAffinity(_DoublyStochastic):
    """The doubly stochastic affinity max(0, f_i + f_j - C_ij) / ε of quadratically regularised optimal transport.

    The dual variables f make each row and each column sum to 1. Most entries are exactly 0 (Zhang et al. 2023).

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> p = scgeom.DoublyStochasticQuadraticAffinity(eps=10)(x)
    >>> np.allclose(p.sum(1), 1, atol=1e-3)
    True
    """

    cold_start_span = 1

    def formula(self, space: Space) -> Formula:
        space.cache_distances()
        slack = super().formula(space)
        return lambda pairs: slack(pairs).relu()

    def _start(self, space: Space, costs: Tensor) -> Tensor:
        """The dual that would make each row sum to 1, if its neighbours had the same dual."""
        if not space.zero_diag:
            costs = torch.nn.functional.pad(costs, (1, 0))
        counts = torch.arange(1, costs.shape[1] + 1, device=costs.device)
        return ((1 + costs.cumsum(1)) / counts).amin(1) / 2

    def _update(self, space: Space, dual: Tensor) -> tuple[Tensor, Tensor]:
        slack = self._slack(space, dual)

        def entries_and_count(pairs: Pairs) -> list[Any]:
            entries = slack(pairs).relu()
            return [entries, entries.sign()]

        sums, count = space.row_sums(entries_and_count)
        return dual + (1 - sums) / (2 * count.detach().clamp(min=1)), (1 - sums).abs().max()
