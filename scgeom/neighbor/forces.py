"""What all forces share. Maps are (dimensions, cells) here, so that each axis is contiguous."""

from collections.abc import Hashable

from torch import Tensor

from ..ops.forces.pair_forces import Job
from ..ops.runtime.ranks import block_size, combined, own
from ..ops.runtime.threads import spans


class Force:
    """A force on the map `z` that it was made for, which moves in place.

    A step has the host's share, `prepare`, and the device's, which then depends on tensors alone.
    """

    replayable = True
    """Whether the device's share can be captured in a CUDA graph."""
    value: Tensor

    def prepare(self, step: int) -> Hashable:
        """Returns whatever fixes the shapes of the device's share."""
        return None

    def jobs(self) -> list[Job]:
        """Pieces of work that may run at the same time."""
        raise NotImplementedError

    def result(self) -> Tensor:
        """The force on each cell, once the jobs are done."""
        return combined(self.value)


def own_cells(z: Tensor, partners: int) -> list[slice]:
    """This process' blocks of cells, for a force with so many `partners` a cell."""
    return list(own(spans(z.shape[1], block_size(z.shape[1] * partners, z.device) // partners)))
