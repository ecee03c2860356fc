"""An encoder whose capacity grows with the number of populations: a network, and a linear expert for each."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ..geometry.network import Network
from ..ops.arrays.graph import membership
from ..ops.arrays.matrix import to_numpy, to_tensor

BLENDING = 0.5  # the experts' width, over a typical population's deviation along its longest axis


class WithExperts(nn.Module):
    """network(x) + Σ_k w_k(u) (offset_k + (u - centre_k) @ slopes_k / (width √d)), where u = x @ `transform`.

    The weights w are Gaussians of the one `width` around the `centres`, scaled to sum to 1. The result is multiplied
    by Σ_k w_k gain_k, which is 1 until :meth:`magnify` is called.
    """

    centres: Tensor
    transform: Tensor | None
    gains: Tensor | None

    def __init__(
        self, network: Network, centres: Tensor, width: float, coefficients: Tensor, transform: Tensor | None = None
    ) -> None:
        """`coefficients` is (1 + features, outputs, experts): the offsets, then the slopes."""
        super().__init__()
        self.network, self.width, self.coefficients = network, width, nn.Parameter(coefficients)
        self.register_buffer("centres", centres)
        self.register_buffer("transform", transform)
        self.register_buffer("gains", None)

    @classmethod
    def around(cls, network: Network, x: Tensor, labels: np.ndarray, rng: np.random.Generator) -> Self:
        """Experts that add nothing yet. They blend over a part of a typical population's longest axis."""
        member = membership(labels)
        mean = member.T.multiply(1 / np.bincount(labels)[:, None]).tocsr()
        centres = mean @ to_numpy(x)
        offsets, axes = to_numpy(x) - to_numpy(centres)[labels], rng.standard_normal(centres.shape)
        for _ in range(5):  # power iterations, for all populations at once
            axes = to_numpy(axes / (np.linalg.norm(axes, axis=1, keepdims=True) + 1e-30))
            axes = mean @ (offsets * np.einsum("nd,nd->n", offsets, axes[labels])[:, None])
        width = BLENDING * float(np.median(np.linalg.norm(axes, axis=1))) ** 0.5 + 1e-6
        outputs = network.layers[-1][0].shape[1]
        return cls(network, to_tensor(centres), width, x.new_zeros(1 + x.shape[1], outputs, len(centres)))

    def forward(self, x: Tensor) -> Tensor:
        u, unit = x if self.transform is None else x @ self.transform, self.width * self.centres.shape[1] ** 0.5
        logits = torch.addmm(-0.5 * self.centres.square().sum(1), u, self.centres.T).mul_(self.width**-2)
        # The floor keeps weights from becoming denormal numbers, which are slow.
        weights = (logits - logits.detach().amax(1, keepdim=True)).clamp_(min=-30).softmax(1)
        offsets, slopes = self.coefficients[0], self.coefficients[1:] / unit
        at_origin = offsets - (slopes * self.centres.T[:, None]).sum(0)
        values = torch.addmm(at_origin.flatten(), u, slopes.flatten(1)).view(len(u), *offsets.shape)
        z = self.network(x) + (values * weights[:, None]).sum(2)
        return z if self.gains is None else z * (weights @ self.gains)[:, None]

    @torch.no_grad()
    def magnify(self, factors: np.ndarray, about: np.ndarray) -> None:
        """Enlarge each expert's part of the map by its factor, about its point."""
        self.gains = to_tensor(factors, self.centres.device)
        self.coefficients[0] += to_tensor(about.T * (1 / factors - 1), self.centres.device)

    def compose_input(self, matrix: Tensor) -> None:
        """Change the weights so that the new network(x) is the old network(x @ matrix)."""
        self.network.compose_input(matrix)
        self.transform = matrix

    def to_arrays(self) -> dict[str, Any]:
        arrays = {"centres": self.centres, "coefficients": self.coefficients, "transform": self.transform}
        arrays["gains"] = self.gains
        experts = {name: to_numpy(values).copy() for name, values in arrays.items() if values is not None}
        return self.network.to_arrays() | {"experts": experts | {"width": self.width}}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        experts = arrays["experts"]
        centres, coefficients = to_tensor(experts["centres"]), to_tensor(experts["coefficients"]).clone()
        transform = to_tensor(experts["transform"]) if "transform" in experts else None
        model = cls(Network.from_arrays(arrays), centres, float(experts["width"]), coefficients, transform)
        model.gains = to_tensor(experts["gains"]) if "gains" in experts else None
        return model.requires_grad_(False)
