"""A formula on pairs of points, written once and evaluated on a tile or symbolically by KeOps.

A formula takes `Pairs` and may use arithmetic and the methods that tensors and LazyTensors share: `exp`, `log`,
`sqrt`, `square`, `abs`, `relu` and `clamp`.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..arrays.linalg import column_medians, quick_exp
from .keops import lazy_tensor

CENTRE_SAMPLE = 99  # the points are centred on the median of about this many
SPACING_SAMPLE = 128  # about this many points show how far apart near ones are
DOUBLE_ABOVE = 30  # distances are taken in double precision if the points' radius is over this many times that


class Points:
    """The points of a matrix' rows and columns, and the factors whose product is their squared distances."""

    def __init__(self, rows: Tensor, columns: Tensor | None = None, *, precise: bool = False) -> None:
        self.rows, self.columns = rows, rows if columns is None else columns
        centre = column_medians(self.columns.detach()[:: max(1, len(self.columns) // CENTRE_SAMPLE)])
        a, b = self.rows - centre, self.columns - centre
        if precise and len(b) > 3 and b.device.type != "mps":
            # If clusters are far apart, the distances within them need double precision.
            some = b.detach()[:: max(1, len(b) // SPACING_SAMPLE)]
            apart = torch.cdist(some, some, compute_mode="donot_use_mm_for_euclid_dist").sort().values[:, 2].median()
            if some.norm(dim=1).max() > DOUBLE_ABOVE * apart:
                a, b = self.rows.double() - centre, self.columns.double() - centre
        self.left = torch.cat([-2 * a, F.pad(a.square().sum(1, keepdim=True), (0, 1), value=1)], dim=1)
        self.right = torch.cat([b, F.pad(b.square().sum(1, keepdim=True), (1, 0), value=1)], dim=1)
        self.squared_distances: Tensor | None = None
        """All of them, if an iteration is to read them many times."""


class Pairs:
    """A tile: all pairs of some rows and some columns."""

    def __init__(self, points: Points, rows: slice = slice(None), columns: slice = slice(None)) -> None:
        self.points, self.rows, self.columns = points, rows, columns

    def on(self, points: Points) -> Self:
        """The same pairs of other points."""
        other = copy(self)
        other.points = points
        for measure in ("squared_distance", "manhattan_distance", "dot"):
            vars(other).pop(measure, None)
        return other

    def row(self, values: Tensor) -> Any:
        """One number for each point, as it belongs to the pair's row."""
        return values[self.rows, None]

    def column(self, values: Tensor) -> Any:
        return values[None, self.columns]

    def between(self, measure: Callable[[Any, Any], Any]) -> Any:
        return measure(self.row(self.points.rows), self.column(self.points.columns))

    @cached_property
    def squared_distance(self) -> Any:
        if self.points.squared_distances is not None:
            return self.points.squared_distances[self.rows, self.columns]
        squared = self.points.left[self.rows] @ self.points.right[self.columns].T
        if self.points.rows is self.points.columns:
            self.diagonal(squared).zero_()
        return squared.relu_().to(self.points.rows.dtype)

    @cached_property
    def manhattan_distance(self) -> Any:
        if type(self) is Pairs:
            return torch.cdist(self.points.rows[self.rows], self.points.columns[self.columns], p=1)
        return self.between(lambda a, b: (a - b).abs().sum(-1))

    @cached_property
    def dot(self) -> Any:
        if type(self) is Pairs:
            return self.points.rows[self.rows] @ self.points.columns[self.columns].T
        return self.between(lambda a, b: (a * b).sum(-1))

    def exp(self, values: Any) -> Any:
        return quick_exp(values)

    def off_diagonal(self, values: Any, fill: float) -> Any:
        """`values`, with `fill` where a point is paired with itself."""
        if len(self.diagonal(values)):
            values = values.clone()
            self.diagonal(values).fill_(fill)
        return values

    def diagonal(self, values: Tensor) -> Tensor:
        return values.diagonal((self.rows.start or 0) - (self.columns.start or 0))


class SymbolicPairs(Pairs):
    """All pairs, as KeOps LazyTensors."""

    def __init__(self, points: Points) -> None:
        self.points, self.lazy = points, lazy_tensor(points.rows.device)

    def row(self, values: Tensor) -> Any:
        return self.lazy(values.reshape(len(values), 1, -1).contiguous())

    def column(self, values: Tensor) -> Any:
        return self.lazy(values.reshape(1, len(values), -1).contiguous())

    @cached_property
    def squared_distance(self) -> Any:
        return self.between(lambda a, b: a.sqdist(b))

    def exp(self, values: Any) -> Any:
        return values.exp()

    def off_diagonal(self, values: Any, fill: float) -> Any:
        apart = self.row(self._numbers).sqdist(self.column(self._numbers))
        return (apart - 0.5).ifelse(values, self.points.rows.new_full((1,), fill))

    @cached_property
    def _numbers(self) -> Tensor:
        """Each point's index as two digits in base 4096, since single precision is exact only up to 16 million."""
        number = torch.arange(len(self.points.rows), device=self.points.rows.device)
        return torch.stack([number // 4096, number % 4096], dim=1).to(self.points.rows.dtype)


Formula = Callable[[Pairs], Any]
