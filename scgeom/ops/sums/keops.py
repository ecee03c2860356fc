"""The only importer of pykeops, which compiles at run time and so may be installed but unusable."""

import io
import os
import warnings
from contextlib import redirect_stdout
from functools import cache
from typing import Any, Literal

import torch

from ..validation.checks import check_choice

Keops = bool | Literal["auto"]


@cache
def _load(device: str) -> Any:
    """`LazyTensor` if a real reduction works on `device`, else what went wrong."""
    unset = [name for name in ("KEOPS_VERBOSE", "PYKEOPS_VERBOSE") if name not in os.environ]
    os.environ.update(dict.fromkeys(unset, "0"))
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            from pykeops import config
            from pykeops.torch import LazyTensor

            # Without a toolkit KeOps would run its CPU kernel on the GPU's pointers, which ends the process.
            if torch.device(device).type == "cuda" and not config.gpu_available:
                return RuntimeError("it found no CUDA toolkit")
            ones = torch.ones(3, 1, dtype=torch.float32, device=device)
            if (LazyTensor(ones[:, None]) * LazyTensor(ones[None])).sum(1).sum() != 9:
                return RuntimeError("a test reduction gave a wrong result")
        return LazyTensor
    except (Exception, SystemExit) as error:
        return error
    finally:
        for name in unset:
            del os.environ[name]


def lazy_tensor(device: torch.device) -> Any:
    return _load(str(device))


def check_keops(keops: Keops) -> None:
    check_choice("keops", keops, ["auto", True, False])


def use_keops(keops: Keops, device: torch.device, *, useful: bool = True) -> bool:
    """Whether to use KeOps. Finding out compiles for seconds, so "auto" tries it only on CUDA and where `useful`.

    On a CPU, tiles are quicker and need no compiler.
    """
    check_keops(keops)
    if not keops or (keops == "auto" and not (useful and device.type == "cuda")):
        return False
    loaded = RuntimeError("it has no MPS build") if device.type == "mps" else lazy_tensor(device)
    if isinstance(loaded, BaseException) and keops != "auto":
        raise ValueError(
            f"keops=True cannot work here ({type(loaded).__name__}: {loaded}). KeOps needs pykeops and g++, and for "
            'a GPU the CUDA toolkit. Use keops="auto", which computes the same on torch tiles.'
        )
    return not isinstance(loaded, BaseException)
