"""Where work runs."""

import os
import warnings
from functools import cache

import torch

from .report import logger

DeviceLike = str | torch.device
CPU = torch.device("cpu")
REMEDY = "Check that the card is free and that this build of torch supports it"


def resolve_device(device: DeviceLike) -> torch.device:
    """The device to use: "auto" is CUDA if there is one that works, else the CPU.

    MPS must be asked for: our steps are many small kernels, which favours Apple's CPU cores.
    """
    if device == "auto":
        return _automatic(os.getpid()) if torch.cuda.is_available() else CPU
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(f'Unknown device {device!r}. Use "auto", "cpu", "cuda", "cuda:N" or "mps".') from None
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if (chosen.index or 0) >= present.get(chosen.type, 0):
        raise ValueError(f'device="{device}" is not available to torch on this machine. Use device="auto" or "cpu".')
    if chosen.type == "cuda" and (fault := _fault(chosen, os.getpid())):
        raise ValueError(f'torch cannot compute on device="{device}" ({fault}). {REMEDY}, or use device="cpu".')
    return chosen


@cache
def _automatic(process: int) -> torch.device:
    gpu = torch.device("cuda")
    if fault := _fault(gpu, process):
        logger.warning(f"Using the CPU, because torch cannot compute on this GPU ({fault}). {REMEDY}.")
        return CPU
    return gpu


@cache
def _fault(device: torch.device, process: int) -> str | None:
    """Why a small product fails on `device`, if it does. torch also lists cards that its build has no kernels for.

    The answer holds for one process, since a fork cannot use its parent's GPU.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ones = torch.ones(2, 2, dtype=torch.float32, device=device)
            (ones @ ones).sum().item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None
