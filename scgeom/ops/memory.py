"""Whether data fits in memory, where it is kept, and making a large matrix."""

import os

import numpy as np
import torch
from torch import Tensor

from .device import CPU

ALTERNATIVE = "Use the lazy or the sparse form: `affinity.lazy(x)` or `affinity.sparse(x, k)`."


def total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 2**34


def check_fits(n: int, m: int, like: Tensor, alternative: str = ALTERNATIVE) -> None:
    size, memory = n * m * like.element_size(), total_memory(like.device)
    if size > memory / 2:
        raise ValueError(
            f"A dense {n:,} x {m:,} matrix takes {size / 1e9:,.1f} GB, over half of the {memory / 1e9:.0f} GB of "
            f"memory. {alternative}"
        )


def home_of(shape: tuple[int, int], device: torch.device) -> torch.device:
    """Where cells wait for their neighbour search: on the host, if they and their neighbours would crowd the device."""
    n, d = shape
    return device if 8 * n * (d + 400) < total_memory(device) / 2 else CPU


def new_matrix(n: int, m: int, like: Tensor) -> Tensor:
    """NumPy asks for huge pages, which are several times quicker to fill."""
    if like.device != CPU:
        return like.new_empty(n, m)
    return torch.from_numpy(np.empty((n, m), f"f{like.element_size()}"))
