"""Small dense linear algebra."""

import numpy as np
import torch
from torch import Tensor

from .matrix import to_numpy, to_tensor


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """All squared distances by one matrix product. Centre the points first: the formula cancels large offsets."""
    return (a @ (-2 * b).T).add_(b.square().sum(1)).add_(a.square().sum(1, keepdim=True)).clamp_(min=0)


def quick_exp(values: Tensor) -> Tensor:
    """`values.exp()`, four times quicker on CPUs. It stops short of infinity, and of slow denormal numbers."""
    reach = 100 if values.dtype == torch.float32 else 1000
    return (values * 1.4426950408889634).clamp_(-reach, reach).exp2_()


def fix_signs(axes: np.ndarray) -> np.ndarray:
    """Columns flipped so that each one's largest entry is positive, which makes eigenvectors reproducible."""
    return axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(axes.shape[1])])


def principal_axes(x: Tensor, k: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Variances (k,) and directions (d, k) of the top components of centred rows: good enough to start a fit from."""
    n, d = x.shape
    basis = None
    if d > 256:
        basis = to_tensor(rng.standard_normal((d, min(d, k + 14))), x.device)
        for _ in range(4):
            basis = torch.linalg.qr((x.T @ (x @ basis)).cpu())[0].to(x.device)
        x = x @ basis
    variances, axes = torch.linalg.eigh((x.T @ x).cpu().double() / n)
    axes = axes.flip(1)[:, :k].float().to(x.device)
    axes = axes if basis is None else basis @ axes
    return variances.flip(0)[:k].float().to(x.device), to_tensor(fix_signs(to_numpy(axes)), x.device)
