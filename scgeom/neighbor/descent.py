"""The one loop that moves cells along their forces."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..ops.matrix import to_tensor
from ..ops.ranks import n_ranks
from ..ops.replay import Replay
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

    def move(self, force: Tensor, rate: Tensor) -> Tensor:
        return self._capped(self.velocity.lerp_(force * rate, 1 - self.momentum))

    def _capped(self, velocity: Tensor) -> Tensor:
        return velocity.mul_(squared_length(velocity).rsqrt_().mul_(self.longest).clamp_(max=1))


class Gains(Momentum):
    """t-SNE's rule (Jacobs 1988): a coordinate speeds up while its force keeps its direction."""

    def start(self, z: Tensor) -> None:
        super().start(z)
        self.gain = torch.ones_like(z)

    def move(self, force: Tensor, rate: Tensor) -> Tensor:
        agrees = (self.velocity.sign() * force).sign_().relu_()
        self.gain.copy_(torch.lerp(self.gain * 0.8 + 0.01, self.gain + 0.2, agrees))
        return self._capped(self.velocity.mul_(self.momentum).addcmul_(self.gain, force * rate))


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
    schedule = np.stack([rates, *(np.broadcast_to(weight, rates.shape) for _, weight in forces)], axis=1)
    acting: list[tuple[Force, int]] = []

    def move(settings: Tensor) -> Tensor:
        in_parallel(lambda job: job(), [job for force, _ in acting for job in force.jobs(z)], z.device)
        total = torch.zeros_like(z)
        for force, column in acting:
            total.addcmul_(force.result(), settings[column])
        z.add_(rule.move(total, settings[0]))
        return settings

    rule.start(z)
    replay = Replay(move, z.device, possible=n_ranks() == 1 and all(force.replayable for force, _ in forces))
    with one_thread():
        for step, settings in enumerate(progress_bar(to_tensor(schedule, z.device), label, show=progress)):
            acting[:] = [(force, column) for column, (force, _) in enumerate(forces, 1) if schedule[step, column]]
            replay(settings, key=tuple(force.prepare(z, step) for force, _ in acting))
    return z
