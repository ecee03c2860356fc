"""Whether new cells are of a kind that the reference lacks. Of two scores, the larger counts.

One measures how far a cell is from the reference. Between studies all cells are far, so it allows for their shared
shift, and then sees only gross differences. The other compares a cell's misfit with that of the other new cells.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..ops.arrays.matrix import random_rows, spread_rows, to_tensor
from ..ops.runtime.threads import in_parallel, one_thread, spans
from ..ops.search.knn import knn, knn_among
from ..preprocessing.shared_genes import SharedGenes, residual_components
from .reference import Placed, mean_of
from .shift import NOTABLE_SHIFT

POOL = 30  # similar new cells, whose noise cancels in their mean
OWN_SHIFT = 2.5  # a population's shift may be this many times the shared one, as monocytes' is under interferon
SAMPLE = 3000  # new cells whose genes are compared; the others take the score of the nearest of them
FEWEST_COMPARED = 100  # fewer cells make too few pools to show what misfit is usual
TOP_GENES = 10  # the genes with the largest residuals, over which the second misfit is averaged
# Over all markers and in the top genes, as multiples of the usual misfit. Between studies of blood, up to a tenth of
# familiar cells exceed them.
MISFIT_LIMITS = (1.6, 2.0)
MISFIT_WEIGHT = 0.2  # the power of the misfit by which distances are multiplied: it matters only near the limit
# The distance score reaches 1 for 5% of familiar cells, whose labels are sound. It hardly ever reaches this for them.
CLEARLY_NOVEL = 1.2
STEEPNESS = 12  # confidence falls from 0.9 to 0.1 as a score goes from a sixth below its limit to a fifth above
MISFIT_RANGE = (0.5, 2)  # the misfit is clipped to this before it weights the distance
UNSHIFTED_FACTOR = 1.2  # the factor on MISFIT_LIMITS without a shift; it falls to 1 at a notable one
SCORE_RANGE = (0.1, 10)  # a score is clipped to this before it is turned into a confidence
REFERENCE_SAMPLE = 2000  # the reference cells whose own offsets show what is usual
USUAL_QUANTILE = 0.975  # the quantile of those offsets at which a score is 1, if there is no shift
LEAST_SPREAD = 1e-3  # added to the neighbours' spread, as a share of the median distance between reference cells
SPREAD_SAMPLE = 200  # about this many reference cells give that distance
MATCHES = POOL // 3  # the reference cells whose mean is a new cell's expected expression
CELLS_PER_POOL_MEMBER = 40  # a pool holds at most one cell in this many
SMALLEST_POOL = POOL // 3  # but at least this many cells
ROOT_OFFSET = 0.05  # added before the square root: the level of a gene that is seen in 1 cell of 20
SCORED_NEIGHBOURS = 3  # a cell's misfit is the mean over this many nearest cells of the sample
CHOSEN_NEIGHBOURS = 3  # each reference cell marks this many nearest new cells as familiar
SMOOTHING_PASSES = 3  # the times that those marks are averaged over the pools
LEAST_FAMILIARITY = 0.05  # added to every cell's share of marks
VARIANCE_FLOOR = 1e-3  # added to a gene's variance, as a share of the mean over genes
# A misfit is multiplied by ((1 + offset) / (f + offset))^power, where f is the cell's familiarity over the mean one.
DOUBT_OFFSET, DOUBT_POWER = 0.25, 1 / 3


@dataclass(frozen=True)
class Novelty:
    """Both scores are above 1 for a cell that is novel."""

    distance: np.ndarray
    misfit: np.ndarray

    @classmethod
    @one_thread()
    def of(
        cls, placed: Placed, shared_shift: float, unshifted: Tensor, reference: Tensor, genes: SharedGenes | None
    ) -> Self:
        """`placed` has the cells as they came, and `unshifted` without their shift, in the space of `reference`."""
        distance = _distance(placed, OWN_SHIFT * shared_shift)
        if min(len(unshifted), len(reference)) < FEWEST_COMPARED:
            return cls(distance, np.zeros_like(distance))
        misfits = _misfits(unshifted, reference, genes, placed.device)
        weight = misfits[:, 0].clip(*MISFIT_RANGE) ** MISFIT_WEIGHT
        # Without a shift the distance misses little, so the misfit can be stricter and flag fewer familiar cells.
        limits = np.multiply(
            MISFIT_LIMITS, np.interp(shared_shift, [0, NOTABLE_SHIFT], [UNSHIFTED_FACTOR, 1]), dtype=np.float32
        )
        return cls(distance * weight, (misfits / limits).max(1))

    @property
    def score(self) -> np.ndarray:
        return np.maximum(self.distance, self.misfit)

    @property
    def fit(self) -> np.ndarray:
        """From 1 for a cell that some type of the reference fits, to 0 for one that none does."""
        return 1 / (1 + np.maximum(self.distance / CLEARLY_NOVEL, self.misfit).clip(*SCORE_RANGE) ** STEEPNESS)


def _distance(placed: Placed, allowance: float) -> np.ndarray:
    """With no `allowance`, it is above 1 for about 5% of the reference's own cells, were they new."""
    reference = placed.reference
    usual = Placed.among(reference[spread_rows(len(reference), REFERENCE_SAMPLE)], reference, placed.device, skip=1)
    limits = [
        max(float(np.hypot(float(known.quantile(USUAL_QUANTILE)), allowance)), 1e-30) for known in _offsets(usual)
    ]
    return torch.stack([ours / limit for ours, limit in zip(_offsets(placed), limits)]).amax(0).clamp(max=1e30).numpy()


def _offsets(placed: Placed) -> list[Tensor]:
    """A cell's offset from its neighbours' mean, over their spread; and the same pooled over similar new cells.

    Noise is most of one cell's offset. It cancels in the pool, where the offset that a new type shares does not.
    """
    cells, reference = placed.cells, placed.reference

    def of_block(rows: slice) -> tuple[Tensor, Tensor]:
        around = reference[placed.indices[rows]]
        centre = around.mean(1)
        return cells[rows] - centre, (around - centre[:, None]).norm(dim=2).mean(1)

    offset, spread = (torch.cat(part) for part in zip(*in_parallel(of_block, spans(len(cells), 256))))
    spread += LEAST_SPREAD * reference[:: 1 + len(reference) // SPREAD_SAMPLE].diff(dim=0).norm(dim=1).median() + 1e-30
    scores = [offset.norm(dim=1) / spread]
    if len(cells) > POOL:
        pooled = mean_of(torch.cat([offset, spread[:, None]], dim=1), knn(cells, POOL, device=placed.device).indices)
        scores.append(pooled[:, :-1].norm(dim=1) / pooled[:, -1])
    return scores


def _misfits(cells: Tensor, reference: Tensor, genes: SharedGenes | None, device: torch.device) -> np.ndarray:
    """How badly a cell's pool follows from its neighbours in the reference: in the `genes`, or else in the features."""
    rng = np.random.default_rng(0)
    rows = random_rows(len(cells), SAMPLE, rng)
    used, neighbours = knn_among(cells[rows], reference, MATCHES, device=device).indices.unique(return_inverse=True)
    new, old = cells[rows], reference[used]
    if genes is not None:
        new_logs, old_logs = genes.logs(used.numpy())
        new, old = to_tensor(new_logs[rows]), to_tensor(old_logs)
        cells = torch.cat([cells, to_tensor(residual_components(cells.numpy(), new_logs, rows))], dim=1)
        reference = pad(reference, (0, cells.shape[1] - reference.shape[1]))
    sample = cells[rows]
    # Among few cells the pools are smaller, so as to stay within one type.
    pools = knn_among(
        sample, sample, min(max(len(rows) // CELLS_PER_POOL_MEMBER, SMALLEST_POOL), POOL), zeros=1, device=device
    ).indices
    found, expected = (
        mean_of(mean_of(x, pools), pools[:, : pools.shape[1] // 2]) for x in (new, mean_of(old, neighbours))
    )
    if genes is not None:
        # Square roots have about the same noise at all levels of expression.
        found, expected = (found + ROOT_OFFSET).sqrt(), (expected + ROOT_OFFSET).sqrt()
    scores = _residual_scores(found, expected, _familiarity(sample, pools, reference, rng, device))
    if len(rows) < len(cells):
        scores = scores[knn_among(cells, sample, SCORED_NEIGHBOURS, zeros=1, device=device).indices].mean(1)
    return scores.numpy()


def _familiarity(
    cells: Tensor, pools: Tensor, reference: Tensor, rng: np.random.Generator, device: torch.device
) -> Tensor:
    """The share of the cells around each that are among the nearest to some reference cell, but never 0."""
    chosen = knn_among(
        reference[random_rows(len(reference), SAMPLE, rng)], cells, CHOSEN_NEIGHBOURS, device=device
    ).indices
    share = cells.new_zeros(len(cells), 1).index_fill_(0, chosen.ravel(), 1)
    for _ in range(SMOOTHING_PASSES):
        share = mean_of(share, pools[:, : pools.shape[1] // 2])
    return share[:, 0] + LEAST_FAMILIARITY


def _residual_scores(found: Tensor, expected: Tensor, familiarity: Tensor) -> Tensor:
    """Regress each gene's `found` on its `expected` values, which removes the study's effect on all populations.

    A type that lies between known ones is a little off in many markers: the genes that regress well. A type with
    genes of its own is far off in a few. These are the two columns, both relative to what is usual.
    """
    weights = familiarity.square() / familiarity.square().sum()
    found, expected = found - weights @ found, expected - weights @ expected
    variances = [weights @ x.square() for x in (found, expected)]
    floor = VARIANCE_FLOOR * variances[0].mean() + 1e-30
    covariance = (weights @ (found * expected)).clamp(min=0)
    slope = covariance / (variances[1] + floor)
    residuals = (found - slope * expected).square()
    usual = weights @ residuals
    residuals /= usual + usual.median() + floor
    explained = slope * covariance / (variances[0] + floor)
    scores = [residuals @ explained.square(), residuals.topk(min(TOP_GENES, len(usual)), sorted=False).values.mean(1)]
    # A pool is likelier to be novel if few of its cells are nearest neighbours of reference cells.
    unfamiliar = ((1 + DOUBT_OFFSET) / (familiarity / (weights @ familiarity) + DOUBT_OFFSET)) ** DOUBT_POWER
    return torch.stack([unfamiliar * x.sqrt() / (weights @ x.sqrt() + 1e-30) for x in scores], dim=1)
