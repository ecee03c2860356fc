"""Loops that numba compiles for the CPU. They release the GIL, so that several threads can run them at once."""

from collections.abc import Callable
from typing import Any

import numba
import torch
from torch import Tensor

DEVICES = ("cpu",)
# Sums may be reordered, which lets loops use vector instructions; NaN and infinity keep their meaning.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}
OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": FAST_MATH, "error_model": "numpy"}


def loop_suits(values: Tensor) -> bool:
    """Whether a compiled loop can take the place of torch's operations on `values`."""
    return type(values) is Tensor and values.device.type in DEVICES and values.dtype == torch.float32


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and keep the result on disk if there is a folder that can be written."""
    try:
        return numba.njit(cache=True, **OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that compiled loops call: it becomes a part of each.

    Otherwise a loop fresh from the compiler and one read from disk call different copies, which round differently.
    """
    options: dict[str, Any] = OPTIONS | {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(**options)(function)
