"""What all forces share. Maps are (dimensions, cells) here, so that each axis is contiguous."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

Job = Callable[[], object]
Factor = Callable[[Tensor], Tensor]


class Force:
    """A step has the host's share, `prepare`, and the device's, which then depends on tensors alone."""

    replayable = True
    """Whether the device's share can be captured in a CUDA graph."""

    def prepare(self, z: Tensor, step: int) -> Hashable:
        """Returns whatever fixes the shapes of the device's share."""
        return None

    def jobs(self, z: Tensor) -> list[Job]:
        """Pieces of work that may run at the same time."""
        raise NotImplementedError

    def result(self) -> Tensor:
        """The force on each cell, once the jobs are done."""
        raise NotImplementedError


def gather(z: Tensor, index: Tensor) -> Tensor:
    """`z[:, index]`; axis by axis is twenty times quicker."""
    result = z.new_empty(len(z), *index.shape)
    for axis, out in zip(z, result):
        torch.index_select(axis, 0, index.view(-1), out=out.view(-1))
    return result


def squared_length(offsets: Tensor) -> Tensor:
    first, *others = offsets
    squared = first * first
    for axis in others:
        squared.addcmul_(axis, axis)
    return squared
