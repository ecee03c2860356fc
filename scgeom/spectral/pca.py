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
    """Exact principal component analysis of dense, sparse or on-disk data, on the CPU.

    Sparse data is centred without making the whole matrix dense.

    Parameters
    ----------
    n_components
        The number of components. None keeps all.
    device
        It has no effect, since PCA always runs on the CPU. An unknown or unavailable device is still an error.
    keops
        It has no effect, since PCA has no sums over pairs of cells. It must still be "auto", True or False.

    Attributes
    ----------
    embedding_
        The scores of the fitted cells, as a float32 array of cells by components.
    components_
        The principal axes, as components by features. Their signs follow scikit-learn's convention.
    mean_
        The mean of each feature.
    explained_variance_
        The variance along each axis.
    explained_variance_ratio_
        The share of the total variance along each axis.
    singular_values_
        The singular values of the centred data.
    n_samples_seen_
        The number of cells that were fitted.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> pca = scgeom.PCA(3).fit(x)
    >>> pca.transform(x[:10]).shape
    (10, 3)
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
        """Project the cells in `X` onto the principal axes, and return their scores."""
        check_is_fitted(self)
        return like(self._solution.project(self._validate(X, reset=False)), X)

    def inverse_transform(self, X: Matrix) -> Any:
        """Return the points in feature space that have the scores `X`."""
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
    """Principal component analysis that can be fitted batch by batch, with `partial_fit`.

    It keeps the covariance matrix of the features, so the result is exact however the cells are split into batches.

    Attributes
    ----------
    embedding_
        The scores of the cells given to `fit`. `partial_fit` does not set or update it.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> pca = scgeom.IncrementalPCA(3)
    >>> for batch in np.array_split(x, 4):
    ...     pca = pca.partial_fit(batch)
    >>> pca.transform(x).shape
    (100, 3)
    """

    def _fit(self, x: Matrix, device: torch.device, rng: np.random.Generator) -> np.ndarray:
        self._count(*x.shape)
        self._add(x, None)
        return self._solution.project(x)

    def partial_fit(self, X: Matrix, y: Any = None) -> Self:
        """Add the cells in `X` to those fitted so far, and return the estimator. `y` is ignored."""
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
