"""Any 2-D map with its populations at their true sizes: a cartogram that keeps neighbours and shapes."""

from .cartogram import resize_map

__all__ = ["resize_map"]
