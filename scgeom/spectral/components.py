"""Principal components of any matrix, from passes over blocks of its rows."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from scipy import sparse
from scipy.linalg import eigh
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor

from ..ops.device import CPU
from ..ops.linalg import fix_signs
from ..ops.matrix import Matrix, in_memory, map_blocks, to_numpy, to_tensor

WIDEST_COVARIANCE = 3000  # beyond this, iterating beats decomposing the covariance matrix


@dataclass(frozen=True)
class Moments:
    """Count, mean and scatter matrix of some rows. Adding two is exact, whatever their offsets (Chan et al. 1979)."""

    n: int
    mean: Tensor
    scatter: Tensor

    @classmethod
    def of(cls, x: Matrix, device: torch.device = CPU) -> "Moments":
        def of_block(block: Matrix, _: slice) -> Moments:
            rows = to_tensor(block, device)
            rough = rows.mean(0)
            rows = rows - rough
            rest = rows.mean(0).cpu().double()
            scatter = (rows.T @ rows).cpu().double().addr_(rest, rest, alpha=-len(rows))
            return cls(len(rows), rough.cpu().double() + rest, scatter)

        return reduce(Moments.__add__, map_blocks(of_block, x))

    def __add__(self, other: "Moments") -> "Moments":
        n, shift = self.n + other.n, other.mean - self.mean
        scatter = (self.scatter + other.scatter).addr_(shift, shift, alpha=self.n * other.n / n)
        return Moments(n, self.mean + shift * (other.n / n), scatter)

    def components(self, k: int) -> "Components":
        covariance = self.scatter.numpy() / max(self.n - 1, 1)
        variance, axes = eigh(covariance, subset_by_index=[len(covariance) - k, len(covariance) - 1])
        return Components.descending(self.mean.numpy(), axes, variance, np.trace(covariance))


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
        return cls(mean, to_numpy(fix_signs(to_tensor(axes[:, order]))), variance[order].clip(0), float(total))

    @classmethod
    def fit(cls, x: Matrix, k: int, device: torch.device = CPU) -> "Components":
        if x.shape[1] <= WIDEST_COVARIANCE or k >= x.shape[1] // 2:
            return Moments.of(x, device).components(k)
        return _iterate(x, k)

    def project(self, x: Matrix) -> np.ndarray:
        axes, mean = to_tensor(self.axes), to_tensor(self.mean)

        def project_block(block: Matrix, _: slice) -> np.ndarray:
            if sparse.issparse(block):
                return to_numpy(block.astype(np.float32, copy=False) @ self.axes - self.mean @ self.axes)
            return to_numpy((to_tensor(block) - mean) @ axes)

        return np.concatenate(list(map_blocks(project_block, x)))


def column_moments(x: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and variance."""

    def of_block(block: Matrix, _: slice) -> tuple[int, np.ndarray, np.ndarray]:
        n, d = block.shape
        if not sparse.issparse(block):
            values = to_numpy(block, np.float64)
            return n, values.mean(0), values.var(0)
        mean = np.bincount(block.indices, block.data, d) / n
        return n, mean, (np.bincount(block.indices, np.square(block.data, dtype=float), d) / n - mean**2).clip(0)

    sizes, means, variances = (np.array(part) for part in zip(*map_blocks(of_block, x)))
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

    kept = list(map_blocks(prepare, x)) if in_memory(x) else None

    def times(vector: np.ndarray) -> np.ndarray:
        result = np.zeros(d)
        for block, centre in kept or map_blocks(prepare, x):
            scores = block @ vector - centre @ vector
            result += block.T @ scores - centre * scores.sum()
        return result / (n - 1)

    start = np.random.default_rng(0).standard_normal(d)
    values, axes = eigsh(LinearOperator((d, d), times, dtype=np.float64), k, v0=start, tol=1e-6)
    return Components.descending(mean, axes, values, variance.sum())
