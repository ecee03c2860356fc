"""A similarity k(d²) on the map, and the tables that turn a pair's offset into its force."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..affinity import Affinity
from ..ops.forces.table import tabulated
from ..ops.runtime.device import CPU

SOFTENING = 1e-3  # added to d² where a force would be infinite
# The squared distances at which a kernel is examined: first and last power of ten, and count.
CHECKED_AT = (-12, 12, 2401)
MOST_RISE = 1e-9  # a kernel may rise by this much between two of them
PEAK_LEVEL = 0.5  # the kernel's peak ends where it falls to this value
TAIL_LEVEL = 0.04  # and its tail ends where it falls to this one
PEAK_STEP = 0.4  # a grid's step is at most this share of the distance at which the peak ends
TAIL_STEPS = 12  # and at least this many steps lead to the end of the tail

KernelLike = Affinity | Callable[[Tensor], Tensor]


def slope_of(function: Callable[[Tensor], Tensor], squared: Tensor) -> Tensor:
    with torch.enable_grad():
        squared = squared.clone().requires_grad_()
        return torch.autograd.grad(function(squared).sum(), squared)[0]


class Kernel:
    """A kernel from an affinity's `of_cost` or a function of the squared distance, scaled to 1 at distance 0."""

    def __init__(self, given: KernelLike, device: torch.device = CPU) -> None:
        if isinstance(given, Affinity):
            if type(given).formula is not Affinity.formula or given.metric not in ("sqeuclidean", "euclidean"):
                raise ValueError(f"A kernel must depend on a pair's Euclidean distance alone, unlike {given!r}.")
        elif not callable(given):
            raise TypeError(f"kernel must be an affinity or a function of the squared distance, not {given!r}.")
        self.given, self.device, self.log_peak = given, device, 0.0
        self.squared = torch.logspace(*CHECKED_AT, dtype=torch.float64, device=CPU)
        self.log_peak = float(self.log(self.squared.new_zeros(1)))
        self.values = self.log(self.squared).exp()
        if not (
            (self.values.diff() <= MOST_RISE).all() and self.values[0] > PEAK_LEVEL and self.values[-1] < TAIL_LEVEL
        ):
            raise ValueError("A kernel must be finite and positive at distance 0, and fall towards 0 from there.")

    def log(self, squared: Any) -> Any:
        """log k, of a tensor or a KeOps LazyTensor."""
        if not isinstance(self.given, Affinity):
            return self.given(squared).log() - self.log_peak
        value = self.given.of_cost(squared if self.given.metric == "sqeuclidean" else (squared + 1e-20).sqrt())
        return (value if self.given.in_logs else value.log()) - self.log_peak

    def minus_one(self, squared: Tensor) -> Tensor:
        """k - 1."""
        return self.log(squared).expm1()

    @property
    def spacing(self) -> float:
        """The spacing of a grid that resolves both the kernel's peak and its tail."""
        half, end = (float(self.squared[self.values >= level - 1e-6][-1].sqrt()) for level in (PEAK_LEVEL, TAIL_LEVEL))
        return min(PEAK_STEP * half, end / TAIL_STEPS)

    @cached_property
    def similarity(self) -> Tensor:
        return tabulated(lambda squared: self.log(squared).exp(), self.device)

    @cached_property
    def negative_slope(self) -> Tensor:
        """-∂k / ∂d²."""
        return tabulated(lambda squared: -slope_of(self.minus_one, squared), self.device)

    @cached_property
    def pull(self) -> Tensor:
        """-∂ log k / ∂d²."""
        return tabulated(lambda squared: -slope_of(self.log, squared), self.device)

    @cached_property
    def push(self) -> Tensor:
        """∂ log(1 - k) / ∂d², softened."""

        def softened(squared: Tensor) -> Tensor:
            return (
                slope_of(self.minus_one, squared)
                / self.minus_one(squared).clamp(max=-1e-15)
                / (1 + SOFTENING / squared)
            )

        return tabulated(softened, self.device)
