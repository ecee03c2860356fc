"""The geometry of a decoder: its Jacobian, the pullback metric, and what is read off the metric."""

from .decoder import Decoder
from .indicatrix import indicatrices
from .metric import anisotropy, jacobian, logdet, pullback_metric

__all__ = ["Decoder", "anisotropy", "indicatrices", "jacobian", "logdet", "pullback_metric"]
