"""Each cell's own bandwidth, from rows of ascending costs to its nearest neighbours."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..ops.arrays.linalg import quick_exp
from ..ops.arrays.solvers import solve_rows
from ..ops.runtime.threads import block_values, in_parallel, spans

ENTROPIC_GUESS = 1.5  # the solver's first log precision, for a row whose median cost above its least is 1
FUZZY_GUESS = 0.7  # the same for UMAP's bandwidths
ZERO_DISTANCE = 1e-15  # a neighbour this close counts as a copy of the cell, and does not set ρ
MAX_LOG_PRECISION = 80  # keeps the precision finite in single precision
MAX_EXPONENT = 70  # the cap on a cost times the precision
TOLERANCE = 1e-5  # the error that is accepted in a row's entropy, or in the logarithm of its sum

Excess = Callable[[Tensor], tuple[Tensor, Tensor]]


def entropy_excess(total: Tensor, first: Tensor, second: Tensor, perplexity: float) -> tuple[Tensor, Tensor]:
    """A softmax row's entropy above the target, and its slope by the log precision, from Σ e^-s (1, s, s²)."""
    mean = first / total
    return total.log() + mean - math.log(perplexity), (mean * mean - second / total).clamp(max=0)


def entropic_bandwidths(costs: Tensor, perplexity: float) -> Tensor:
    """The log precisions at which the rows' softmax has `perplexity`."""

    def excess(scaled: Tensor) -> tuple[Tensor, Tensor]:
        weights = quick_exp(-scaled)
        weighted = weights * scaled
        return entropy_excess(weights.sum(1), weighted.sum(1), (weighted * scaled).sum(1), perplexity)

    return _log_precisions(costs - costs[:, :1], excess, ENTROPIC_GUESS)


def fuzzy_bandwidths(distances: Tensor, n_neighbors: int) -> tuple[Tensor, Tensor]:
    """UMAP's ρ, the first distance above 0, and the -log σ at which exp(-(d - ρ) / σ) sums to log2(k)."""

    def excess(scaled: Tensor) -> tuple[Tensor, Tensor]:
        weights = quick_exp(-scaled)
        total = weights.sum(1)
        return (total / math.log2(n_neighbors)).log(), -(weights * scaled).sum(1) / total

    first = distances.gather(1, (distances <= ZERO_DISTANCE).sum(1, keepdim=True).clamp_(max=distances.shape[1] - 1))
    return first[:, 0], _log_precisions((distances - first).relu(), excess, FUZZY_GUESS)


def _log_precisions(gaps: Tensor, excess: Excess, guess: float) -> Tensor:
    def of_block(rows: slice) -> Tensor:
        gap = gaps[rows]
        middle, largest = gap.detach()[:, gap.shape[1] // 2], gap.detach()[:, -1]
        start = guess - middle.where(middle > 0, largest.where(largest > 0, 1)).log()

        def at(log_precision: Tensor) -> tuple[Tensor, Tensor]:
            return excess((gap * log_precision.clamp(max=MAX_LOG_PRECISION).exp()[:, None]).clamp(max=MAX_EXPONENT))

        return solve_rows(at, start, TOLERANCE)[0].clamp(max=MAX_LOG_PRECISION)

    with torch.set_grad_enabled(gaps.requires_grad):
        return torch.cat(
            in_parallel(of_block, spans(len(gaps), block_values(gaps.device) // gaps.shape[1]), gaps.device)
        )
