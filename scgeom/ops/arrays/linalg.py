"""Small dense linear algebra."""

import math

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits
from torch import Tensor

from .matrix import to_numpy, to_tensor

EXACT_FEATURES = 256  # with more features, principal axes come from a randomised SVD
OVERSAMPLING = 14  # the vectors of that SVD beyond those that are asked for
POWER_ITERATIONS = 3  # of that SVD


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """All squared distances by one matrix product. Centre the points first: the formula cancels large offsets."""
    return (a @ (-2 * b).T).add_(b.square().sum(1)).add_(a.square().sum(1, keepdim=True)).clamp_(min=0)


def quick_exp(values: Tensor) -> Tensor:
    """`values.exp()`, four times quicker on CPUs. It stops short of infinity, and of slow denormal numbers."""
    reach = 100 if values.dtype == torch.float32 else 1000
    if values.device.type != "cpu":  # CUDA would compile exp2 at run time
        return values.clamp(-reach * math.log(2), reach * math.log(2)).exp_()
    return (values * math.log2(math.e)).clamp_(-reach, reach).exp2_()


def column_medians(x: Tensor) -> Tensor:
    """`x.median(0).values` for a few rows. CUDA refuses `median` itself under deterministic algorithms."""
    return x.sort(0).values[(len(x) - 1) // 2]


def sum_rows(table: Tensor, rows: Tensor, weights: Tensor | None = None) -> Tensor:
    """Σ_k weights[n, k] table[rows[n, k]], without forming all the terms."""
    if not table.is_mps:
        return torch.nn.functional.embedding_bag(rows, table, per_sample_weights=weights, mode="sum")
    total = table.new_zeros(len(rows), table.shape[1])  # MPS has no embedding_bag in older versions of torch
    for k in range(rows.shape[1]):
        term = table.index_select(0, rows[:, k])
        total = total + (term if weights is None else term * weights[:, k, None])
    return total


def fix_signs(axes: np.ndarray) -> np.ndarray:
    """Columns flipped so that each one's largest entry is positive, which makes eigenvectors reproducible."""
    return axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(axes.shape[1])])


def principal_axes(x: Tensor, k: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Variances (k,) and directions (d, k) of the top components of centred rows: good enough to start a fit from."""
    n, d = x.shape
    if d > EXACT_FEATURES:
        seed = int(rng.integers(2**31))
        with threadpool_limits(1, "blas"):  # so that the result does not depend on the number of threads
            _, singular, axes = randomized_svd(
                to_numpy(x), k, n_oversamples=OVERSAMPLING, n_iter=POWER_ITERATIONS, random_state=seed
            )
        variances, axes = np.square(singular / n**0.5), axes.T
    else:
        variances, axes = (part.flip(-1)[..., :k].numpy() for part in torch.linalg.eigh((x.T @ x).cpu().double() / n))
    return to_tensor(variances, x.device), to_tensor(fix_signs(axes), x.device)
