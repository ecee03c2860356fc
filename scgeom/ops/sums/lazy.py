"""Matrices over all pairs of points that are never held in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ..arrays.matrix import without_labels
from ..runtime.entry import public_call
from ..runtime.threads import all_threads, block_values, in_parallel, spans
from ..validation.memory import check_fits, new_matrix
from .keops import use_keops
from .pairs import Formula, Pairs, Points, SymbolicPairs

LOG_ZERO = -1e30  # finite, so that 0 times it is 0

Formulas = Callable[[Pairs], list[Any]]
Dims = int | tuple[int, ...] | None


@dataclass(frozen=True)
class LazyMatrix:
    """The matrix `formula(pairs)`, reduced by KeOps or in torch tiles. Memory is linear, in gradients too.

    With `log`, the formula gives the entries' logarithms. With `zero_diag`, the diagonal is zero.
    """

    formula: Formula
    points: Points
    keops: bool = False
    zero_diag: bool = False
    log: bool = False

    def __post_init__(self) -> None:
        use_keops(self.keops, self.points.rows.device)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.points.rows), len(self.points.columns)

    def raw(self, pairs: Pairs) -> Any:
        """The formula's values, which are logarithms with `log`."""
        values = self.formula(pairs)
        return pairs.off_diagonal(values, LOG_ZERO if self.log else 0) if self.zero_diag else values

    def entries(self, pairs: Pairs) -> Any:
        return self._terms(self._linear, pairs)[0]

    @public_call
    def sum(self, dim: int | None = None) -> Tensor:
        """The sum of all entries, of each row (`dim` 1) or of each column (0)."""
        return self.sum(1).sum() if dim is None else self.products(self._linear, None, dim)[0]

    @public_call
    def logsumexp(self, dim: int = 1) -> Tensor:
        """The logarithms of the row or column sums, without underflow."""
        return self._log_sums(dim) if self.log else self.sum(dim).log()

    @public_call
    def times(self, other: Any, dim: int = 1) -> Tensor:
        """This matrix (`dim` 1) or its transpose (0) times a vector or a matrix."""
        other = other if isinstance(other, Tensor) else np.array(without_labels(other))
        other = torch.as_tensor(other, dtype=self.points.rows.dtype, device=self.points.rows.device)
        return self.products(self._linear, other.reshape(len(other), -1), dim)[0].reshape(-1, *other.shape[1:])

    __matmul__ = times

    @public_call
    def products(self, formulas: Formulas, other: Tensor | None, dim: int = 1) -> list[Tensor]:
        """For several other formulas on the same pairs, in one pass: their products with `other`, or their sums."""
        if self.keops:
            pairs = SymbolicPairs(self.points)
            with all_threads():
                if other is None:
                    return [term.sum(dim)[:, 0] for term in self._terms(formulas, pairs)]
                ends = pairs.column(other) if dim else pairs.row(other)
                return [(term * ends).sum(dim) for term in self._terms(formulas, pairs)]
        # A narrow factor is several times quicker on the left.
        across = None if other is None else other.T.contiguous()

        def of_tile(pairs: Pairs) -> Tensor:
            terms = self._terms(formulas, pairs)
            if across is None:
                return torch.stack([term.sum(dim) for term in terms], dim=1)
            factor = across[:, pairs.columns if dim else pairs.rows]
            return torch.stack([(factor @ (term.T if dim else term)).T for term in terms], dim=1)

        return list(self._tiled(of_tile, torch.sum, dim).unbind(1))

    @public_call
    def normalised(self, dims: Dims) -> Self:
        """Scaled so that the rows (`dims` 1), the columns (0) or all entries ((0, 1)) sum to 1."""
        if dims is None:
            return self
        sums = self.logsumexp(0 if dims == 0 else 1)
        sums = sums.logsumexp(0).expand(len(sums)) if dims == (0, 1) else sums
        divisor, formula = sums if self.log else sums.exp(), self.formula

        def scaled(pairs: Pairs) -> Any:
            own = pairs.column(divisor) if dims == 0 else pairs.row(divisor)
            return formula(pairs) - own if self.log else formula(pairs) / own

        return replace(self, formula=scaled)

    @public_call
    def dense(self, *, raw: bool = False) -> Tensor:
        """The whole matrix, or an error if it cannot fit."""
        evaluate = self.raw if raw else self.entries
        if self._needs_grad(evaluate):
            return torch.cat([evaluate(Pairs(self.points, rows)) for rows in self._dense_blocks()])
        return self._filled(lambda pairs, out: out.copy_(evaluate(pairs)))[0]

    @public_call
    def dense_normalised(self, dims: Dims) -> Tensor:
        """`normalised(dims).dense()`. Whole rows are at hand here, so one pass does for the sums and the entries."""
        if dims in (0, None) or self._needs_grad(self.raw):
            return self.normalised(dims).dense()

        def fill(pairs: Pairs, out: Tensor) -> Tensor:
            values = self.raw(pairs)
            top = values.amax(1, keepdim=True) if self.log else values.new_zeros(())
            values = pairs.exp(values - top) if self.log else values
            if self.zero_diag:
                pairs.diagonal(values).zero_()
            sums = values.sum(1, keepdim=True)
            torch.div(values, sums, out=out)
            return sums.log() + top

        result, sums = self._filled(fill)
        with all_threads():
            return result if dims == 1 else result.mul_(torch.cat(sums).softmax(0))

    def _dense_blocks(self) -> list[slice]:
        (n, m), like = self.shape, self.points.rows
        check_fits(n, m, like)
        return spans(n, max(32, 2 * block_values(like.device) // m))

    def _filled(self, fill: Callable[[Pairs, Tensor], Tensor]) -> tuple[Tensor, list[Tensor]]:
        blocks, result = self._dense_blocks(), new_matrix(*self.shape, self.points.rows)
        return result, in_parallel(lambda rows: fill(Pairs(self.points, rows), result[rows]), blocks, result.device)

    def _linear(self, pairs: Pairs) -> list[Any]:
        return [pairs.exp(self.formula(pairs)) if self.log else self.formula(pairs)]

    def _terms(self, formulas: Formulas, pairs: Pairs) -> list[Any]:
        return [pairs.off_diagonal(term, 0) if self.zero_diag else term for term in formulas(pairs)]

    def _log_sums(self, dim: int) -> Tensor:
        if self.keops:
            with all_threads():
                return self.raw(SymbolicPairs(self.points)).logsumexp(dim)[:, 0]

        def of_tile(pairs: Pairs) -> Tensor:
            values = self.raw(pairs)
            top = values.detach().amax(dim, keepdim=True)
            return pairs.exp(values - top).sum(dim).log() + top.squeeze(dim)

        return self._tiled(of_tile, torch.logsumexp, dim)

    def _needs_grad(self, evaluate: Formula) -> bool:
        return torch.is_grad_enabled() and evaluate(Pairs(self.points, slice(0, 1), slice(0, 1))).requires_grad

    def _tiled(self, reduce: Formula, combine: Callable[[Tensor, int], Tensor], dim: int) -> Tensor:
        device = self.points.rows.device
        chunks = spans(self.shape[dim], 3 * int(block_values(device) ** 0.5))

        def of_block(kept: slice) -> Tensor:
            tiles = ((kept, chunk) if dim else (chunk, kept) for chunk in chunks)
            parts = [reduce(Pairs(self.points, *tile)) for tile in tiles]
            return combine(torch.stack(parts), 0) if len(parts) > 1 else parts[0]

        blocks = spans(self.shape[1 - dim], block_values(device) // max(1, chunks[0].stop))
        if len(blocks) * len(chunks) > 8 and self._needs_grad(reduce):
            # Each block is computed again for its gradient, instead of being kept.
            recomputed = partial(checkpoint, of_block, use_reentrant=False, preserve_rng_state=False)
            return torch.cat([recomputed(block) for block in blocks])
        return torch.cat(in_parallel(of_block, blocks, device))
