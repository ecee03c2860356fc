"""A decoder made of local linear models, blended smoothly. Their number grows with the map's structure."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn

from ..ops.arrays.linalg import sum_rows
from ..ops.arrays.matrix import to_numpy, to_tensor

FIELDS = ("transform", "centres", "widths", "neighbours", "sites", "homes", "coefficients", "smoothness")
INDEX_FIELDS = ("neighbours", "homes")
MIN_LOG_WEIGHT = -40  # the floor on an expert's log weight, relative to the largest at that point
HIDDEN_OUTPUTS = 64  # the first outputs that `hidden` includes


class LocalExperts(nn.Module):
    """y = Σ_k w_k(u) [1, (u - centre_k) / width_k] @ coefficients_k, where u = z @ `transform`.

    The weights w are Gaussians of the `widths`, scaled to sum to 1. A point is assigned to the nearest of the `sites`,
    and `homes` holds each site's expert. Only that expert's `neighbours` are blended (-1 is padding). They lie on one
    island of the map, so no blend crosses a gap. `smoothness` is the weight that the fit gave to agreement between
    experts.
    """

    transform: Tensor
    centres: Tensor
    widths: Tensor
    neighbours: Tensor
    sites: Tensor
    homes: Tensor
    coefficients: Tensor
    smoothness: Tensor

    def __init__(self, **fields: Tensor) -> None:
        super().__init__()
        for name in FIELDS:
            self.register_buffer(name, fields[name])
        self.tree = KDTree(to_numpy(self.sites))

    def assign(self, u: Tensor) -> Tensor:
        nearest = self.tree.query(np.nan_to_num(to_numpy(u)).clip(-1e18, 1e18))[1]
        return self.homes[torch.from_numpy(nearest).to(u.device)]

    def basis(self, u: Tensor, assigned: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each point: the experts that it blends, their weights, and [1, its offset from each]."""
        experts = self.neighbours[assigned]
        absent, experts = experts < 0, experts.clamp(min=0)
        offsets = (u[:, None] - self.centres[experts]) / self.widths[experts, None]
        logits = (-0.5 * offsets.square().sum(2)).masked_fill(absent, -torch.inf)
        # The floor keeps weights from becoming denormal numbers, which are slow.
        weights = (logits - logits.detach().amax(1, keepdim=True)).clamp(min=MIN_LOG_WEIGHT).softmax(1) * ~absent
        return experts, weights, nn.functional.pad(offsets, (1, 0), value=1)

    def _combine(self, experts: Tensor, shares: Tensor) -> Tensor:
        """Σ shares[n, k, j] coefficients[experts[n, k], j]."""
        terms = self.coefficients.shape[1]
        rows = (experts[:, :, None] * terms + torch.arange(terms, device=experts.device)).flatten(1)
        return sum_rows(self.coefficients.flatten(0, 1), rows, shares.flatten(1))

    def forward(self, z: Tensor) -> Tensor:
        u = z @ self.transform
        experts, weights, linear = self.basis(u, self.assign(u))
        return self._combine(experts, weights[:, :, None] * linear)

    def with_jacobian(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The output and its exact Jacobians (n, outputs, inputs)."""
        u = z @ self.transform
        experts, weights, linear = self.basis(u, self.assign(u))
        shares, widths, columns = weights[:, :, None] * linear, self.widths[experts], []
        for axis in range(1, linear.shape[2]):
            log_slopes = -linear[:, :, axis] / widths  # of the weights, before they are normalised
            slopes = shares * (log_slopes - (weights * log_slopes).sum(1, keepdim=True))[:, :, None]
            slopes[:, :, axis] += weights / widths
            columns.append(self._combine(experts, slopes))
        return self._combine(experts, shares), (torch.stack(columns, dim=1).mT @ self.transform.T)

    def hidden(self, z: Tensor) -> Tensor:
        """Smooth features of the map, like a network's last hidden layer: the weights and the first outputs."""
        u = z @ self.transform
        experts, weights, linear = self.basis(u, self.assign(u))
        dense = weights.new_zeros(len(u), len(self.centres)).scatter_add_(1, experts, weights)
        return torch.cat([dense, self._combine(experts, weights[:, :, None] * linear)[:, :HIDDEN_OUTPUTS]], dim=1)

    def to_arrays(self) -> dict[str, Any]:
        return {name: to_numpy(getattr(self, name), "i4" if name in INDEX_FIELDS else "f4").copy() for name in FIELDS}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        fields = {name: to_tensor(arrays[name]) for name in FIELDS}
        return cls(**fields | {name: fields[name].long() for name in INDEX_FIELDS})
