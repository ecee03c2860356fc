"""Affinities: how alike each pair of points is."""

from .base import Affinity, LogAffinity
from .entropic import EntropicAffinity, SymmetricEntropicAffinity
from .kernels import (
    GaussianAffinity,
    NormalizedGaussianAffinity,
    NormalizedStudentAffinity,
    ScalarProductAffinity,
    StudentAffinity,
    UMAPAffinityOut,
)
from .local import MAGICAffinity, SelfTuningAffinity, UMAPAffinityIn
from .stochastic import DoublyStochasticQuadraticAffinity, SinkhornAffinity

__all__ = [
    "Affinity",
    "DoublyStochasticQuadraticAffinity",
    "EntropicAffinity",
    "GaussianAffinity",
    "LogAffinity",
    "MAGICAffinity",
    "NormalizedGaussianAffinity",
    "NormalizedStudentAffinity",
    "ScalarProductAffinity",
    "SelfTuningAffinity",
    "SinkhornAffinity",
    "StudentAffinity",
    "SymmetricEntropicAffinity",
    "UMAPAffinityIn",
    "UMAPAffinityOut",
]
