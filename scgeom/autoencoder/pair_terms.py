"""Terms on all pairs of a batch: near cells stay near, and distances keep their order. Both ignore the map's scale."""

import torch
from torch import Tensor

from ..ops.arrays.linalg import squared_distances
from ..ops.sums.batch_pairs import distance_loss, neighbour_loss
from .terms import Batch, Term


class PairTerm(Term):
    """A subclass gives its value and its gradient, which takes a fraction of autograd's time."""

    replayable = True

    def __init__(self, rows: slice) -> None:
        """`rows` are the cells of each batch that are paired."""
        super().__init__()
        self.rows = rows

    def value_and_gradient(self, in_data: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """From the squared distances in the data, and the centred codes."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        x, z = batch.x[self.rows], batch.z[self.rows]
        with torch.no_grad():
            centred = z - z.mean(0)
            value, gradient = self.value_and_gradient(squared_distances(x, x), centred)
            gradient = gradient - centred * ((gradient * centred).sum() / (centred.square().sum() + 1e-20))
        return value + ((z - z.detach()) * gradient).sum()


class DistanceOrder(PairTerm):
    """One minus the correlation between distances in the data and on the map."""

    name = "distances"

    def value_and_gradient(self, in_data: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        return distance_loss(in_data, z)


class NearNeighbours(PairTerm):
    """The cross-entropy between each cell's closest cells in the data and a Student kernel on the map."""

    name = "neighbours"

    def __init__(self, rows: slice, zoom: float, hub_correction: float) -> None:
        """The kernel is `zoom` times narrower than the map. At a `hub_correction` of 1, a distance counts relative to
        the neighbour's own nearest one."""
        super().__init__(rows)
        self.zoom, self.hub_correction = zoom, hub_correction

    def value_and_gradient(self, in_data: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        # A cell is not its own neighbour, also if it was drawn twice. The data has unit scale.
        torch.threshold_(in_data, 1e-4, torch.inf).fill_diagonal_(torch.inf)
        # In noisy data a few central cells are everyone's neighbours, which would draw a core with a halo.
        in_data.mul_(in_data.amin(0).clamp_(max=1e6).pow_(-self.hub_correction))
        return neighbour_loss(in_data, z, self.zoom**2 * len(z) / (2 * z.square().sum() + 1e-20))
