"""Repulsion between all pairs: a quarter of -∂L_rep / ∂z, as the attraction along all edges is.

Each is made of a field: Σ_j w_j k(z_i, z_j) over all other cells, and its gradient at each cell.
"""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from ..ops.forces.force_loops import over_all
from ..ops.forces.pair_forces import Job
from ..ops.runtime.compiled import loop_suits
from ..ops.runtime.threads import block_values, in_parallel, spans
from ..ops.sums.grid import KernelGrid
from ..ops.sums.lazy import LazyMatrix
from ..ops.sums.pairs import Points
from .forces import Force
from .kernels import Kernel

EARLY_STEPS = 50  # in this many first steps of a phase, the grid is fitted to the map at every step
REFIT_EVERY = 10  # steps between fits of the grid after that
LEAST_ROW_SUM = 1e-5  # the floor on a row's sum in `LogOfRows`, as a share of the largest
LEAST_FIRST_SUM = 1e-3  # the floor on a row's sum when `Balanced` makes its first guess of u
LEAST_SUM_OVER_SCALE = 0.02  # later, the floor on Σ_j u_j k as a share of u_i, which caps u_i

Field = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor]]


def exact_field(kernel: Kernel, keops: bool) -> Field:
    def field(z: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
        weights = torch.ones_like(z[0]) if weights is None else weights
        if loop_suits(z) and not keops:
            sums, slope = torch.empty_like(weights), torch.empty_like(z)
            arrays = [a.numpy() for a in (z, weights, kernel.similarity, kernel.negative_slope, sums, slope)]
            blocks = spans(len(sums), block_values(z.device) // len(sums))
            in_parallel(lambda rows: over_all(*arrays, rows.start, rows.stop), blocks)
            return sums, slope
        with torch.enable_grad():
            moving = z.T.clone(memory_format=torch.contiguous_format).requires_grad_()
            points = Points(moving, moving.detach())
            sums = LazyMatrix(lambda pairs: kernel.log(pairs.squared_distance), points, keops, True, True) @ weights
            return sums.detach(), torch.autograd.grad(sums.sum(), moving)[0].T.contiguous()

    return field


def grid_field(kernel: Kernel) -> Field:
    return KernelGrid(kernel.minus_one, kernel.spacing)


class FieldPush(Force):
    """A repulsion from a field. Each process computes all of it, since a grid's cost hardly depends on the cells."""

    def __init__(self, field: Field, z: Tensor) -> None:
        self.field, self.z, self.replayable = field, z, isinstance(field, KernelGrid)

    def force(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def prepare(self, step: int) -> Hashable:
        if not isinstance(self.field, KernelGrid):
            return None
        # Refitting the grid waits for the device, so it is done at every step only while a new phase resizes the map.
        if step < EARLY_STEPS or step % REFIT_EVERY == 0:
            self.field.lay_out(self.z)
        return self.field.shape

    def jobs(self) -> list[Job]:
        def work() -> None:
            self.value = self.force(self.z)

        # A grid is one job, run in parallel with the attraction's. An exact field uses all threads itself.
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
        inverse = sums.clamp(min=LEAST_ROW_SUM * sums.amax()).reciprocal_()
        return slope.mul_(inverse).add_(self.field(z, inverse)[1]).div_(-4 * z.shape[1])


class Balanced(FieldPush):
    """L_rep = mean_i Σ_j u_i u_j k, with the detached u that make each row sum to 1.

    The cells move little in a step, so one Sinkhorn iteration a step keeps u up to date.
    """

    scale: Tensor | None = None

    def force(self, z: Tensor) -> Tensor:
        if self.scale is None:
            self.scale = self.field(z, None)[0].clamp(min=LEAST_FIRST_SUM).rsqrt()
        sums, slope = self.field(z, self.scale)
        sums = torch.maximum(sums, LEAST_SUM_OVER_SCALE * self.scale)
        self.scale.div_(sums).sqrt_()
        return slope.mul_(self.scale).div_(-2 * z.shape[1])
