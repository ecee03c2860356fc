"""PCA of any affinity."""

from copy import copy
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ..affinity import Affinity, GaussianAffinity
from ..base.module import DRModule, like
from ..geometry.scaler import RobustScaler
from ..ops.arrays.eigen import leading_eigenpairs
from ..ops.arrays.graph import check_distinct
from ..ops.arrays.linalg import fix_signs
from ..ops.arrays.matrix import Matrix, to_numpy, to_tensor
from ..ops.runtime.device import DeviceLike, resolve_device
from ..ops.runtime.threads import all_threads
from ..ops.sums.keops import Keops
from ..ops.validation.checks import RandomState, check_count

KEPT_DENSE = 2**14  # up to this many cells the affinity matrix is stored, in at most 1 GB
NEGLIGIBLE_EIGENVALUE = 1e-6  # `transform` ignores components with at most this share of the largest eigenvalue


class KernelPCA(DRModule):
    """Kernel PCA: the leading eigenvectors of a centred affinity matrix, each times the root of its eigenvalue.

    For more than 16,384 cells (1 GB), the matrix is evaluated in blocks and never stored.

    Parameters
    ----------
    affinity
        The kernel. The default is a Gaussian whose σ is the mean squared distance, not counting outliers and wide gaps.
        If it is not symmetric, its symmetric part is used. `transform` needs one that is `pointwise`.

    Attributes
    ----------
    eigenvalues_
        The leading eigenvalues of the centred matrix, in descending order.
    eigenvectors_
        Their eigenvectors, as cells by components.
    affinity_
        The affinity that was used.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> x = sc.datasets.pbmc68k_reduced().obsm["X_pca"]
    >>> scgeom.KernelPCA().fit_transform(x).shape
    (700, 2)
    """

    def __init__(
        self,
        affinity: Affinity | None = None,
        n_components: int = 2,
        *,
        random_state: RandomState = 0,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
    ) -> None:
        self.affinity = affinity
        self.n_components = n_components
        self.random_state = random_state
        self.device = device
        self.keops = keops

    def _fit(self, x: Matrix, device: torch.device, rng: np.random.Generator) -> np.ndarray:
        n, cells = x.shape[0], to_tensor(x, device)
        check_count("n_components", self.n_components, 1, n)
        check_distinct(cells)
        chosen = self.affinity or GaussianAffinity(2 * x.shape[1] * RobustScaler.fit(cells, rng).scale ** 2)
        self.affinity_ = Affinity.checked(chosen, "affinity", self.keops)
        kernel = self.affinity_.lazy(cells)
        kept = kernel.dense() if n <= KEPT_DENSE and not kernel.keops else None

        def product(block: Tensor, dim: int = 1) -> Tensor:
            if kept is None:
                return kernel.times(block, dim)
            with all_threads():
                return kept @ block if dim else (block.T @ kept).T

        def times(block: Tensor) -> Tensor:
            block = block - block.mean(0)
            image = product(block) if self.affinity_.symmetric else (product(block) + product(block, 0)) / 2
            return image - image.mean(0)

        values, vectors = leading_eigenpairs(times, n, self.n_components, rng, device, "KernelPCA")
        self.eigenvalues_, self.eigenvectors_ = values.numpy().clip(0), fix_signs(vectors.numpy())
        self.cells_ = to_numpy(cells).copy() if self.affinity_.pointwise else None
        embedding = self.eigenvectors_ * np.sqrt(self.eigenvalues_)
        if self.cells_ is not None:
            self.shift_ = (to_numpy(product(to_tensor(self._weights(), device))).astype(np.float64) - embedding).mean(0)
        return embedding

    def _weights(self) -> np.ndarray:
        kept = self.eigenvalues_ > NEGLIGIBLE_EIGENVALUE * self.eigenvalues_[0]
        centred = self.eigenvectors_ - self.eigenvectors_.mean(0)
        return to_numpy(centred * kept / np.sqrt(np.where(kept, self.eigenvalues_, 1)))

    def transform(self, X: Matrix) -> Any:
        """Return the coordinates of new cells, from their affinities to the fitted cells."""
        check_is_fitted(self)
        # In double precision, or a cell's rounding would depend on its batch.
        cells, affinity = to_numpy(self._validate(X, reset=False), np.float64), copy(self.affinity_)
        affinity.device = resolve_device(self.device)
        kernel = affinity.lazy(cells, cells if self.cells_ is None else self.cells_.astype(np.float64))
        return like(to_numpy(to_numpy(kernel @ self._weights()) - self.shift_), X)
