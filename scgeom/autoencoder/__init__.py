"""Autoencoders: one trainer, and a loss term for each idea."""

from .convolutional import convolutional_pair
from .estimator import GeometricAutoencoder
from .terms import Term, geometric_regularizer

__all__ = ["GeometricAutoencoder", "Term", "convolutional_pair", "geometric_regularizer"]
