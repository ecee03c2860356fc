"""Steps of a loop as CUDA graphs. They are hundreds of small kernels, whose launches would take most of the time."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .report import logger

WARM_UP = 3  # ordinary calls before a capture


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
                return self._warm_up(tensors)
            if self.graph is None and not self._capture(tensors):
                return self.step(*tensors)
            for kept, tensor in zip(self.inputs, tensors):
                kept.copy_(tensor)
            self.graph.replay()
            return self.output.clone()

    def _warm_up(self, tensors: tuple[Tensor, ...]) -> Tensor:
        """Libraries set themselves up in their first calls, which a capture needs to have run on its stream."""
        main, side = torch.cuda.current_stream(self.device), _side_stream(self.device)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            output = self.step(*tensors)
        main.wait_stream(side)
        return output.clone()

    def _capture(self, tensors: tuple[Tensor, ...]) -> bool:
        """Record the step, which runs none of its kernels. After a failure, no capture is tried again."""
        self.inputs, side = [tensor.clone() for tensor in tensors], _side_stream(self.device)
        try:
            graph = torch.cuda.CUDAGraph()
            # torch.cuda.graph does not leave its stream after a failed capture; the outer context does.
            with torch.cuda.stream(side), torch.cuda.graph(graph, stream=side):
                self.output = self.step(*self.inputs)
        except RuntimeError as error:
            reason = str(error).strip().partition("\n")[0]
            logger.warning(f"A step could not be captured as a CUDA graph ({reason}). It runs uncaptured, more slowly.")
            self.captures = False
            return False
        self.graph = graph
        return True


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for each device, because cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)
