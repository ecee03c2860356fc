"""PCA, at once or batch by batch. It runs on the CPU: one pass over the data is too short to be worth moving it."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from ..base.module import DRModule, like
from ..ops.arrays.matrix import Matrix, to_numpy
from ..ops.runtime.device import DeviceLike, resolve_device
from ..ops.sums.keops import Keops, check_keops
from ..ops.validation.checks import check_count
from .components import Components, Moments


class PCA(DRModule):
    """Exact principal components of dense, sparse or on-disk data. Sparse data is centred without being densified.

    It runs on the CPU, so `device` and `keops` are only checked.

    Attributes
    ----------
    components_, mean_, explained_variance_, explained_variance_ratio_, singular_values_
        As in scikit-learn, signs included.
    """

    random_state = 0

    def __init__(self, n_components: int | None = 2, *, device: DeviceLike = "auto", keops: Keops = "auto") -> None:
        self.n_components = n_components
        self.device = device
        self.keops = keops

    def _count(self, n: int, d: int) -> int:
        return min(n, d) if self.n_components is None else check_count("n_components", self.n_components, 1, min(n, d))

    def _fit(self, x: Matrix, device: torch.device, rng: np.random.Generator) -> np.ndarray:
        self.n_samples_seen_ = x.shape[0]
        self.fitted_ = Components.fit(x, self._count(*x.shape))
        return self.fitted_.project(x)

    @property
    def _solution(self) -> Components:
        return self.fitted_

    def transform(self, X: Matrix) -> Any:
        check_is_fitted(self)
        return like(self._solution.project(self._validate(X, reset=False)), X)

    def inverse_transform(self, X: Matrix) -> Any:
        check_is_fitted(self)
        return like(to_numpy(to_numpy(X) @ self.components_ + self.mean_), X)

    @property
    def components_(self) -> np.ndarray:
        return self._solution.axes.T

    @property
    def mean_(self) -> np.ndarray:
        return self._solution.mean

    @property
    def explained_variance_(self) -> np.ndarray:
        return self._solution.variance

    @property
    def explained_variance_ratio_(self) -> np.ndarray:
        return self._solution.variance / (self._solution.total_variance or 1)

    @property
    def singular_values_(self) -> np.ndarray:
        return np.sqrt(self._solution.variance * (self.n_samples_seen_ - 1))

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)


class _Running:
    """Moments, decomposed only when the components are asked for."""

    def __init__(self, moments: Moments, count: int) -> None:
        self.moments, self.count = moments, count

    @cached_property
    def components(self) -> Components:
        return self.moments.components(self.count)


class IncrementalPCA(PCA):
    """:class:`PCA` with `partial_fit`. It keeps the features' covariance, so the result is exact for any batches."""

    def _fit(self, x: Matrix, device: torch.device, rng: np.random.Generator) -> np.ndarray:
        self._count(*x.shape)
        self._add(x, None)
        return self._solution.project(x)

    def partial_fit(self, X: Matrix, y: Any = None) -> Self:
        """Add the rows of `X`."""
        resolve_device(self.device)
        check_keops(self.keops)
        earlier = getattr(self, "running_", None)
        self._add(self._validate(X, reset=earlier is None), earlier)
        return self

    def _add(self, x: Matrix, earlier: _Running | None) -> None:
        d = x.shape[1]
        count = self._count(d, d)
        self.running_ = _Running(Moments.of(x) if earlier is None else earlier.moments + Moments.of(x), count)
        self.n_samples_seen_ = self.running_.moments.n

    @property
    def _solution(self) -> Components:
        return self.running_.components
