"""Similarities k(d²) on the map, as the factors that turn a pair's offset into its force.

`pull` is -∂ log k / ∂d², and `push` is ∂ log(1 - k) / ∂d². Both may overwrite their argument.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..ops.pairs import Pairs

SOFTENING = 1e-3  # added to d² where a force would be infinite


class Gaussian:
    """k = exp(-d²)."""

    spacing = 0.15
    """Of a grid that resolves it."""
    tail = 0
    """k = `fall` (1 + `tail` d²)."""

    def pull(self, squared: Tensor) -> Tensor:
        return squared.fill_(1)

    def drop(self, squared: Tensor) -> Tensor:
        """k - 1."""
        return torch.expm1(-squared)

    def fall(self, pairs: Pairs, squared: Any) -> Any:
        """-∂k / ∂d²."""
        return pairs.exp(-squared)


class Student:
    """k = 1 / (1 + d²)."""

    spacing, tail = 0.4, 1

    def pull(self, squared: Tensor) -> Tensor:
        return squared.add_(1).reciprocal_()

    def push(self, squared: Tensor) -> Tensor:
        return (squared + SOFTENING).mul_(squared.add_(1)).reciprocal_()

    def drop(self, squared: Tensor) -> Tensor:
        return -squared / (1 + squared)

    def fall(self, pairs: Pairs, squared: Any) -> Any:
        return (squared + 1) ** -2


@dataclass(frozen=True)
class UMAPCurve:
    """k = 1 / (1 + a d^(2b))."""

    a: float
    b: float

    def _power(self, squared: Tensor) -> Tensor:
        """d^(2b), by the quickest operations that give it."""
        return squared.clamp_(min=1e-12).log().mul_(self.b / math.log(2)).exp2_()

    def pull(self, squared: Tensor) -> Tensor:
        power = self._power(squared)
        return power.div_(squared.mul_(power + 1 / self.a)).mul_(self.b)

    def push(self, squared: Tensor) -> Tensor:
        power = self._power(squared).add_(1 / self.a)
        return power.mul_(squared.add_(SOFTENING)).reciprocal_().mul_(self.b / self.a)


@dataclass(frozen=True)
class Saturating:
    """PaCMAP's losses (1 + d²) / (c + 1 + d²): their slope in d² pulls near pairs, and pushes far ones."""

    c: float

    def __call__(self, squared: Tensor) -> Tensor:
        return squared.add_(self.c + 1).pow_(-2).mul_(self.c)
