"""Read results from an AnnData."""

from ._decoded import changing_genes, decoded
from ._model import model

__all__ = ["changing_genes", "decoded", "model"]
