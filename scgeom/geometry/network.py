"""The multilayer perceptron that serves as encoder and decoder."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..ops.arrays.matrix import to_numpy, to_tensor

WIDTH = 64  # the units of each hidden layer in the fast preset
BIAS_RANGE = 0.1  # initial biases are uniform within this distance of 0
FEW_INPUTS = 4  # with up to this many inputs, the first layer starts with larger weights and biases
WEIGHT_FACTOR, BIAS_FACTOR = 2, 10  # by these factors


def _silu_slope(before: Tensor, after: Tensor) -> Tensor:
    return torch.lerp(after, torch.ones_like(after), before.sigmoid())


def _elu_slope(before: Tensor, after: Tensor) -> Tensor:
    return after.clamp(max=0) + 1


# Sine and SiLU are smooth, which curvature needs. ELU is the paper's.
ACTIVATIONS: dict[str, Any] = {
    "sin": (torch.sin, lambda before, _: before.cos()),
    "silu": (F.silu, _silu_slope),
    "elu": (F.elu, _elu_slope),
}


class Network(nn.Module):
    """Hidden layers, optionally beside a linear path. Weights are (inputs, outputs)."""

    def __init__(self, weights: Sequence[Any], biases: Sequence[Any], linear: Any, activations: Sequence[str]) -> None:
        super().__init__()
        self.activations = list(activations)
        self.squashed = False
        """Whether a sigmoid ends the network."""
        self.layers = [(_parameter(w), _parameter(b)) for w, b in zip(weights, biases, strict=True)]
        self.registered = nn.ParameterList(p for layer in self.layers for p in layer)
        self.linear = None if linear is None else _parameter(linear)

    @classmethod
    def beside_linear(cls, linear: Tensor, depth: int, rng: np.random.Generator, *, detail: float = 0) -> Self:
        """A network that starts out as the matrix `linear`.

        With `detail`, the first layer is sine waves up to that frequency: on a map's few coordinates
        they resolve in hundreds of steps what SiLU needs thousands for.
        """
        n_in, n_out = linear.shape
        weights = [rng.standard_normal((a, b)) / np.sqrt(a) for a, b in pairwise([n_in] + [WIDTH] * depth)]
        biases = [rng.uniform(-BIAS_RANGE, BIAS_RANGE, WIDTH) for _ in weights]
        activations = ["silu"] * depth
        if detail:
            frequencies = np.geomspace(1, detail, WIDTH)
            weights[0] *= frequencies / np.linalg.norm(weights[0], axis=0)
            weights[1] /= frequencies[:, None]
            biases[0], activations[0] = rng.uniform(-np.pi, np.pi, WIDTH), "sin"
        elif n_in <= FEW_INPUTS:
            # With few inputs the first layer's nonlinearities must be spread over their range.
            weights[0], biases[0] = WEIGHT_FACTOR * weights[0], BIAS_FACTOR * biases[0]
        return cls([*weights, np.zeros((WIDTH, n_out))], [*biases, np.zeros(n_out)], linear, activations)

    @classmethod
    def plain(cls, sizes: Sequence[int], rng: np.random.Generator) -> Self:
        """The paper's network: ELU, with the initial distribution of `torch.nn.Linear`."""
        weights = [rng.uniform(-1, 1, (a, b)) / np.sqrt(a) for a, b in pairwise(sizes)]
        biases = [rng.uniform(-1, 1, b) / np.sqrt(a) for a, b in pairwise(sizes)]
        return cls(weights, biases, None, ["elu"] * (len(sizes) - 2))

    def forward(self, x: Tensor) -> Tensor:
        return self._output(x, self.hidden(x))

    def hidden(self, x: Tensor) -> Tensor:
        hidden = x
        for (weight, bias), name in zip(self.layers, self.activations):
            hidden = ACTIVATIONS[name][0](torch.addmm(bias, hidden, weight))
        return hidden

    def with_jacobian(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output and its exact Jacobians (n, outputs, inputs)."""
        output, tangent = self._with_tangents(x)
        tangent = tangent @ self.layers[-1][0]
        if self.linear is not None:
            tangent = tangent + self.linear[:, None]
        return output, (tangent * (output * (1 - output)) if self.squashed else tangent).permute(1, 2, 0)

    def with_metric(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output and JᵀJ. A wide last layer enters by its Gram matrix, so J is never formed."""
        weight = self.layers[-1][0]
        if self.linear is not None or self.squashed or weight.shape[1] < 2 * weight.shape[0]:
            output, jac = self.with_jacobian(x)
            return output, jac.mT @ jac
        output, tangent = self._with_tangents(x)
        return output, (tangent @ (weight @ weight.T)).transpose(0, 1) @ tangent.permute(1, 2, 0)

    def _with_tangents(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and the last hidden layer's derivatives, computed in forward mode with the activations."""
        hidden, tangent = x, None
        for (weight, bias), name in zip(self.layers, self.activations):
            activate, slope = ACTIVATIONS[name]
            before = torch.addmm(bias, hidden, weight)
            hidden = activate(before)
            tangent = (weight[:, None] if tangent is None else tangent @ weight) * slope(before, hidden)
        assert tangent is not None
        return self._output(x, hidden), tangent

    def _output(self, x: Tensor, hidden: Tensor) -> Tensor:
        weight, bias = self.layers[-1]
        output = torch.addmm(bias, hidden, weight)
        output = output if self.linear is None else torch.addmm(output, x, self.linear)
        return output.sigmoid() if self.squashed else output

    def compose_input(self, matrix: Tensor) -> None:
        """Change the weights so that the new network(x) is the old network(x @ matrix)."""
        for weight in (self.layers[0][0], self.linear):
            if weight is not None:
                weight.data = matrix @ weight.data

    def compose_output(self, matrix: Tensor) -> None:
        """Change the weights so that the new network(x) is the old network(x) @ matrix."""
        for weight in (*self.layers[-1], self.linear):
            if weight is not None:
                weight.data = weight.data @ matrix

    def to_arrays(self) -> dict[str, Any]:
        arrays: dict[str, Any] = {"activations": " ".join(self.activations), "squashed": self.squashed}
        for index, (weight, bias) in enumerate(self.layers):
            arrays |= {f"weight_{index}": to_numpy(weight).copy(), f"bias_{index}": to_numpy(bias).copy()}
        return arrays if self.linear is None else arrays | {"linear": to_numpy(self.linear).copy()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        activations = str(arrays["activations"]).split()
        layers = range(len(activations) + 1)
        weights, biases = ([arrays[f"{kind}_{index}"] for index in layers] for kind in ("weight", "bias"))
        network = cls(weights, biases, arrays.get("linear"), activations).requires_grad_(False)
        network.squashed = bool(arrays["squashed"])
        return network


def _parameter(values: Any) -> nn.Parameter:
    return nn.Parameter(to_tensor(values).clone())
