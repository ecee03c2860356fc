"""Data whose true geometry is known."""

from ._earth import earth

__all__ = ["earth"]
