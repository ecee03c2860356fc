"""Loops that numba compiles for the CPU. They release Python's lock, so our own threads can share them out."""

from collections.abc import Callable
from typing import Any

import numba
import torch
from torch import Tensor

DEVICES = ("cpu",)
# Sums may be reordered, which lets loops use vector instructions; NaN and infinity keep their meaning.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def loop_suits(values: Tensor) -> bool:
    """Whether a compiled loop can take the place of torch's operations on `values`."""
    return type(values) is Tensor and values.device.type in DEVICES and values.dtype == torch.float32


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and keep the result on disk if there is a folder that can be written."""
    options: dict[str, Any] = {"nogil": True, "fastmath": FAST_MATH, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)
