"""Repulsion between all pairs: a quarter of -∂L_rep / ∂z, as the attraction of the entropic methods is."""

from collections.abc import Hashable

import torch
from torch import Tensor

from ..ops.grid import KernelGrid
from .fields import Field
from .forces import Force, Job


class FieldPush(Force):
    """Every process computes it whole: a grid's cost hardly depends on the number of cells."""

    def __init__(self, field: Field) -> None:
        self.field, self.replayable = field, isinstance(field, KernelGrid)

    def force(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def prepare(self, z: Tensor, step: int) -> Hashable:
        if not isinstance(self.field, KernelGrid):
            return None
        # Laying out waits for the device. The map changes size quickly only as a phase begins.
        if step < 50 or step % 10 == 0:
            self.field.lay_out(z)
        return self.field.version

    def jobs(self, z: Tensor) -> list[Job]:
        def work() -> None:
            self.value = self.force(z)

        # A grid is one job beside the attraction's. An exact field shares out its own tiles.
        if isinstance(self.field, KernelGrid):
            return [work]
        work()
        return []

    def result(self) -> Tensor:
        return self.value


class LogOfSum(FieldPush):
    """L_rep = log Σ_ij k. `total` is that sum."""

    def force(self, z: Tensor) -> Tensor:
        sums, slope = self.field(z, None)
        self.total = sums.sum()
        return slope.div_(-2 * self.total)


class LogOfRows(FieldPush):
    """L_rep = mean_i log Σ_j k."""

    def force(self, z: Tensor) -> Tensor:
        sums, slope = self.field(z, None)
        # The floor is for a cell so far out that its sum is lost in rounding.
        inverse = sums.clamp(min=1e-5 * sums.amax()).reciprocal_()
        return slope.mul_(inverse).add_(self.field(z, inverse)[1]).div_(-4 * z.shape[1])


class Balanced(FieldPush):
    """L_rep = mean_i Σ_j u_i u_j k, with the detached u that make each row sum to 1.

    The cells move little in a step, so one Sinkhorn iteration a step keeps u up to date.
    """

    scale: Tensor | None = None

    def force(self, z: Tensor) -> Tensor:
        if self.scale is None:
            self.scale = self.field(z, None)[0].clamp(min=1e-3).rsqrt()
        sums, slope = self.field(z, self.scale)
        sums = torch.maximum(sums, 0.02 * self.scale)
        self.scale.div_(sums).sqrt_()
        return slope.mul_(self.scale).div_(-2 * z.shape[1])
