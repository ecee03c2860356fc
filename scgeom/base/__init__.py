"""What all methods share: the estimator base class and the one trainer."""

from .module import DRModule

__all__ = ["DRModule"]
