"""The scikit-learn face of every method."""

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
    """Base of all estimators: NumPy in gives NumPy out, a tensor gives a tensor on its device.

    A subclass takes `random_state`, `device` and `keops`, and implements `_fit`, which returns the map.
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
        """Fit to the rows of `X`, and keep their map in `embedding_`."""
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
        """Fit, and return the map of `X`."""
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
