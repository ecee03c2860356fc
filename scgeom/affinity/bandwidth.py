"""Each cell's own bandwidth, from the distances to its nearest neighbours."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..ops.threads import block_values, in_parallel, spans

LOG2_E = 1 / math.log(2)
REACH = 40.0  # how far a log precision may move from its first guess


@torch.no_grad()
def solve_rows(excess: Callable[[Tensor], tuple[Tensor, Tensor]], start: Tensor, tolerance: float) -> Tensor:
    """For each row, the root of a falling function that returns its value and slope: Newton's method in a bracket.

    A row that has no root, as when all its distances are equal, stops where its function is flat.
    """
    guess, low, high = start, start - REACH, start + REACH
    for _ in range(60):
        value, slope = excess(guess)
        done = (value.abs() <= tolerance) | (slope.abs() <= 1e-12) & (guess >= start + REACH / 2) | (high - low < 1e-6)
        if done.all():
            break
        low, high = guess.where(value > 0, low), guess.where(value <= 0, high)
        step = guess + (value / (1e-20 - slope)).clamp_(-3, 3)
        guess = guess.where(done, step.where((low < step) & (step < high), (low + high) / 2))
    return guess


def decay(scaled: Tensor) -> Tensor:
    """exp(-scaled), without denormal numbers."""
    return (scaled * -LOG2_E).clamp_(min=-100).exp2_()


def _by_blocks(function: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    blocks = spans(len(values), block_values(values.device) // values.shape[1])
    return torch.cat(in_parallel(lambda rows: function(values[rows]), blocks, values.device))


def _in_own_units(gap: Tensor) -> Tensor:
    """Rows over their middle entry, or failing that their largest."""
    middle, largest = gap.detach()[:, gap.shape[1] // 2, None], gap.detach()[:, -1:]
    return (gap / middle.where(middle > 0, largest.where(largest > 0, 1))).clamp(max=1e12)


def entropy_excess(total: Tensor, first: Tensor, second: Tensor, perplexity: float) -> tuple[Tensor, Tensor]:
    """A softmax row's entropy above the target, and its slope by the log precision, from Σ e^-s (1, s, s²)."""
    mean = first / total
    return total.log() + mean - math.log(perplexity), (mean * mean - second / total).clamp(max=0)


def entropic_weights(cost: Tensor, perplexity: float) -> Tensor:
    """The softmax of each row of ascending costs, at the temperature that gives it `perplexity`."""

    def of_block(block: Tensor) -> Tensor:
        gap = _in_own_units(block - block[:, :1])

        def excess(log_precision: Tensor) -> tuple[Tensor, Tensor]:
            scaled = (gap * log_precision.exp()[:, None]).clamp_(max=70)
            weights = decay(scaled)
            return entropy_excess(weights.sum(1), weights.mul_(scaled).sum(1), weights.mul_(scaled).sum(1), perplexity)

        weights = decay(gap * solve_rows(excess, gap.new_full((len(gap),), 1.5), 1e-5).exp()[:, None])
        return weights / weights.sum(1, keepdim=True)

    return _by_blocks(of_block, cost)


def fuzzy_weights(distances: Tensor, n_neighbors: int) -> Tensor:
    """UMAP's exp(-(d - ρ) / σ) for rows of ascending distances: ρ is the first above 0, and rows sum to log2(k)."""

    def of_block(block: Tensor) -> Tensor:
        first = block.gather(1, (block == 0).sum(1, keepdim=True).clamp_(max=block.shape[1] - 1))
        gap = _in_own_units((block - first).relu())

        def excess(log_precision: Tensor) -> tuple[Tensor, Tensor]:
            scaled = gap * log_precision.exp()[:, None]
            weights = decay(scaled)
            total = weights.sum(1)
            return (total / math.log2(n_neighbors)).log(), -weights.mul_(scaled.clamp_(max=70)).sum(1) / total

        return decay(gap * solve_rows(excess, gap.new_full((len(gap),), 0.7), 1e-5).exp()[:, None])

    return _by_blocks(of_block, distances)
