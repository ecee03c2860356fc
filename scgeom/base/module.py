"""The base class that gives every method scikit-learn's interface."""

from inspect import isfunction
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data
from torch import Tensor

from ..ops.arrays.matrix import Matrix, by_rows
from ..ops.runtime.device import DeviceLike, resolve_device
from ..ops.runtime.docstrings import explained
from ..ops.runtime.entry import public_call
from ..ops.runtime.threads import one_thread
from ..ops.sums.keops import Keops, check_keops
from ..ops.validation.checks import RandomState, check_finite, check_size, make_rng


def like(result: np.ndarray, template: Any) -> Any:
    """`result` as a tensor on the template's device if that is a tensor."""
    return torch.from_numpy(result).to(template.device) if isinstance(template, Tensor) else result


class DRModule(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The base class of all estimators, with scikit-learn's interface.

    An array gives an array, and a tensor gives a tensor on its device. A subclass has the attributes `random_state`,
    `device` and `keops`, whose values `fit` checks. It implements `_fit(x, device, rng)`, which returns the map as
    an array.

    Attributes
    ----------
    embedding_
        The map, as a float32 array of cells by `n_components`.
    n_features_in_
        The number of features that `fit` was given.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> class RandomProjection(scgeom.DRModule):
    ...     def __init__(self, random_state=0, device="auto"):
    ...         self.random_state, self.device = random_state, device
    ...     def _fit(self, x, device, rng):
    ...         return x @ rng.normal(size=(x.shape[1], 2))
    >>> RandomProjection().fit_transform(x).shape
    (100, 2)
    """

    random_state: RandomState
    device: DeviceLike
    keops: Keops = "auto"
    embedding_: np.ndarray
    n_features_in_: int

    def __init_subclass__(cls, **options: Any) -> None:
        # This comes first, so that scikit-learn's own wrapper still sees which output the caller has asked for.
        for name in {"fit", "partial_fit", "transform", "inverse_transform"} & set(vars(cls)):
            if isfunction(method := vars(cls)[name]):
                setattr(cls, name, public_call(method))
        super().__init_subclass__(**options)
        explained(*cls.__mro__[1:])(cls)

    def _fit(self, x: Matrix, device: torch.device, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    @public_call
    def fit(self, X: Matrix, y: Any = None, **given: Any) -> Self:
        """Fit to the cells in `X`, keep their map in `embedding_`, and return the estimator.

        `X` is cells by features: an array, a tensor, a DataFrame, a sparse matrix or a matrix on disk. `y` is ignored.
        Neighbour embeddings also accept `graph=`, a matrix of edge weights to lay out in place of their own graph.
        """
        device = resolve_device(self.device)
        check_keops(self.keops)
        x = self._validate(X, reset=True)
        check_size(x.shape)
        with torch.inference_mode(False), one_thread():
            embedding = self._fit(x, device, make_rng(self.random_state), **given)
        if not np.isfinite(embedding).all():
            raise ValueError(f"{type(self).__name__} diverged. Lower the learning rate, or use the defaults.")
        self.embedding_ = np.ascontiguousarray(embedding, dtype=np.float32)
        return self

    def fit_transform(self, X: Matrix, y: Any = None, **given: Any) -> Any:
        """Call `fit`, and return the map: a tensor if `X` is a tensor, and else an array."""
        return like(self.fit(X, **given).embedding_.copy(), X)

    def _validate(self, X: Matrix, *, reset: bool) -> Matrix:
        # Tensors stay on their device, and data on disk stays there.
        streamed = isinstance(X, Tensor) or type(X).__module__.startswith(("anndata", "dask", "h5py", "scgeom", "zarr"))
        if streamed and len(X.shape) != 2:
            raise ValueError(f"Expected a 2-D matrix of cells by features, not shape {tuple(X.shape)}.")
        if sparse.issparse(X):
            X = X.tocsr()
        options = {"skip_check_array": True} if streamed else {"accept_sparse": True, "ensure_all_finite": False}
        x = by_rows(validate_data(self, X, reset=reset, **options))
        if x.shape[0]:
            check_finite(x)
        return x

    @property
    def _n_features_out(self) -> int:
        return self.embedding_.shape[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
