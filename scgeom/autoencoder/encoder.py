"""A fitted encoder in the user's units."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from ..geometry.network import Network
from ..geometry.scaler import RobustScaler
from ..ops.arrays.matrix import Matrix, map_blocks, spread_rows, take_rows, to_numpy, to_tensor
from ..ops.runtime.device import CPU
from ..ops.runtime.threads import in_blocks, one_thread
from .experts import WithExperts


@dataclass(frozen=True)
class Encoder:
    """From the data to map coordinates: `network(frame.transform(x)) * scale`, where `frame` is the data's scaler."""

    network: nn.Module
    frame: RobustScaler
    scale: float = 1.0

    @property
    def n_features(self) -> int:
        return self.frame.centres.shape[1]

    @torch.no_grad()
    def __call__(self, x: Matrix, device: torch.device = CPU) -> np.ndarray:
        network, scaler = deepcopy(self.network).to(device), self.frame.to(device)

        def encode(block: Matrix, _: slice) -> np.ndarray:
            return to_numpy(in_blocks(lambda part: network(scaler.transform(part)), to_tensor(block, device)))

        with one_thread():
            return np.concatenate(list(map_blocks(encode, x))) * np.float32(self.scale)

    def gives(self, x: Matrix, z: np.ndarray) -> bool:
        """Whether it takes a sample of the cells `x` to their positions `z`."""
        if x.shape[1] != self.n_features:
            return False
        rows = spread_rows(len(z), 256)
        return bool(np.abs(self(take_rows(x, rows)) - z[rows]).max() < 1e-3 * self.scale)

    def to_arrays(self) -> dict[str, Any]:
        assert isinstance(self.network, Network | WithExperts)
        return {"network": self.network.to_arrays(), "frame": self.frame.to_arrays(), "scale": self.scale}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        network = (WithExperts if "experts" in arrays["network"] else Network).from_arrays(arrays["network"])
        return cls(network, RobustScaler.from_arrays(arrays["frame"]), float(arrays["scale"]))
