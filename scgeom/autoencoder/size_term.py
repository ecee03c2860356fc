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
from ..populations.survey import Survey
from .experts import WithExperts
from .terms import Batch, Term

FEWEST_CELLS = 12  # fewer have no size that could be measured
MEASURED_EVERY = 20  # steps
SETTLING = (0.7, 5)  # past this share of the steps, sizes are measured this often, or they would end in mid-swing
CLOSE_FIT = (0.02, 0.1)  # from a close fit to a poor one: the share of an island's variance that the decoder leaves
MEMORY = 0.97  # of the running sum of a group's errors; it must forget, since groups that overlap may disagree
ROUNDNESS = 0.05  # added to a covariance, so that the gradient of a group that is drawn as a line is finite


class SizeTargets:
    """Some groups' sizes in the data `x`, and how far the map has missed them so far.

    `share` is their part in the term. Each error adds to its own weight at the rate `insistence`, as in an augmented
    Lagrangian, so that the other terms cannot hold a group at the wrong size.
    """

    def __init__(self, groups: Groups, x: np.ndarray, weights: np.ndarray, share: float, insistence: float) -> None:
        self.groups = groups = groups.only(groups.counts >= FEWEST_CELLS)
        self.share, self.insistence, self.multipliers = share, insistence, np.zeros(len(groups.counts))
        if len(groups.counts) < 2:
            return
        self.log_sizes = np.log(groups.cores(x).sheets()[0])
        repeats = np.bincount(groups.members, minlength=len(x))[groups.members]
        self.importance = groups.sums(weights[groups.members] / repeats)
        self.to_cells = sparse.csr_matrix(
            (1 / repeats, (groups.members, np.arange(len(repeats)))), (len(x), len(repeats))
        )

    def errors(self, covariances: np.ndarray) -> np.ndarray:
        """The log of how much too large each group is drawn, relative to the others."""
        errors = np.log(size_of(covariances)) - self.log_sizes
        return errors - np.average(errors, weights=self.importance)

    def gradient(self, z: np.ndarray, pace: float) -> tuple[np.ndarray, float]:
        """For each cell, the mean over the groups that it is in; and the groups' mean squared error.

        `pace` is the time until the next call, relative to the usual one.
        """
        cores, identity = self.groups.cores(z), np.eye(z.shape[1])
        covariances = cores.covariances()
        errors = self.errors(covariances).clip(-1, 1)
        self.multipliers = MEMORY**pace * self.multipliers + pace * self.insistence * errors
        traces = np.trace(covariances, axis1=1, axis2=2)[:, None, None] + 1e-12
        # For a 2-D map, the gradient of a log size at a cell is its offset times the inverse covariance.
        matrices = (
            np.linalg.inv(covariances + ROUNDNESS * traces * identity) * (errors + self.multipliers)[:, None, None]
        )
        pulls = np.einsum("nij,nj->ni", matrices[self.groups.group], cores.offsets * cores.inside)
        return self.to_cells @ pulls, float(np.mean(errors**2))


class TrueSizes(Term):
    """The squared log of each group's size on the map over its size in the data, up to one factor for all.

    A batch holds too few cells of any group to measure it. So every few steps all surveyed cells are encoded, and
    the gradient at each is kept for the batches that follow.
    """

    name, replayable = "size", True

    def __init__(self, survey: Survey, targets: list[SizeTargets], steps: int, device: torch.device) -> None:
        super().__init__()
        self.steps = steps
        self.cells, self.targets = survey.x.to(device), [each for each in targets if len(each.groups.counts) > 1]
        self.value, self.gradient = self.cells.new_zeros(()), self.cells.new_zeros(0)

    def before_step(self, step: int, encoder: Function) -> None:
        every = SETTLING[1] if step >= SETTLING[0] * self.steps else MEASURED_EVERY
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
        z = batch.z[-len(batch.surveyed) :]
        return self.value + ((z - z.detach()) * self.gradient.index_select(0, batch.surveyed)).sum() / len(z)


@torch.no_grad()
def resize_islands(
    encoder: WithExperts, decoder: Function, survey: Survey, islands: np.ndarray, experts: np.ndarray
) -> None:
    """Give each flat island its exact area. It has no neighbours outside, so this disturbs no neighbourhood.

    Among very many islands, the noise of training is too large beside any one of them. An island that the decoder
    fits closely is left alone, since its area is right already.
    """
    codes, x, member = in_blocks(encoder, survey.x.to(encoder.centres.device)), survey.x.numpy(), membership(islands)
    z, counts, groups = to_numpy(codes), np.bincount(islands), Groups.of_labels(islands)
    sizes, flatness = groups.cores(x).sheets()
    flatness *= counts >= FEWEST_CELLS
    if np.count_nonzero(flatness) < 2 or not np.isfinite(z).all():
        return
    errors = np.log(groups.cores(z).sizes() / sizes)
    left, variance = (
        np.bincount(islands, np.square(x - fitted).sum(1))
        for fitted in (to_numpy(in_blocks(decoder, codes)), (member.T @ x / counts[:, None])[islands])
    )
    misfit = np.interp(left / (variance + 1e-30), CLOSE_FIT, [0, 1])
    factors = np.exp(-flatness * misfit * (errors - np.median(errors[counts >= FEWEST_CELLS])) / 2)
    island_of_expert = (membership(experts).T @ member).toarray().argmax(1)
    encoder.magnify(factors[island_of_expert], (member.T @ z / counts[:, None])[island_of_expert])
