"""The geometry of a decoder: its Jacobian, the pullback metric, and what is read off the metric."""

from .decoder import Decoder
from .geodesics import arc_lengths, geodesic
from .indicatrix import indicatrices
from .metric import anisotropy, jacobian, logdet, pullback_metric
from .surface import gaussian_curvature, parallel_transport

__all__ = [
    "Decoder",
    "anisotropy",
    "arc_lengths",
    "gaussian_curvature",
    "geodesic",
    "indicatrices",
    "jacobian",
    "logdet",
    "parallel_transport",
    "pullback_metric",
]
