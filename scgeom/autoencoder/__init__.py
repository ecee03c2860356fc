"""Autoencoders: one trainer, and a loss term for each idea."""

from .estimator import GeometricAutoencoder

__all__ = ["GeometricAutoencoder"]
