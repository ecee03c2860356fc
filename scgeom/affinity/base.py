"""What all affinities share: one formula, in dense, lazy and sparse form."""

from copy import copy
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.sparse import csr_matrix, diags
from sklearn.base import BaseEstimator
from torch import Tensor

from ..ops.arrays.matrix import Matrix, precision, to_numpy, without_labels
from ..ops.runtime.device import DeviceLike, resolve_device
from ..ops.runtime.docstrings import explained
from ..ops.runtime.entry import public_call
from ..ops.runtime.threads import one_thread
from ..ops.sums.edges import EdgeMatrix
from ..ops.sums.keops import Keops, use_keops
from ..ops.sums.lazy import LOG_ZERO, Dims, LazyMatrix
from ..ops.sums.pairs import Formula
from ..ops.validation.checks import check_choice, check_count, check_finite
from ..ops.validation.memory import check_fits
from .graphs import NeighborSearch, symmetric_graph
from .space import Space

DEFAULT_GRAPH_NEIGHBORS = 90  # as many as t-SNE takes at its default perplexity of 30


@explained()
class Affinity(BaseEstimator):
    """The base class of affinities, which say how alike each pair of points is.

    Call an affinity on (n, d) points for the dense (n, n) matrix. `sparse` restricts it to a graph of nearest
    neighbours, and `lazy` gives sums and products without storing the matrix. An array gives an array. A tensor
    gives a tensor on its device, with gradients. Double precision is kept.

    A subclass implements `of_cost`, or `formula` if an entry depends on more than its own pair.

    Parameters
    ----------
    metric
        The cost C of a pair of points: "sqeuclidean", "euclidean", "cosine", "correlation" or "manhattan".
    zero_diag
        Whether a point's affinity to itself is 0. The default is True for normalised affinities, and else False.
    device
        Where to compute: "cpu", "cuda", "cuda:N" or "mps". "auto" is the device of a given tensor, and for an array a
        CUDA GPU if one works, else the CPU. Within an estimator, the estimator's device is used instead.
    keops
        Whether KeOps computes the sums over all pairs of points. "auto" uses it for the `lazy` form on CUDA, if it can
        compile. True is an error where it cannot work. The `sparse` form has no such sums, and only checks the value.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> class Cauchy(scgeom.Affinity):
    ...     def of_cost(self, cost):
    ...         return 1 / (1 + cost)
    >>> Cauchy()(x).shape
    (100, 100)
    >>> Cauchy().lazy(x).sum(1).shape
    torch.Size([100])
    """

    in_logs: ClassVar[bool] = False
    normalised: ClassVar[bool] = False
    support: ClassVar[str] = "mirrored"
    """The sparse form's edges: to each point's neighbours ("directed"), also back from them ("mirrored"), or also
    those that a doubly stochastic matrix needs ("balanced")."""

    metric: str = "sqeuclidean"
    normalization_dim: Dims = None
    zero_diag: bool | None = None
    device: DeviceLike = "auto"
    keops: Keops = "auto"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        explained(*cls.__mro__[1:])(cls)

    def __init__(
        self,
        *,
        metric: str = "sqeuclidean",
        zero_diag: bool | None = None,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
    ) -> None:
        self.metric = metric
        self.zero_diag = zero_diag
        self.device = device
        self.keops = keops

    def of_cost(self, cost: Any) -> Any:
        """The affinity of pairs with these costs, which are a tensor or a KeOps LazyTensor."""
        raise NotImplementedError

    def formula(self, space: Space) -> Formula:
        """Find what the affinity needs, such as bandwidths, and return the formula of its entries."""
        return lambda pairs: self.of_cost(space.cost(pairs))

    @property
    def pointwise(self) -> bool:
        """Whether an entry depends on its own pair alone, so that new points can be compared with old ones."""
        return type(self).formula is Affinity.formula and self.normalization_dim is None and not self._has_zero_diag

    @property
    def symmetric(self) -> bool:
        """True if the matrix is known to be symmetric."""
        return self.pointwise

    @staticmethod
    def checked(affinity: Any, name: str, keops: Keops) -> "Affinity":
        """An estimator's copy of `affinity`. It runs on its input's device, and an explicit `keops` takes priority."""
        if not isinstance(affinity, Affinity):
            raise TypeError(f"{name} must be an affinity such as scgeom.GaussianAffinity(), not {affinity!r}.")
        own = copy(affinity)
        own.device, own.keops = "auto", affinity.keops if keops == "auto" else keops
        return own

    def __call__(self, X: Matrix) -> Any:
        """The dense (n, n) matrix of affinities between the rows of `X`."""
        return self._dense(X, raw=False)

    @public_call
    def lazy(self, X: Matrix, Y: Matrix | None = None, *, n_neighbors: int | None = None) -> LazyMatrix:
        """The affinity matrix as a formula, which is evaluated in blocks and never stored.

        Parameters
        ----------
        X
            The points, one in each row.
        Y
            Other points, for the columns. Only a `pointwise` affinity accepts them.
        n_neighbors
            Restrict the matrix to a graph of this many nearest neighbours.

        Returns
        -------
        An object with the methods `sum`, `logsumexp` and `dense`, and the operator `@`, which all return tensors.
        """
        if Y is not None and not self.pointwise:
            raise ValueError(f"{type(self).__name__} is normalised over its points, so it cannot take new ones.")
        x = self._points(X)
        if n_neighbors is not None:
            check_count("n_neighbors", n_neighbors, 1, len(x) - 1)
        return self._matrix(x, None if Y is None else self._points(Y), n_neighbors=n_neighbors).normalised(self._dims)

    @public_call
    def sparse(self, X: Matrix, n_neighbors: int) -> Any:
        """The affinity on a graph of nearest neighbours, normalised on that graph.

        Parameters
        ----------
        X
            The points, one in each row.
        n_neighbors
            The number of neighbours of each point, not counting itself.

        Returns
        -------
        A SciPy CSR matrix, or a sparse tensor if `X` is a tensor.
        """
        matrix = self.lazy(X, n_neighbors=check_count("n_neighbors", n_neighbors))
        assert isinstance(matrix, EdgeMatrix)
        return matrix.to_torch().to(X.device) if isinstance(X, Tensor) else matrix.to_scipy()

    def graph_params(self, n: int) -> tuple[int, dict[str, float]]:
        """The neighbours that an embedding of `n` cells should find, and this affinity's parameters for `n` cells.

        :meta private:
        """
        return min(DEFAULT_GRAPH_NEIGHBORS, n - 1), {}

    def neighbor_graph(self, x: Tensor, search: NeighborSearch, params: dict[str, float]) -> csr_matrix:
        """The symmetric graph that a neighbour embedding lays out. `params` come from `graph_params`.

        :meta private:
        """
        matrix = self.lazy(x, n_neighbors=min(search.n_neighbors, len(x) - 1))
        assert isinstance(matrix, EdgeMatrix)
        graph = matrix.to_scipy()
        return symmetric_graph(2 * (graph - diags(graph.diagonal())), len(x))

    @property
    def needs_robust_scale(self) -> bool:
        """Whether a neighbour embedding must move outliers closer before it calls `neighbor_graph`.

        :meta private:
        """
        return False

    @property
    def _has_zero_diag(self) -> bool:
        return self.normalised if self.zero_diag is None else self.zero_diag

    @property
    def _dims(self) -> Dims:
        dims = self.normalization_dim
        dims = tuple(sorted(dims)) if isinstance(dims, tuple | list) else dims
        check_choice("normalization_dim", dims, [0, 1, (0, 1), None])
        return dims

    @public_call
    def _dense(self, X: Matrix, *, raw: bool) -> Any:
        x = self._points(X)
        check_fits(len(x), len(x), x)
        with one_thread():
            kernel = self._matrix(x, dense=True)
            matrix = kernel.normalised(self._dims).dense(raw=True) if raw else kernel.dense_normalised(self._dims)
        if raw and self._has_zero_diag:
            matrix = matrix.masked_fill_(matrix <= LOG_ZERO, -torch.inf)
        return matrix.to(X.device) if isinstance(X, Tensor) else matrix.cpu().numpy()

    def _matrix(self, x: Tensor, y: Tensor | None = None, **form: Any) -> LazyMatrix:
        keops = use_keops(self.keops, x.device, useful=not form.get("dense") and form.get("n_neighbors") is None)
        with one_thread(), torch.set_grad_enabled(torch.is_grad_enabled() and x.requires_grad):
            space = Space(x, y, self.metric, keops=keops, zero_diag=self._has_zero_diag, support=self.support, **form)
            return space.matrix(self.formula(space), log=self.in_logs)

    def _points(self, X: Matrix) -> Tensor:
        X = without_labels(X)
        if not hasattr(X, "dtype"):  # nested lists hold Python's floats, which are doubles
            X = to_numpy(X, np.float64)
        tensor = isinstance(X, Tensor)
        device = X.device if tensor and self.device == "auto" else resolve_device(self.device)
        double = precision(X) == np.float64 and device.type != "mps"
        if not tensor:
            X = torch.from_numpy(np.require(to_numpy(X, np.float64 if double else np.float32), requirements="W"))
        if X.ndim != 2 or X.shape[0] < 2 - self.pointwise or X.shape[1] < 1:
            raise ValueError(f"Expected a matrix of at least 2 points by 1 feature, not shape {tuple(X.shape)}.")
        check_finite(X)
        return X.to(device, torch.float64 if double else torch.float32)


class LogAffinity(Affinity):
    """The base class of affinities whose `of_cost` or `formula` gives logarithms, so that small entries stay precise.

    Examples
    --------
    >>> import numpy as np
    >>> import scgeom
    >>> x = np.random.default_rng(0).normal(size=(100, 5))
    >>> class Laplace(scgeom.LogAffinity):
    ...     def of_cost(self, cost):
    ...         return -cost
    >>> Laplace(metric="euclidean").log(x).shape
    (100, 100)
    """

    in_logs = True

    def log(self, X: Matrix) -> Any:
        """The dense (n, n) matrix of the logarithms of the affinities between the rows of `X`."""
        return self._dense(X, raw=True)
