"""Matrices over all pairs of points that are never held in memory."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .keops import use_keops
from .pairs import Formula, ListedPairs, Pairs, Points, SymbolicPairs
from .threads import all_threads, block_values, in_parallel, spans

LOG_ZERO = -1e30  # finite, so that 0 times it is 0


@dataclass(frozen=True)
class LazyMatrix:
    """The matrix `formula(pairs)`, reduced by KeOps or in torch tiles. Memory is linear, in gradients too.

    With `log`, the formula gives the entries' logarithms. With `hollow`, the diagonal is zero.
    """

    formula: Formula
    points: Points
    keops: bool = False
    hollow: bool = False
    log: bool = False

    def __post_init__(self) -> None:
        use_keops(self.keops, self.points.rows.device)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.points.rows), len(self.points.columns)

    def raw(self, pairs: Pairs) -> Any:
        """The formula's values, which are logarithms with `log`."""
        values = self.formula(pairs)
        return pairs.off_diagonal(values, LOG_ZERO if self.log else 0) if self.hollow else values

    def entries(self, pairs: Pairs) -> Any:
        values = pairs.exp(self.formula(pairs)) if self.log else self.formula(pairs)
        return pairs.off_diagonal(values, 0) if self.hollow else values

    def with_formula(self, formula: Formula, *, log: bool = False) -> Self:
        return replace(self, formula=formula, log=log)

    def sum(self, dim: int | None = None) -> Tensor:
        """The sums of all entries, of each row (`dim` 1) or of each column (0)."""
        if dim is None:
            return self.sum(1).sum()
        return self.sums(lambda pairs: [self.formula(pairs) if not self.log else self.entries(pairs)], dim)[0]

    def sums(self, formulas: Callable[[Pairs], list[Any]], dim: int = 1) -> Tensor:
        """The row or column sums of several other formulas on the same pairs, in one pass: (formulas, points)."""

        def terms(pairs: Pairs) -> list[Any]:
            return [pairs.off_diagonal(term, 0) if self.hollow else term for term in formulas(pairs)]

        if self.keops:
            return self._symbolic(lambda pairs: torch.stack([term.sum(dim)[:, 0] for term in terms(pairs)]))
        return self._tiled(lambda pairs: torch.stack([term.sum(dim) for term in terms(pairs)], 1), torch.sum, dim).T

    def logsumexp(self, dim: int = 1) -> Tensor:
        """The logarithms of the row or column sums, without underflow."""
        if not self.log:
            return self.sum(dim).log()
        if self.keops:
            return self._symbolic(lambda pairs: self.raw(pairs).logsumexp(dim)[:, 0])

        def of_tile(pairs: Pairs) -> Tensor:
            values = self.raw(pairs)
            top = values.detach().amax(dim, keepdim=True)
            return pairs.exp(values - top).sum(dim).log() + top.squeeze(dim)

        return self._tiled(of_tile, torch.logsumexp, dim)

    def __matmul__(self, other: Tensor) -> Tensor:
        if other.ndim == 1:
            return (self @ other[:, None])[:, 0]
        if self.keops:
            return self._symbolic(lambda pairs: (self.entries(pairs) * pairs.column(other)).sum(1))
        # A narrow factor is several times quicker on the left.
        across = other.T.contiguous()
        return self._tiled(lambda pairs: (across[:, pairs.columns] @ self.entries(pairs).T).T, torch.sum, 1)

    def at(self, indices: Tensor, *, raw: bool = False) -> Tensor:
        """The entries in row i and the columns `indices[i]`."""
        evaluate, device = self.raw if raw else self.entries, indices.device
        blocks = spans(len(indices), 4 * block_values(device) // (indices.shape[1] * self.points.rows.shape[1]))
        return torch.cat(in_parallel(lambda rows: evaluate(ListedPairs(self.points, rows, indices)), blocks, device))

    def dense(self, *, raw: bool = False) -> Tensor:
        """The whole matrix, or an error if it cannot fit."""
        (n, m), like = self.shape, self.points.rows
        check_fits(n, m, like)
        evaluate = self.raw if raw else self.entries
        blocks = spans(n, max(16, block_values(like.device) // m))
        if self._needs_grad(evaluate):
            return torch.cat([evaluate(Pairs(self.points, rows)) for rows in blocks])
        result = like.new_empty(n, m)
        in_parallel(lambda rows: result[rows].copy_(evaluate(Pairs(self.points, rows))), blocks, like.device)
        return result

    def _needs_grad(self, evaluate: Formula) -> bool:
        return torch.is_grad_enabled() and evaluate(Pairs(self.points, slice(0, 1), slice(0, 1))).requires_grad

    def _symbolic(self, reduce: Formula) -> Tensor:
        with all_threads():
            return reduce(SymbolicPairs(self.points))

    def _tiled(self, reduce: Formula, combine: Callable[[Tensor, int], Tensor], dim: int) -> Tensor:
        device = self.points.rows.device
        width = min(self.shape[dim], 4 * int(block_values(device) ** 0.5))
        chunks = spans(self.shape[dim], width)

        def of_block(kept: slice) -> Tensor:
            tiles = ((kept, chunk) if dim else (chunk, kept) for chunk in chunks)
            parts = [reduce(Pairs(self.points, *tile)) for tile in tiles]
            return combine(torch.stack(parts), 0) if len(parts) > 1 else parts[0]

        blocks = spans(self.shape[1 - dim], block_values(device) // width)
        if self._needs_grad(reduce) and len(blocks) * len(chunks) > 8:
            # Each block is computed again for its gradient, instead of being kept.
            recomputed = partial(checkpoint, of_block, use_reentrant=False, preserve_rng_state=False)
            return torch.cat([recomputed(block) for block in blocks])
        return torch.cat(in_parallel(of_block, blocks, device))


def check_fits(n: int, m: int, like: Tensor) -> None:
    size = n * m * like.element_size()
    if like.is_cuda:
        memory = torch.cuda.get_device_properties(like.device).total_memory
    else:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 2**35
    if size > memory / 2:
        raise ValueError(
            f"A dense {n:,} x {m:,} matrix takes {size / 1e9:,.1f} GB, over half of the {memory / 1e9:.0f} GB of "
            "memory. Ask for a lazy one (lazy=True) or a sparse one (n_neighbors=)."
        )
