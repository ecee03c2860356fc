"""What all methods share: the estimator base class and the training loop."""

from .module import DRModule

__all__ = ["DRModule"]
