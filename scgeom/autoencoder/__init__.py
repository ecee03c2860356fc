"""Autoencoders: one trainer, and a loss term for each idea."""

from .convolutional import convolutional_pair
from .estimator import GeometricAutoencoder
from .terms import geometric_regularizer

__all__ = ["GeometricAutoencoder", "convolutional_pair", "geometric_regularizer"]
