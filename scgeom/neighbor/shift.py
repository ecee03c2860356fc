"""The shift between a reference's populations and their counterparts among new cells.

Each anchor of the reference is matched to its nearest anchor among the new cells, and not the other way round. So a
type that only the new cells have is not mistaken for a shift. Matches that are not mutual get little weight, so a type
that only the reference has is not mistaken for one either.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ..ops.arrays.matrix import random_rows
from ..ops.runtime.threads import in_parallel, one_thread, spans
from ..ops.search.knn import knn_among
from .reference import NEIGHBOURS, mean_of

ANCHORS = 600  # of each data set; a type of 1% still has a few
# Distances are in units of the noise: that from a reference cell to the mean of its neighbours.
# The shift is first the same everywhere, and in the end each population's own.
SQUARED_WIDTHS = (1e4, 1e4, 16, 16, 4, 4, 4, 2)
DISTINCT_POPULATIONS = 1.5  # anchors this far from each other are of different populations
NOTABLE_SHIFT = 0.5  # a random split of one study gives under 0.1, and two studies over 1
FEWEST_PAIRS = 0.02  # if a smaller share of the pairs of anchors is that far apart, the new cells are one population
LEAST_NOISE = 1e-3  # for a reference that is mostly copies
LEAST_EXPONENT = -30  # smaller weights would be subnormal numbers, which are slow
HEIGHT_DIVISOR = 2  # the extra coordinate of `directions` is the reference's median radius over this
TAIL_POWER = 4  # the smoothing kernel is (1 + d² / (this * squared width))^-this, and is computed by squaring twice
MAX_BASE = 1e4  # the cap on the base of that power
FEWEST_MEMBERS = 5  # an anchor is the mean of at least this many cells
CELLS_PER_MEMBER = 30  # and otherwise of at most one cell in this many
AGREEMENT = 2  # two shifts agree if their squared difference is below their anchors' squared distance over this


def directions(cells: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """Both as unit vectors, in which a study's depth and a type's noise matter less than in the cells themselves.

    They are centred on the reference and get a constant extra coordinate, so that two cells in the same direction from
    the centre stay distinct.
    """
    centre = reference.mean(0)
    height = (reference - centre).norm(dim=1).median().clamp(min=1e-30) / HEIGHT_DIVISOR
    new, old = (normalize(pad((x - centre) / height, (0, 1), value=1)) for x in (cells, reference))
    return new, old


@dataclass(frozen=True)
class Shift:
    """An anchor is the mean of a cell's neighbourhood. Each of the reference's has a counterpart in the query."""

    cells: Tensor
    reference: Tensor
    """Both as `directions`, in which they are matched."""
    reference_anchors: Tensor
    counterparts: Tensor
    """For each anchor and for its counterpart, the indices of the cells that it is the mean of."""
    smoother: Tensor
    """Weights that take the anchors' differences from their counterparts to their shifts."""
    moved: Tensor
    """The reference's anchors after their shifts."""
    noise: float
    shared: float
    """The size of the shift that different populations have in common, in units of the noise."""

    @classmethod
    @one_thread()
    def between(cls, cells: Tensor, reference: Tensor, device: torch.device) -> Self:
        (cells, reference), rng = directions(cells, reference), np.random.default_rng(0)
        query_anchors, reference_anchors = (_neighbourhoods(x, rng, device) for x in (cells, reference))
        old = mean_of(reference, reference_anchors)
        noise = max(float((reference[reference_anchors[:, 0]] - old).norm(dim=1).median()), LEAST_NOISE)
        centre = old.mean(0)
        new, moved = (mean_of(cells, query_anchors) - centre) / noise, (old := (old - centre) / noise)
        apart = torch.cdist(old, old).square()
        for width in SQUARED_WIDTHS:
            gaps = torch.cdist(moved, new).square()
            gap, match = gaps.min(1)
            mutual = (gaps.amin(0)[match] - gap).clamp(min=LEAST_EXPONENT).exp()
            # The kernel has a heavy tail, so that an anchor with no counterpart takes the shift of those around it.
            smoother = (1 + apart / (TAIL_POWER * width)).clamp(max=MAX_BASE).square().square().reciprocal() * mutual
            smoother /= smoother.sum(1, keepdim=True)
            moved = old + smoother @ (new[match] - old)
        shared = _shared_size(new[match] - old, mutual, apart)
        return cls(
            cells, reference, reference_anchors, query_anchors[match], smoother, moved * noise + centre, noise, shared
        )

    @one_thread()
    def remove(self, x: Tensor, reference: Tensor) -> Tensor:
        """`x` without the shift. It holds the new cells in any space, and `reference` the reference in the same."""
        shifts = self.smoother @ (mean_of(x, self.counterparts) - mean_of(reference, self.reference_anchors))
        centre = self.moved.mean(0)
        anchors = (self.moved - centre) / self.noise

        def of_block(rows: slice) -> Tensor:
            gaps = torch.cdist((self.cells[rows] - centre) / self.noise, anchors).square()
            return x[rows] - (gaps.amin(1, keepdim=True) - gaps).clamp(min=LEAST_EXPONENT).softmax(1) @ shifts

        return torch.cat(in_parallel(of_block, spans(len(x), 256)))


def _neighbourhoods(x: Tensor, rng: np.random.Generator, device: torch.device) -> Tensor:
    """Some cells, each with its neighbours. Among few cells they take fewer, so as to stay within their type."""
    count = min(max(FEWEST_MEMBERS, len(x) // CELLS_PER_MEMBER), NEIGHBOURS, len(x))
    return knn_among(x[random_rows(len(x), ANCHORS, rng)], x, count, zeros=1, device=device).indices


def _shared_size(shifts: Tensor, weights: Tensor, apart: Tensor) -> float:
    """From the products of the shifts of distant anchors, in which what is peculiar to either cancels.

    A pair counts only if its counterparts lie to each other roughly as it does; unrelated cells have no shift.
    """
    pairs = weights[:, None] * weights
    counted = pairs * (apart > DISTINCT_POPULATIONS**2) * (torch.cdist(shifts, shifts).square() < apart / AGREEMENT)
    product = (counted * (shifts @ shifts.T)).sum() / (counted.sum() + FEWEST_PAIRS * pairs.sum())
    return float(product.clamp(min=0).sqrt())
