"""The one loop that moves cells along their forces."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..ops.report import progress_bar
from ..ops.threads import in_parallel, one_thread
from .forces import Force, squared_length

Weighted = Sequence[tuple[Force, float | np.ndarray]]


class Momentum:
    """Steps along a running mean of the force. They are capped, or a crowded start would fling cells far off."""

    def __init__(self, momentum: float, longest: float) -> None:
        self.momentum, self.longest = momentum, longest

    def start(self, z: Tensor) -> None:
        self.velocity = torch.zeros_like(z)

    def move(self, force: Tensor, rate: float) -> Tensor:
        return self._capped(self.velocity.lerp_(force * rate, 1 - self.momentum))

    def _capped(self, velocity: Tensor) -> Tensor:
        return velocity.mul_(squared_length(velocity).rsqrt_().mul_(self.longest).clamp_(max=1))


class Gains(Momentum):
    """t-SNE's rule (Jacobs 1988): a coordinate speeds up while its force keeps its direction."""

    def start(self, z: Tensor) -> None:
        super().start(z)
        self.gain = torch.ones_like(z)

    def move(self, force: Tensor, rate: float) -> Tensor:
        agrees = (self.velocity.sign() * force).sign_().relu_()
        self.gain = torch.lerp(self.gain * 0.8 + 0.01, self.gain.add_(0.2), agrees)
        return self._capped(self.velocity.mul_(self.momentum).addcmul_(self.gain, force, value=rate))


@torch.no_grad()
def descend(
    z: Tensor,
    forces: Weighted,
    rule: Momentum,
    rates: np.ndarray,
    *,
    label: str,
    progress: bool,
) -> Tensor:
    """Move `z` (dimensions, cells) in place, one step for each rate. A force's weight may change at each step."""
    weights = np.stack([np.broadcast_to(weight, rates.shape) for _, weight in forces], axis=1).tolist()
    rule.start(z)
    with one_thread():
        for step, rate in enumerate(progress_bar(rates.tolist(), label, show=progress)):
            acting = [(force, weight) for (force, _), weight in zip(forces, weights[step]) if weight]
            in_parallel(lambda job: job(), [job for force, _ in acting for job in force.jobs(z, step)], z.device)
            total = torch.zeros_like(z)
            for force, weight in acting:
                total.add_(force.result(), alpha=weight)
            z += rule.move(total, rate)
    return z
