"""Read results from an AnnData."""

from ._model import model

__all__ = ["model"]
