"""The settings of torch and scikit-learn that results depend on. The caller's own are put back afterwards."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import sklearn
import torch
from torch import Tensor

DEVICE_TYPES = ("cpu", "cuda", "mps")
FULL_PRECISION = ("none", "ieee")


@contextmanager
def standard_settings() -> Iterator[None]:
    """Full single precision, and NumPy arrays from scikit-learn's transformers."""
    with ExitStack() as stack:
        stack.enter_context(_process_settings.held())
        # These two belong to the calling thread.
        stack.enter_context(sklearn.config_context(transform_output="default"))
        for device_type in filter(torch.is_autocast_enabled, DEVICE_TYPES):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


def undo_autocast(value: Any) -> Any:
    """A tensor that the caller's autocast made has half precision, which their own network takes only under it."""
    halved = isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if halved and any(map(torch.is_autocast_enabled, DEVICE_TYPES)) else value


class _ProcessSettings:
    """Settings that all threads share. The first call to begin sets them, and the last to end restores them."""

    def __init__(self) -> None:
        self.calls, self.undo = 0, ExitStack()
        self.renew_lock()

    def renew_lock(self) -> None:
        self.lock = threading.Lock()

    @contextmanager
    def held(self) -> Iterator[None]:
        try:
            with self.lock:
                self.calls += 1
                if self.calls == 1:
                    self._apply()
            yield
        finally:
            with self.lock:
                self.calls -= 1
                if not self.calls:
                    self.undo.close()

    def _apply(self) -> None:
        self._change(torch.set_default_dtype, torch.get_default_dtype(), torch.float32)
        # scgeom is deterministic without this mode, in which CUDA refuses medians and cumulative sums.
        self._change(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode(), 0)
        backends: Any = torch.backends
        if hasattr(backends, "fp32_precision"):
            # From torch 2.9 each operation has a setting. While one is reduced, reading the older setting can raise.
            operations = [backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv]
            for operation in operations + [backends.cudnn.conv] * backends.cudnn.is_available():
                self.undo.callback(_restore_precision, operation, operation.fp32_precision)
                if operation.fp32_precision not in FULL_PRECISION:
                    operation.fp32_precision = "ieee"
        else:
            self._change(partial(setattr, backends.cudnn, "allow_tf32"), backends.cudnn.allow_tf32, False)
        self._change(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision(), "highest")

    def _change(self, setter: Callable[[Any], None], found: Any, wanted: Any) -> None:
        if found != wanted:
            self.undo.callback(setter, found)
            setter(wanted)


def _restore_precision(operation: Any, found: str) -> None:
    """Try "none" first, so that an operation that inherited its backend's setting inherits it again."""
    for value in ("none", found):
        if operation.fp32_precision != found:
            operation.fp32_precision = value


_process_settings = _ProcessSettings()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process_settings.renew_lock)  # another thread may have held it
