"""A formula on pairs of points, written once and evaluated on a tile, on listed pairs, or symbolically by KeOps.

A formula takes `Pairs` and may use arithmetic and the methods that tensors and LazyTensors share: `exp`, `log`,
`sqrt`, `square`, `abs`, `relu` and `clamp`.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .keops import lazy_tensor


class Points:
    """The points of a matrix' rows and columns, with the factors whose product is their squared distances."""

    def __init__(self, rows: Tensor, columns: Tensor | None = None) -> None:
        self.rows, self.columns = rows, rows if columns is None else columns

    @cached_property
    def factors(self) -> tuple[Tensor, Tensor]:
        centre = self.columns.detach()[:: max(1, len(self.columns) // 99)].median(0).values
        a, b = self.rows - centre, self.columns - centre
        left = torch.cat([-2 * a, F.pad(a.square().sum(1, keepdim=True), (0, 1), value=1)], dim=1)
        return left, torch.cat([b, F.pad(b.square().sum(1, keepdim=True), (1, 0), value=1)], dim=1)


class Pairs:
    """A tile: all pairs of some rows and some columns."""

    def __init__(self, points: Points, rows: slice = slice(None), columns: slice = slice(None)) -> None:
        self.points, self.rows, self.columns = points, rows, columns

    def row(self, values: Tensor) -> Any:
        """One number for each point, as it belongs to the pair's row."""
        return values[self.rows, None]

    def column(self, values: Tensor) -> Any:
        return values[None, self.columns]

    @cached_property
    def squared_distance(self) -> Any:
        left, right = self.points.factors
        return (left[self.rows] @ right[self.columns].T).relu_()

    @cached_property
    def manhattan_distance(self) -> Any:
        return torch.cdist(self.points.rows[self.rows], self.points.columns[self.columns], p=1)

    @cached_property
    def dot(self) -> Any:
        return self.points.rows[self.rows] @ self.points.columns[self.columns].T

    def exp(self, values: Any) -> Any:
        """`values.exp()`, four times quicker on CPUs, and without their slow denormal numbers."""
        floor = -100 if values.dtype == torch.float32 else -1000
        return (values * 1.4426950408889634).clamp_(min=floor).exp2_()

    def off_diagonal(self, values: Any, fill: float) -> Any:
        """`values`, with `fill` where a point is paired with itself."""
        offset = (self.rows.start or 0) - (self.columns.start or 0)
        if not -values.shape[0] < offset < values.shape[1]:
            return values
        values = values.clone()
        values.diagonal(offset).fill_(fill)
        return values


class ListedPairs(Pairs):
    """Each of some rows with the columns in its row of `indices`."""

    def __init__(self, points: Points, rows: slice, indices: Tensor) -> None:
        self.points, self.rows, self.indices = points, rows, indices[rows]

    def column(self, values: Tensor) -> Any:
        return values.index_select(0, self.indices.flatten()).unflatten(0, self.indices.shape)

    def _ends(self) -> tuple[Any, Any]:
        return self.row(self.points.rows), self.column(self.points.columns)

    @cached_property
    def squared_distance(self) -> Any:
        a, b = self._ends()
        return ((a - b) ** 2).sum(-1)

    @cached_property
    def manhattan_distance(self) -> Any:
        a, b = self._ends()
        return (a - b).abs().sum(-1)

    @cached_property
    def dot(self) -> Any:
        a, b = self._ends()
        return (a * b).sum(-1)

    def off_diagonal(self, values: Any, fill: float) -> Any:
        own = torch.arange(self.rows.start, self.rows.stop, device=values.device)
        return values.masked_fill(self.indices == own[:, None], fill)


class SymbolicPairs(ListedPairs):
    """All pairs, as KeOps LazyTensors."""

    def __init__(self, points: Points) -> None:
        self.points, self.lazy = points, lazy_tensor(points.rows.device)

    def row(self, values: Tensor) -> Any:
        return self.lazy(values.reshape(len(values), 1, -1).contiguous())

    def column(self, values: Tensor) -> Any:
        return self.lazy(values.reshape(1, len(values), -1).contiguous())

    def exp(self, values: Any) -> Any:
        return values.exp()

    def off_diagonal(self, values: Any, fill: float) -> Any:
        rows = self.points.rows
        # Two digits, since single precision counts only to 16 million.
        number = torch.arange(len(rows), device=rows.device)
        digits = torch.stack([number // 4096, number % 4096], dim=1).to(rows.dtype)
        return (self.row(digits).sqdist(self.column(digits)) - 0.5).ifelse(values, rows.new_full((1,), fill))


Formula = Callable[[Pairs], Any]
