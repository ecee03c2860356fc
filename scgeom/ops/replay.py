"""Steps of a loop as CUDA graphs. They are hundreds of small kernels, whose launches would take most of the time."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

WARM_UP = 3


class Replay:
    """Calls `step(*tensors)`; on CUDA, by replaying a capture of it. A new `key` means new shapes, and a new capture.

    A step must do the same operations every time, depend on nothing but tensors, and never wait for the device.
    """

    def __init__(self, step: Callable[..., Tensor], device: torch.device, *, possible: bool = True) -> None:
        self.step, self.device, self.captures = step, device, possible and device.type == "cuda"
        self.key: Hashable = None
        self.calls = 0
        self.graph: Any = None

    def __call__(self, *tensors: Tensor, key: Hashable = None) -> Tensor:
        if not self.captures:
            return self.step(*tensors)
        if key != self.key:
            self.key, self.calls, self.graph = key, 0, None
        self.calls += 1
        with torch.cuda.device(self.device):
            if self.calls <= WARM_UP:
                return self._beside(tensors)
            if self.graph is None:
                self.inputs, self.graph = [tensor.clone() for tensor in tensors], torch.cuda.CUDAGraph()
                with torch.cuda.graph(self.graph):
                    self.output = self.step(*self.inputs)
            for kept, tensor in zip(self.inputs, tensors):
                kept.copy_(tensor)
            self.graph.replay()
            return self.output.clone()

    def _beside(self, tensors: tuple[Tensor, ...]) -> Tensor:
        """Libraries set themselves up in their first calls, which a capture needs to have run on a side stream."""
        main, side = torch.cuda.current_stream(), torch.cuda.Stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            output = self.step(*tensors)
        main.wait_stream(side)
        return output.clone()
