"""The training loop of autoencoders and decoders."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from ..ops.runtime.replay import Replay
from ..ops.runtime.report import progress_bar
from ..ops.runtime.threads import one_thread
from .optimizers import Adam

Losses = dict[str, Tensor]
CHECK_EVERY = 200  # steps between checks for divergence, each of which waits for the device
WARM_UP_STEPS = 30  # over which the learning rate rises to its full value


def shuffled_batches(n: int, size: int, rng: np.random.Generator, device: torch.device) -> Iterator[Tensor]:
    """Row numbers, epoch after epoch. Batches are always full: a last batch of one cell has no variance."""
    while True:
        yield from torch.from_numpy(rng.permutation(n)[: n // size * size]).to(device).view(-1, size)


def warm_then_decay(rate: float, steps: int, hold: float = 0.0) -> np.ndarray:
    """A short ramp up, a plateau for the share `hold` of the steps, then a ramp down to zero."""
    step = np.arange(steps)
    return rate * np.minimum((step + 1) / WARM_UP_STEPS, (1 - step / steps) / (1 - hold)).clip(max=1)


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Flush denormal numbers to 0. Weight decay produces them, and a CPU is many times slower on them."""
    already = not torch.tensor(1e-30, dtype=torch.float32, device="cpu") * 1e-10
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(already)


def train(
    losses: Callable[..., Losses],
    batches: Iterator[Sequence[Tensor]],
    optimizer: Adam,
    rates: np.ndarray,
    *,
    label: str,
    progress: bool,
    replayable: bool = True,
) -> dict[str, np.ndarray]:
    """Take one step for each rate on `losses(*batch)["total"]`. Returns every loss at every step."""
    # One table for all steps: a small tensor kept from each would pin the large freed blocks around it in memory.
    history = optimizer.flat.new_empty(0)
    names: list[str] = []

    def learn(*batch: Tensor) -> Tensor:
        values = losses(*batch)
        optimizer.step(torch.autograd.grad(values["total"], optimizer.parameters, materialize_grads=True))
        names[:] = values
        return torch.stack(list(values.values())).detach()

    replay = Replay(learn, optimizer.flat.device, possible=replayable)
    with one_thread(), _without_denormals(), torch.enable_grad():
        for step, rate in enumerate(progress_bar(rates.tolist(), label, show=progress), start=1):
            optimizer.prepare(step, rate)
            values = replay(*next(batches))
            history.resize_(len(rates), len(values))[step - 1] = values
            if (step % CHECK_EVERY == 0 or step == len(rates)) and not optimizer.flat.isfinite().all():
                raise ValueError(f"{label} diverged by step {step}. Lower `learning_rate`, or use the defaults.")
    return dict(zip(names, history.T.contiguous().cpu().numpy()))
