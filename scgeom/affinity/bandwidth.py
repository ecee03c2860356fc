"""Each cell's own bandwidth, from rows of ascending costs to its nearest neighbours."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..ops.arrays.linalg import quick_exp
from ..ops.arrays.solvers import solve_rows
from ..ops.runtime.threads import block_values, in_parallel, spans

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

    return _log_precisions(costs - costs[:, :1], excess, 1.5)


def fuzzy_bandwidths(distances: Tensor, n_neighbors: int) -> tuple[Tensor, Tensor]:
    """UMAP's ρ, the first distance above 0, and the -log σ at which exp(-(d - ρ) / σ) sums to log2(k)."""

    def excess(scaled: Tensor) -> tuple[Tensor, Tensor]:
        weights = quick_exp(-scaled)
        total = weights.sum(1)
        return (total / math.log2(n_neighbors)).log(), -(weights * scaled).sum(1) / total

    first = distances.gather(1, (distances <= 1e-15).sum(1, keepdim=True).clamp_(max=distances.shape[1] - 1))
    return first[:, 0], _log_precisions((distances - first).relu(), excess, 0.7)


def _log_precisions(gaps: Tensor, excess: Excess, guess: float) -> Tensor:
    def of_block(rows: slice) -> Tensor:
        gap = gaps[rows]
        middle, largest = gap.detach()[:, gap.shape[1] // 2], gap.detach()[:, -1]
        start = guess - middle.where(middle > 0, largest.where(largest > 0, 1)).log()

        def at(log_precision: Tensor) -> tuple[Tensor, Tensor]:
            return excess((gap * log_precision.clamp(max=80).exp()[:, None]).clamp(max=70))

        return solve_rows(at, start, 1e-5)[0].clamp(max=80)

    with torch.set_grad_enabled(gaps.requires_grad):
        return torch.cat(
            in_parallel(of_block, spans(len(gaps), block_values(gaps.device) // gaps.shape[1]), gaps.device)
        )
