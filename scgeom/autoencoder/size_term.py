"""The term that draws every population at its size in the data, however many cells it has."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..geometry.metric import Function
from ..ops.arrays.graph import membership
from ..ops.arrays.matrix import to_numpy, to_tensor
from ..ops.runtime.threads import in_blocks
from ..populations.size import Groups, size_of
from ..populations.sketch import Sketch
from .experts import WithExperts
from .terms import Batch, Term

FEWEST_CELLS = 12  # the size of a smaller group cannot be measured
MEASURED_EVERY = 20  # the steps between two measurements of the sizes
# After this share of the steps, sizes are measured more often, so that they do not oscillate when training ends.
LATE_FROM, LATE_MEASURED_EVERY = 0.7, 5
CLOSE_FIT = (0.02, 0.1)  # an island's unexplained share of variance, from no resizing to full resizing
MULTIPLIER_DECAY = 0.97  # keeps the multipliers bounded where overlapping groups have conflicting targets
RIDGE = 0.05  # added to a covariance, so that the gradient of a group that is drawn as a line is finite


class SizeTargets:
    """Some groups' sizes in the data `x`, and a Lagrange multiplier for each.

    `share` is their weight within the term. As in an augmented Lagrangian method, each group's error is added to its
    multiplier at the `multiplier_rate`, so that the other terms cannot hold a group at the wrong size.
    """

    def __init__(
        self, groups: Groups, x: np.ndarray, weights: np.ndarray, share: float, multiplier_rate: float
    ) -> None:
        self.groups = groups = groups.only(groups.counts >= FEWEST_CELLS)
        self.share, self.multiplier_rate, self.multipliers = share, multiplier_rate, np.zeros(len(groups.counts))
        if len(groups.counts) < 2:
            return
        self.log_sizes = np.log(groups.cores(x).sizes_and_flatness()[0])
        repeats = np.bincount(groups.members, minlength=len(x))[groups.members]
        self.importance = groups.sums(weights[groups.members] / repeats)
        self.to_cells = sparse.csr_matrix(
            (1 / repeats, (groups.members, np.arange(len(repeats)))), (len(x), len(repeats))
        )

    def errors(self, covariances: np.ndarray) -> np.ndarray:
        """The log of how much too large each group is drawn, relative to the others."""
        errors = np.log(size_of(covariances)) - self.log_sizes
        return errors - np.average(errors, weights=self.importance)

    def gradient(self, z: np.ndarray, interval: float) -> tuple[np.ndarray, float]:
        """For each cell, the mean over the groups that it is in; and the groups' mean squared error.

        `interval` is the number of steps until the next call, over `MEASURED_EVERY`.
        """
        cores, identity = self.groups.cores(z), np.eye(z.shape[1])
        covariances = cores.covariances()
        errors = self.errors(covariances).clip(-1, 1)
        self.multipliers = MULTIPLIER_DECAY**interval * self.multipliers + interval * self.multiplier_rate * errors
        traces = np.trace(covariances, axis1=1, axis2=2)[:, None, None] + 1e-12
        # For a 2-D map, the gradient of a log size at a cell is its offset times the inverse covariance.
        matrices = np.linalg.inv(covariances + RIDGE * traces * identity) * (errors + self.multipliers)[:, None, None]
        gradients = np.einsum("nij,nj->ni", matrices[self.groups.group], cores.offsets * cores.inside)
        return self.to_cells @ gradients, float(np.mean(errors**2))


class TrueSizes(Term):
    """The squared log of each group's size on the map over its size in the data, up to one factor for all.

    A batch holds too few cells of any group to measure it. So every few steps the whole sketch is encoded, and
    the gradient at each cell is kept for the batches that follow.
    """

    name, replayable = "size", True

    def __init__(self, sketch: Sketch, targets: list[SizeTargets], steps: int, device: torch.device) -> None:
        super().__init__()
        self.steps = steps
        self.cells, self.targets = sketch.x.to(device), [each for each in targets if len(each.groups.counts) > 1]
        self.value, self.gradient = self.cells.new_zeros(()), self.cells.new_zeros(0)

    def before_step(self, step: int, encoder: Function) -> None:
        every = LATE_MEASURED_EVERY if step >= LATE_FROM * self.steps else MEASURED_EVERY
        if step % every:
            return
        with torch.no_grad():
            z = to_numpy(in_blocks(encoder, self.cells))
        gradient, value = np.zeros(z.shape), 0.0
        for targets in self.targets if np.isfinite(z).all() else ():
            by_cell, error = targets.gradient(z, every / MEASURED_EVERY)
            gradient += targets.share * by_cell
            value += targets.share * error
        self.gradient.resize_(z.shape).copy_(to_tensor(gradient))
        self.value.fill_(value)

    def forward(self, batch: Batch) -> Tensor:
        z = batch.z[-len(batch.sketch_rows) :]
        return self.value + ((z - z.detach()) * self.gradient.index_select(0, batch.sketch_rows)).sum() / len(z)


@torch.no_grad()
def resize_islands(
    encoder: WithExperts, decoder: Function, sketch: Sketch, islands: np.ndarray, experts: np.ndarray
) -> None:
    """Give each flat island its exact area. It has no neighbours outside, so this disturbs no neighbourhood.

    Among very many islands, the noise of training is too large beside any one of them. An island that the decoder
    fits closely is left alone, since its area is right already.
    """
    codes, x, member = in_blocks(encoder, sketch.x.to(encoder.centres.device)), sketch.x.numpy(), membership(islands)
    z, counts, groups = to_numpy(codes), np.bincount(islands), Groups.of_labels(islands)
    sizes, flatness = groups.cores(x).sizes_and_flatness()
    flatness *= counts >= FEWEST_CELLS
    if np.count_nonzero(flatness) < 2 or not np.isfinite(z).all():
        return
    errors = np.log(groups.cores(z).sizes() / sizes)
    unexplained, variance = (
        np.bincount(islands, np.square(x - fitted).sum(1))
        for fitted in (to_numpy(in_blocks(decoder, codes)), (member.T @ x / counts[:, None])[islands])
    )
    misfit = np.interp(unexplained / (variance + 1e-30), CLOSE_FIT, [0, 1])
    factors = np.exp(-flatness * misfit * (errors - np.median(errors[counts >= FEWEST_CELLS])) / 2)
    island_of_expert = (membership(experts).T @ member).toarray().argmax(1)
    encoder.magnify(factors[island_of_expert], (member.T @ z / counts[:, None])[island_of_expert])
