"""Leading eigenvectors of a symmetric matrix that is known only by its products."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from .matrix import to_tensor
from .solvers import warn_unconverged

MOST_PASSES = 40  # products with the matrix
TOLERANCE = 1e-5  # of the residual, relative to the matrix's norm
WHOLE_UP_TO = 200  # a matrix with up to this many rows is decomposed whole, in one pass
OVERSAMPLING = 14  # the vectors in a block beyond those that are asked for


def leading_eigenpairs(
    times: Callable[[Tensor], Tensor], n: int, k: int, rng: np.random.Generator, device: torch.device, label: str
) -> tuple[Tensor, Tensor]:
    """The `k` largest eigenvalues and their vectors, in double precision on the CPU, by block Lanczos.

    A pass over a lazy matrix costs about the same for one vector as for a block, so few wide passes are quickest:
    with SciPy's `eigsh`, KernelPCA takes three times as long once its matrix is too large to keep.
    """
    basis = torch.empty(n, 0, dtype=torch.float64, device="cpu")
    width = n if n <= WHOLE_UP_TO else min(n, k + OVERSAMPLING)
    images, block = basis, to_tensor(rng.standard_normal((n, width))).double()
    for _ in range(MOST_PASSES):
        for _ in range(2):
            block = torch.linalg.qr(block - basis @ (basis.T @ block))[0][:, : n - basis.shape[1]]
        image = times(block.float().to(device)).cpu().double()
        basis, images, block = torch.cat([basis, block], dim=1), torch.cat([images, image], dim=1), image
        small = basis.T @ images
        values, vectors = (part.flip(-1)[..., :k] for part in torch.linalg.eigh((small + small.T) / 2))
        residual = (images @ vectors - basis @ vectors * values).norm(dim=0).max()
        error = float(residual / (images.norm(dim=0).max().clamp(min=values[0]) + 1e-300))
        if error <= TOLERANCE or basis.shape[1] == n:
            break
    else:
        warn_unconverged(label, error, TOLERANCE, MOST_PASSES)
    return values, basis @ vectors
