"""What every public function and method does before and after its own work."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from ..validation.memory import explain_failed_allocation
from .settings import standard_settings, undo_autocast
from .threads import safe_after_fork

P = ParamSpec("P")
R = TypeVar("R")

_local = threading.local()


def public_call(function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` independent of the caller's settings, and safe in a forked worker. Nested calls skip this."""

    @wraps(function)
    def entered(*args: Any, **keywords: Any) -> R:
        if getattr(_local, "inside", False):
            return function(*args, **keywords)
        _local.inside = True
        try:
            with explain_failed_allocation(), safe_after_fork():
                args, keywords = tuple(map(undo_autocast, args)), {k: undo_autocast(v) for k, v in keywords.items()}
                with standard_settings():
                    return function(*args, **keywords)
        finally:
            _local.inside = False

    return entered
