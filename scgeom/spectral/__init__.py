"""Methods that rest on an eigendecomposition or on diffusion."""

from .kernel_pca import KernelPCA
from .pca import PCA, IncrementalPCA
from .phate import PHATE

__all__ = ["PCA", "PHATE", "IncrementalPCA", "KernelPCA"]
