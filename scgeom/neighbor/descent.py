"""Gradient descent on the cells' coordinates, for all neighbour embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..ops.arrays.matrix import to_tensor
from ..ops.runtime.compiled import compiled, inlined, loop_suits
from ..ops.runtime.ranks import n_ranks
from ..ops.runtime.replay import Replay
from ..ops.runtime.report import progress_bar
from ..ops.runtime.threads import RepeatedJobs, block_values, in_parallel, one_thread, spans
from .forces import Force

WeightedForces = Sequence[tuple[Force, float | np.ndarray]]


@dataclass(frozen=True)
class Momentum:
    """Gradient descent with momentum. Steps are capped at `longest`, since a dense start has very large forces.

    With `gains`, a coordinate speeds up while its force keeps its direction, as in t-SNE (Jacobs 1988).
    """

    momentum: float
    longest: float
    gains: bool = False


def _gain(gain: Any, velocity: Any, force: Any) -> Any:
    """The gain grows by 0.2 while force and velocity agree in sign, and else shrinks by a factor of about 0.8."""
    agrees = ((velocity > 0) & (force > 0)) | ((velocity < 0) & (force < 0))
    return gain * 0.8 + 0.01 + agrees * (gain * 0.2 + 0.19)


def _velocity(velocity: Any, force: Any, gain: Any, rate: Any, momentum: Any) -> Any:
    return velocity * momentum + gain * force * rate


def _cap(speed: Any, longest: Any) -> Any:
    return longest / (longest + (speed > longest) * (speed - longest))


_gain_of_one, _velocity_of_one, _cap_of_one = inlined(_gain), inlined(_velocity), inlined(_cap)


@compiled
def _move_loop(
    z: ndarray,
    velocity: ndarray,
    gain: ndarray,
    forces: tuple[ndarray, ...],
    settings: ndarray,
    rule: tuple[float, float, bool],
    start: int,
    stop: int,
) -> None:
    (momentum, longest, gains), first, size = rule, np.uint64(start), np.uint64(stop - start)
    total, speed, rate = np.empty(size, np.float32), np.zeros(size, np.float32), settings[0]
    for axis in range(len(z)):
        for i in range(size):
            total[i] = 0
        for column in range(len(forces)):
            force, weight = forces[column], settings[column + 1]
            for i in range(size):
                total[i] += weight * force[axis, first + i]
        if gains:
            for i in range(size):
                gain[axis, first + i] = _gain_of_one(gain[axis, first + i], velocity[axis, first + i], total[i])
        for i in range(size):
            new = _velocity_of_one(velocity[axis, first + i], total[i], gain[axis, first + i], rate, momentum)
            velocity[axis, first + i] = new
            speed[i] += new * new
    for i in range(size):
        speed[i] = _cap_of_one(np.sqrt(speed[i]), longest)
    for axis in range(len(z)):
        for i in range(size):
            velocity[axis, first + i] *= speed[i]
            z[axis, first + i] += velocity[axis, first + i]


class Motion:
    """The optimiser's state. A compiled loop moves the cells on the CPU, and torch's operations elsewhere."""

    def __init__(self, z: Tensor, rule: Momentum) -> None:
        self.z, self.rule, self.velocity = z, rule, torch.zeros_like(z)
        self.gain = torch.full_like(z, 1 if rule.gains else 1 - rule.momentum)
        self.blocks = spans(z.shape[1], block_values(z.device) // 8)
        self.arrays = tuple(state.numpy() for state in (z, self.velocity, self.gain)) if loop_suits(z) else ()

    def move(self, forces: list[Tensor], settings: Tensor) -> None:
        """`settings` holds the rate, and then each force's weight."""
        rule = self.rule
        if self.arrays:
            state = *self.arrays, tuple(force.numpy() for force in forces)
            numbers = settings.numpy(), (np.float32(rule.momentum), np.float32(rule.longest), rule.gains)
            in_parallel(lambda rows: _move_loop(*state, *numbers, rows.start, rows.stop), self.blocks)
            return
        total = (torch.stack(forces) * settings[1:, None, None]).sum(0)
        if rule.gains:
            self.gain.copy_(_gain(self.gain, self.velocity, total))
        velocity = _velocity(self.velocity, total, self.gain, settings[0], rule.momentum)
        self.z.add_(self.velocity.copy_(velocity * _cap(velocity.square().sum(0).sqrt(), rule.longest)))


@torch.no_grad()
def descend(
    z: Tensor, forces: WeightedForces, rule: Momentum, rates: np.ndarray, *, label: str, progress: bool
) -> Tensor:
    """Move `z` (dimensions, cells) in place, one step for each rate. A force's weight may change at each step."""
    schedule = np.stack([rates, *(np.broadcast_to(weight, rates.shape) for _, weight in forces)], axis=1)
    motion, none, run = Motion(z, rule), torch.zeros_like(z), RepeatedJobs(z.device)
    acting: list[Force] = []

    def move(settings: Tensor) -> Tensor:
        run([job for force in acting for job in force.jobs()])
        motion.move([force.result() if force in acting else none for force, _ in forces], settings)
        return settings

    replay = Replay(move, z.device, possible=n_ranks() == 1 and all(force.replayable for force, _ in forces))
    with one_thread():
        for step, settings in enumerate(progress_bar(to_tensor(schedule, z.device), label, show=progress)):
            acting[:] = [force for (force, _), weight in zip(forces, schedule[step, 1:]) if weight]
            replay(settings, key=tuple(force.prepare(step) for force in acting))
    return z
