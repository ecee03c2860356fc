"""Data whose true geometry is known."""

from ._earth import earth
from ._surfaces import surface

__all__ = ["earth", "surface"]
