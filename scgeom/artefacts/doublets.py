"""Cells that are the sum of two others.

Before any log, such a cell lies on the straight line between its parents, and has no genes of its own.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..drivers.counts import normalised
from ..drivers.layout import FEWEST_CELLS
from ..ops.arrays.graph import membership
from ..preprocessing.values import library_sizes
from .finding import Finding, Measure, robust_spread
from .scene import Scene

N_GENES = 1000
MOST_POPULATIONS = 40  # the largest; the work grows with the cube of their number
LEAST_PART = 0.15  # of a cell's counts from its lesser parent; ambient RNA gives less
BEYOND = 4  # deviations from each parent population; along a continuum no cell is that far from both
OWN_GENES = 0.5  # what the sums leave unexplained, over what they explain beyond a single population
FEWEST = 0.01  # of the cells; any droplet experiment has a few
MANY = 0.03
SUM_OF_DEPTHS = 0.8  # of both parents' together; a single cell has about 0.5


class Mixes(NamedTuple):
    """For each cell: its two parents, its `share` of the second, how much closer it is to that mix than to any one
    population, its depth over the parents' sum, and whether all that makes it a suspect."""

    first: np.ndarray
    second: np.ndarray
    share: np.ndarray
    gain: np.ndarray
    depth: np.ndarray
    suspect: np.ndarray


@dataclass(frozen=True)
class Populations:
    """Their `centres` in the weighted `genes`, typical `depths`, and the `spread` of each along the line to each
    other. Only the `pure` ones can be parents."""

    genes: np.ndarray
    weights: np.ndarray
    centres: np.ndarray
    depths: np.ndarray
    spread: np.ndarray
    pure: np.ndarray

    @classmethod
    def fit(cls, cells: sparse.csr_matrix, labels: np.ndarray) -> "Populations":
        sizes, shares = np.bincount(labels), normalised(cells)
        average = sparse.diags(1 / sizes) @ membership(labels).T
        means = (average @ shares).toarray()
        noise = ((average @ shares.power(2)).toarray() - means**2).mean(0).clip(0)
        weights = (cells.getnnz(axis=0) >= FEWEST_CELLS) / np.sqrt(noise + 0.1 * np.median(noise) + 1e-6)
        genes = np.argsort(-means.std(0) * weights, kind="stable")[:N_GENES]
        centres = means[:, genes] * weights[genes]
        products, depths = shares[:, genes] @ (centres * weights[genes]).T, library_sizes(cells)
        members = [labels == label for label in range(len(sizes))]
        spread = np.array(
            [[robust_spread(line) for line in (products[m] - products[m, a, None]).T] for a, m in enumerate(members)]
        )
        pure = sizes >= max(FEWEST_CELLS, np.sort(sizes)[-MOST_POPULATIONS:][0])
        return cls(genes, weights[genes], centres, np.array([np.median(depths[m]) for m in members]), spread, pure)

    def profiles(self, cells: sparse.csr_matrix) -> sparse.csr_matrix:
        return normalised(cells)[:, self.genes] @ sparse.diags(self.weights)

    def mixes(self, cells: sparse.csr_matrix) -> Mixes:
        """Each cell's closest point on any line between two pure populations."""
        pure, rows = np.flatnonzero(self.pure), np.arange(cells.shape[0])
        products, gram = self.profiles(cells) @ self.centres.T, self.centres @ self.centres.T
        away = np.diag(gram) - 2 * products  # squared distances, less the cell's own squared length
        lengths = (np.diag(gram)[:, None] + np.diag(gram) - 2 * gram).clip(1e-12)
        best, share = np.full(len(rows), np.inf), np.zeros(len(rows))
        first, second = np.zeros((2, len(rows)), dtype=int)
        for index, a in enumerate(pure[:-1]):
            others = pure[index + 1 :]
            along = (away[:, [a]] - away[:, others] + lengths[a, others]) / (2 * lengths[a, others])
            part = along.clip(0, 1)
            left = away[:, [a]] - part * (2 * along - part) * lengths[a, others]
            closest = left.argmin(1)
            better = left[rows, closest] < best
            first[better], second[better] = a, others[closest[better]]
            best[better], share[better] = left[rows, closest][better], part[rows, closest][better]
        gain, length = away[:, pure].min(1) - best, lengths[first, second]
        depth = library_sizes(cells) / (self.depths[first] + self.depths[second]).clip(1)
        suspect = (share * length > BEYOND * self.spread[first, second]) & (gain > LEAST_PART**2 * length)
        suspect &= (1 - share) * length > BEYOND * self.spread[second, first]
        # Shallow cells are noisy and rich in ambient RNA, and two cells are rarely shallow together.
        return Mixes(first, second, share, gain, depth, suspect & (depth > 1 / 3))

    def are_sums(self, cells: sparse.csr_matrix) -> bool:
        """Whether the mixes leave no mean difference but noise. A type between two others has genes of its own."""
        mixes = self.mixes(cells)
        share = mixes.share[:, None]
        left = self.profiles(cells).toarray() - (1 - share) * self.centres[mixes.first]
        left -= share * self.centres[mixes.second]
        own = np.square(left.mean(0)).sum() - left.var(0).sum() / max(1, len(left) - 1)
        return bool(own < OWN_GENES * mixes.gain.mean())


def doublets(scene: Scene) -> Finding | None:
    assert scene.counts is not None
    cells, labels = scene.cells, scene.layout.populations
    model = Populations.fit(cells, labels)
    # An island of doublets is a population itself, and must not stand for its own cells.
    for label in sorted(np.flatnonzero(model.pure), key=lambda label: np.sum(labels == label)):
        others, own = replace(model, pure=model.pure & (np.arange(len(model.pure)) != label)), cells[labels == label]
        if others.pure.sum() >= 2 and others.mixes(own).suspect.mean() > 1 / 3 and others.are_sums(own):
            model = others
    if model.pure.sum() < 2:
        return None
    mixes, accepted = model.mixes(cells), np.zeros((len(model.pure),) * 2, dtype=bool)
    for a, b in np.unique(np.c_[mixes.first, mixes.second][mixes.suspect], axis=0):
        accepted[a, b] = model.are_sums(cells[mixes.suspect & (mixes.first == a) & (mixes.second == b)])
    found = mixes.suspect & accepted[mixes.first, mixes.second]
    if found.sum() < max(FEWEST_CELLS, FEWEST * len(found)):
        return None
    if len(found) < len(scene.points):
        mixes = Mixes(*map(np.concatenate, zip(*scene.counts.map(model.mixes))))
        found = mixes.suspect & accepted[mixes.first, mixes.second]
    depth = np.median(mixes.depth[found])
    problem = bool(found.mean() >= MANY and depth >= SUM_OF_DEPTHS)
    evidence = (
        f"{found.sum():,} cells ({found.mean():.1%}) are mixes of two distinct populations, with no genes of their own "
        f"and {depth:.0%} of the counts of both together"
    ) + ". Cells in transition can look the same" * (not problem)
    measure = Measure("share of the counts from a second population", np.minimum(mixes.share, 1 - mixes.share))
    return Finding("doublets", evidence, measure, found, problem=problem)
