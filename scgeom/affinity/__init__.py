"""Affinities: how alike each pair of points is."""

from .base import Affinity, LogAffinity
from .entropic import EntropicAffinity
from .kernels import (
    GaussianAffinity,
    NormalizedGaussianAffinity,
    NormalizedStudentAffinity,
    ScalarProductAffinity,
    StudentAffinity,
)
from .local import MAGICAffinity, SelfTuningAffinity
from .stochastic import DoublyStochasticQuadraticAffinity, SinkhornAffinity
from .symmetric_entropic import SymmetricEntropicAffinity
from .umap import UMAPAffinityIn, UMAPAffinityOut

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
