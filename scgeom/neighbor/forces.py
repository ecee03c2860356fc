"""What all forces share. Maps are (dimensions, cells) here, so that each axis is contiguous."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

Job = Callable[[], object]
Factor = Callable[[Tensor], Tensor]


class Force(Protocol):
    def jobs(self, z: Tensor, step: int) -> list[Job]:
        """Pieces of work that may run at the same time."""

    def result(self) -> Tensor:
        """The force on each cell, once the jobs are done."""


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
