"""Where work runs, and on how many threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

DeviceLike = str | torch.device
CPU = torch.device("cpu")


def resolve_device(device: DeviceLike) -> torch.device:
    """The device to use: "auto" is CUDA if there is one, else the CPU.

    MPS must be asked for: our steps are many small kernels, which favours Apple's CPU cores.
    """
    if device == "auto":
        return torch.device("cuda") if torch.cuda.is_available() else CPU
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(f'Unknown device {device!r}. Use "auto", "cpu", "cuda", "cuda:N" or "mps".') from None
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if (chosen.index or 0) >= present.get(chosen.type, 0):
        raise ValueError(f'device="{device}" is not available to torch on this machine. Use device="auto" or "cpu".')
    return chosen


@contextmanager
def one_thread() -> Iterator[None]:
    """Small operations gain nothing from threads, and stall when another process takes a core."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
