"""`LazyMatrix` on the edges of a sparse graph: the same formulas, with all other entries zero."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..runtime.device import CPU
from ..runtime.threads import block_values, in_parallel, spans
from .lazy import Formulas, LazyMatrix
from .pairs import Pairs, Points


class Edges(Pairs):
    """The pairs that a CSR matrix stores."""

    def __init__(self, points: Points, pattern: sparse.csr_matrix) -> None:
        self.points, self.pattern = points, pattern
        heads = np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))
        self.heads, self.tails = (torch.from_numpy(ends).to(points.rows.device) for ends in (heads, pattern.indices))

    def row(self, values: Tensor) -> Any:
        return values.index_select(0, self.heads)

    def column(self, values: Tensor) -> Any:
        return values.index_select(0, self.tails)

    def between(self, measure: Any) -> Any:
        def of_block(part: slice) -> Tensor:
            heads, tails = self.heads[part], self.tails[part]
            return measure(self.points.rows.index_select(0, heads), self.points.columns.index_select(0, tails))

        device = self.heads.device
        blocks = spans(len(self.heads), block_values(device) // self.points.rows.shape[1])
        return torch.cat(in_parallel(of_block, blocks, device))

    @cached_property
    def squared_distance(self) -> Any:
        return self.between(lambda a, b: (a - b).square().sum(1))

    def off_diagonal(self, values: Any, fill: float) -> Any:
        return values.index_fill(0, self._loops, fill) if len(self._loops) else values

    @cached_property
    def _loops(self) -> Tensor:
        return (self.heads == self.tails).nonzero()[:, 0]

    @cached_property
    def _by_column(self) -> Tensor:
        return self.tails.argsort(stable=True)

    @cached_property
    def _lengths(self) -> list[Tensor]:
        return [ends.bincount(minlength=self.pattern.shape[0]) for ends in (self.tails, self.heads)]

    def reduce(self, values: Tensor, how: str, dim: int) -> Tensor:
        """Over each row's (`dim` 1) or column's edges, in a fixed order."""
        values = values if dim else values.index_select(0, self._by_column)
        where = CPU if values.is_mps else values.device  # MPS has no segment_reduce
        reduced = torch.segment_reduce(values.to(where), how, lengths=self._lengths[dim].to(where), unsafe=True)
        return reduced.to(values.device)


@dataclass(frozen=True)
class EdgeMatrix(LazyMatrix):
    edges: Edges = field(kw_only=True)

    def products(self, formulas: Formulas, other: Tensor | None, dim: int = 1) -> list[Tensor]:
        terms = self._terms(formulas, self.edges)
        if other is not None:
            ends = self.edges.column(other) if dim else self.edges.row(other)
            terms = [term[:, None] * ends for term in terms]
        return [self.edges.reduce(term, "sum", dim) for term in terms]

    def _log_sums(self, dim: int) -> Tensor:
        values = self.raw(self.edges)
        top = self.edges.reduce(values.detach(), "max", dim).nan_to_num(neginf=0)
        shifted = self.edges.exp(values - (self.edges.row(top) if dim else self.edges.column(top)))
        return self.edges.reduce(shifted, "sum", dim).log() + top

    def to_scipy(self) -> sparse.csr_matrix:
        pattern = self.edges.pattern
        values = self.entries(self.edges).detach().cpu().numpy()
        graph = sparse.csr_matrix((values, pattern.indices, pattern.indptr), pattern.shape, copy=True)
        graph.eliminate_zeros()
        return graph

    def to_torch(self) -> Tensor:
        ends, values = torch.stack([self.edges.heads, self.edges.tails]), self.entries(self.edges)
        return torch.sparse_coo_tensor(
            ends, values, self.shape, device=values.device, check_invariants=False
        ).coalesce()
