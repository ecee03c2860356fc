"""Initial maps: coordinates (cells, dimensions) whose first axis has a standard deviation of about 1."""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import sparse
from torch import Tensor

from ..geometry.scaler import RobustScaler
from ..ops.arrays.graph import row_sums, without_empty_rows
from ..ops.arrays.linalg import principal_axes
from ..ops.arrays.matrix import random_rows, to_numpy
from ..ops.runtime.threads import in_blocks
from ..ops.validation.checks import check_choice, check_finite

STARTS = ("pca", "spectral", "random")
JITTER = 1e-3  # the standard deviation of the noise that separates cells with equal coordinates
PCA_SAMPLE = 4096  # the most cells that the axes of a PCA start are fitted to
OUTLIER_RADIUS = 1.5  # cells further out than this many times the radius that holds nine tenths are moved in
FILTER_ORDERS = (4, 8, 32, 64)  # the most steps of the walk in each round; later rounds separate closer eigenvalues


def given_start(init: Any, n: int, dims: int, names: Collection[str] = STARTS) -> np.ndarray | None:
    """`init` as checked coordinates, or None if it names a start."""
    if isinstance(init, str):
        check_choice("init", init, names)
        return None
    start = to_numpy(init, np.float64)
    if start.shape != (n, dims):
        raise ValueError(f"The start (init) must have shape {(n, dims)}, not {start.shape}.")
    check_finite(start, "The start (init)")
    return start


def named_start(name: str, x: Tensor, dims: int, rng: np.random.Generator) -> np.ndarray:
    """A spectral start begins as PCA too, and is refined once there is a graph."""
    if name == "random":
        return rng.standard_normal((len(x), dims), np.float32)
    return standardised(leading_scores(x, dims, rng))


def standardised(z: np.ndarray) -> np.ndarray:
    """`z` centred and scaled to unit standard deviation, after clipping the radius of outliers."""
    z = z - np.median(z, axis=0)
    radius = np.linalg.norm(z, axis=1, keepdims=True)
    reach = OUTLIER_RADIUS * (np.quantile(radius, 0.9, method="lower") or radius.max() or 1)
    z = z / np.maximum(radius, reach)
    return to_numpy((z - z.mean(0)) / (z.std(0).max() or 1))


def leading_scores(x: Tensor, dims: int, rng: np.random.Generator) -> np.ndarray:
    """Principal components, after outliers and wide gaps are shortened. Zeros stand for those that do not exist."""
    frame = RobustScaler.fit(x, rng)
    sample = frame.transform(x[random_rows(len(x), PCA_SAMPLE, rng)])
    axes = principal_axes(sample - sample.mean(0), dims, rng)[1]
    scores = to_numpy(in_blocks(lambda part: frame.transform(part) @ axes, x))
    return np.pad(scores, ((0, 0), (0, dims - scores.shape[1])))


def spectral_start(graph: sparse.csr_matrix, guess: np.ndarray) -> np.ndarray:
    """The leading eigenvectors of the graph's random walk, by Chebyshev-filtered iteration from `guess`.

    Parts that the graph does not connect keep the arrangement of `guess`, and a quarter of it is added back so that
    no part is a single point.
    """
    graph = without_empty_rows(graph)
    degree = row_sums(graph)[:, None].astype(np.float64)
    root = np.sqrt(degree / degree.sum())
    transitions = (sparse.diags(1 / degree[:, 0]) @ graph).tocsr()

    def walk(modes: np.ndarray) -> np.ndarray:
        # SciPy multiplies single vectors several times as fast as thin matrices.
        return np.stack([transitions @ mode for mode in modes.T]).T

    def orthonormal(modes: np.ndarray) -> np.ndarray:
        basis, signs = np.linalg.qr(np.c_[root, root * modes])
        return (basis * np.where(signs.diagonal() < 0, -1, 1))[:, 1:] / root

    if len(guess) < 10 * guess.shape[1]:
        return guess
    modes = orthonormal(guess)
    for order in FILTER_ORDERS:
        # Amplify what lies above `cut`, a little below the modes found so far.
        cut = max(0.0, 1 - 2e-4 - 2 * (1 - (root**2 * modes * walk(modes)).sum(0).min()))
        before, modes = modes, (2 * walk(modes) + (1 - cut) * modes) / (1 + cut)
        # A wide filter grows quickly, and gets fewer steps so that the first mode does not drown the others.
        for _ in range(min(order, int(6 / np.sqrt(1 - cut)))):
            before, modes = modes, 2 * (2 * walk(modes) + (1 - cut) * modes) / (1 + cut) - before
        modes = orthonormal(modes)
    return standardised(standardised(modes) + guess / 4)
