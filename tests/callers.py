"""The state of a caller's process."""

from contextlib import contextmanager

import sklearn
import torch


def settings():
    return (
        torch.is_autocast_enabled("cpu"),
        torch.get_float32_matmul_precision(),
        torch.get_default_dtype(),
        torch.are_deterministic_algorithms_enabled(),
        sklearn.get_config()["transform_output"],
    )


@contextmanager
def unusual_settings():
    """All settings that could change a result. They must be the same at the end."""
    torch.set_float32_matmul_precision("medium")
    torch.set_default_dtype(torch.float64)
    torch.set_deterministic_debug_mode("error")
    try:
        with torch.autocast("cpu"), sklearn.config_context(transform_output="pandas"):
            yield
            assert settings() == (True, "medium", torch.float64, True, "pandas")
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.set_default_dtype(torch.float32)
        torch.set_deterministic_debug_mode("default")
