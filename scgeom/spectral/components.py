"""Principal components of any matrix, from passes over blocks of its rows."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse
from scipy.linalg import eigh, get_blas_funcs
from scipy.sparse.linalg import LinearOperator, eigsh

from ..ops.arrays.linalg import fix_signs
from ..ops.arrays.matrix import Matrix, in_memory, map_blocks, precision, to_numpy
from ..ops.validation.memory import check_dense

FEW_FEATURES = 200  # up to this many, the covariance matrix may be summed in double precision
REFINEMENTS = 2  # only directions of nearly equal variance are still mixed after these
WIDEST_COVARIANCE = 3000  # beyond this, iterating beats decomposing the covariance matrix
SINGLE_PRECISION_RATIO = 1e-3  # if the last variance is a smaller share of the first, single precision is too coarse
LANCZOS_TOLERANCE = 1e-6  # the relative accuracy of the variances of wide data


@dataclass(frozen=True)
class Moments:
    """Count, mean and scatter matrix of some rows. Adding two is exact, whatever their offsets (Chan et al. 1979)."""

    n: int
    mean: np.ndarray
    scatter: np.ndarray
    """Only its upper triangle is valid."""

    @classmethod
    def of(cls, x: Matrix, *, quick: bool = False) -> "Moments":
        # Single precision halves the time. With few features double is cheap, and needed if one direction dominates.
        few = x.shape[1] <= FEW_FEATURES
        dtype = np.float64 if few and not quick else np.float32
        # Three scatter matrices must fit: the running one, a block's, and their sum.
        check_dense((x.shape[1],) * 2, 4, "Select genes first, or use PCA with fewer components.", copies=3)

        def of_block(block: Matrix, _: slice) -> Moments:
            rows = to_numpy(block, dtype)
            if sparse.issparse(block):
                mean = np.asarray(block.mean(0), dtype=np.float64).ravel()
                rows -= mean.astype(dtype)
            else:
                rows, mean = _centred(rows)
            scatter = (rows.T @ rows).astype(np.float64) if few else get_blas_funcs("syrk", dtype=dtype)(1, rows.T)
            return cls(len(rows), mean, scatter)

        return reduce(Moments.__add__, map_blocks(of_block, x))

    def __add__(self, other: "Moments") -> "Moments":
        n, shift = self.n + other.n, other.mean - self.mean
        add_outer = get_blas_funcs("syr", dtype=self.scatter.dtype)
        scatter = add_outer(self.n * other.n / n, shift, a=self.scatter + other.scatter, overwrite_a=True)
        return Moments(n, self.mean + shift * (other.n / n), scatter)

    def components(self, k: int) -> "Components":
        d, degrees = len(self.mean), max(self.n - 1, 1)
        scatters, axes = eigh(self.scatter, lower=False, subset_by_index=[d - k, d - 1])
        return Components.descending(self.mean, axes, scatters / degrees, np.trace(self.scatter) / degrees)


@dataclass(frozen=True)
class Components:
    """A fitted PCA. `axes` is (features, components)."""

    mean: np.ndarray
    axes: np.ndarray
    variance: np.ndarray
    total_variance: float

    @classmethod
    def descending(cls, mean: np.ndarray, axes: np.ndarray, variance: np.ndarray, total: float) -> "Components":
        order = np.argsort(-variance, kind="stable")
        return cls(mean, to_numpy(fix_signs(axes[:, order])), variance[order].clip(0), float(total))

    @classmethod
    def fit(cls, x: Matrix, k: int) -> "Components":
        if x.shape[1] > WIDEST_COVARIANCE and k < x.shape[1] // 2:
            return _iterate(x, k)
        found = Moments.of(x, quick=precision(x) == np.float32).components(k)
        ill_conditioned = found.variance[-1] < SINGLE_PRECISION_RATIO * found.variance[0]
        return Moments.of(x).components(k) if ill_conditioned and x.shape[1] <= FEW_FEATURES else found

    @classmethod
    def near(cls, axes: np.ndarray, x: np.ndarray) -> "Components":
        """The PCA of `x` by subspace iteration from `axes`, which were fitted to similar data."""
        centred, mean = _centred(x)
        for _ in range(REFINEMENTS):
            axes = np.linalg.qr(centred.T @ (centred @ axes))[0]
        rotation = cls.fit(centred @ axes, axes.shape[1])
        return cls.descending(
            mean, axes @ rotation.axes, rotation.variance, np.vdot(centred, centred) / max(len(x) - 1, 1)
        )

    def project(self, x: Matrix) -> np.ndarray:
        offset = np.square(self.mean).sum() > self.total_variance  # a large mean is subtracted first, for precision

        def project_block(block: Matrix, _: slice) -> np.ndarray:
            if sparse.issparse(block):
                return to_numpy(
                    block.astype(np.float32, copy=False) @ self.axes - np.einsum("d,dk", self.mean, self.axes)
                )
            if offset:
                return (to_numpy(block) - to_numpy(self.mean)) @ self.axes
            return to_numpy(block) @ self.axes - to_numpy(self.mean @ self.axes)

        return np.concatenate(list(map_blocks(project_block, x, densifies=False)))


def _centred(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A centred copy, and the mean. Summing about a typical row keeps the digits under a large offset."""
    typical = np.median(rows[:: len(rows) // 5 + 1], axis=0)
    centred = rows - typical
    rest = np.ones(len(rows), rows.dtype) @ centred / len(rows)
    centred -= rest
    return centred, typical.astype(np.float64) + rest


def column_moments(x: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and variance."""

    def of_block(block: Matrix, _: slice) -> tuple[int, np.ndarray, np.ndarray]:
        n, d = block.shape
        if not sparse.issparse(block):
            values, mean = _centred(to_numpy(block, precision(block)))
            return n, mean, np.einsum("nd,nd->d", values, values).astype(np.float64) / n
        mean = np.bincount(block.indices, block.data, d) / n
        return n, mean, (np.bincount(block.indices, np.square(block.data, dtype=float), d) / n - mean**2).clip(0)

    sizes, means, variances = (np.array(part) for part in zip(*map_blocks(of_block, x, densifies=False)))
    mean = np.average(means, axis=0, weights=sizes)
    return mean, np.average(variances + (means - mean) ** 2, axis=0, weights=sizes) * sizes.sum() / (sizes.sum() - 1)


def _iterate(x: Matrix, k: int) -> Components:
    """Lanczos iteration on the covariance, which is never formed; sparse data stays sparse."""
    n, d = x.shape
    mean, variance = column_moments(x)

    def prepare(block: Matrix, _: slice) -> tuple[Matrix, np.ndarray]:
        if sparse.issparse(block):
            return block.astype(np.float64), mean
        return to_numpy(block, np.float64) - mean, np.zeros(d)

    kept = list(map_blocks(prepare, x, densifies=False)) if in_memory(x) else None

    def times(vector: np.ndarray) -> np.ndarray:
        result = np.zeros(d)
        for block, centre in kept or map_blocks(prepare, x, densifies=False):
            scores = block @ vector - centre @ vector
            result += block.T @ scores - centre * scores.sum()
        return result / (n - 1)

    start = np.random.default_rng(0).standard_normal(d)
    values, axes = eigsh(LinearOperator((d, d), times, dtype=np.float64), k, v0=start, tol=LANCZOS_TOLERANCE)
    return Components.descending(mean, axes, values, variance.sum())
