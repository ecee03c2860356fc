"""What all forces share. Maps are (dimensions, cells) here, so that each axis is contiguous."""

from collections.abc import Hashable

from torch import Tensor

from ..ops.forces.pair_forces import Job
from ..ops.runtime.ranks import block_size, combined, own
from ..ops.runtime.threads import spans


class Force:
    """A force on one map `z`, which the optimiser changes in place.

    In each step, `prepare` runs on the host first. `jobs` and `result` then depend on tensors alone.
    """

    replayable = True
    """Whether `jobs` and `result` can be captured in a CUDA graph."""
    value: Tensor

    def prepare(self, step: int) -> Hashable:
        """Set up a step. Returns a key that changes whenever the shapes of its tensors do."""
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
