"""Tools: make maps, and measure them."""

from ._geom_ae import geom_ae

__all__ = ["geom_ae"]
