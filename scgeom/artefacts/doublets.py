"""Doublets, found by simulating them as sums of two cells (as by Wolock et al. 2019)."""

import numpy as np
from scipy import sparse

from ..drivers.layout import FEWEST_CELLS, Layout
from ..ops.arrays.matrix import to_tensor
from ..ops.search.nearest import nearest
from ..preprocessing.values import library_sizes
from .finding import Finding, Measure
from .subsample import DownsampledPCA, Subsample

NEIGHBOURS = 20  # of a cell, among the real cells and the simulated doublets together
# Cells and simulated doublets are downsampled to this quantile of depth, so that depth alone does not separate them.
DEPTH_QUANTILE = 0.5
# Two parents must be this many times their spacing apart. Closer ones are of one state, and their sum looks like them.
PARENT_DISTANCE = 2
# Simulated doublets per real cell in a neighbourhood. That is 1 / (doublet rate) where there are only doublets, and
# under 1 in the middle of a continuum.
LEAST_ODDS = 2
LEAST_SHARE = 0.025  # a smaller share of doublets is not reported; any droplet experiment has a few
SIMILAR_DEPTH = 3  # the largest ratio of the parents' depths; beyond it, a sum looks like its deeper parent
BOTH_PARENTS_DEPTH = 0.9  # a cell's depth over that of both parents together, from which it is as deep as both
ONE_PARENT_DEPTH = 0.5  # a cell's depth over that of both parents together, if it is as deep as one


def doublets(subsample: Subsample) -> Finding | None:
    assert subsample.counts is not None
    cells, depths = subsample.cells, library_sizes(subsample.cells)
    pca, real = DownsampledPCA.fit(cells, float(np.quantile(depths, DEPTH_QUANTILE)))
    first, second = np.arange(len(real)), np.random.default_rng(0).permutation(len(real))
    spacing = Layout(real).spacing
    far = np.linalg.norm(real[first] - real[second], axis=1) > PARENT_DISTANCE * (spacing[first] + spacing[second]) / 2
    far &= np.maximum(depths[first], depths[second]) <= SIMILAR_DEPTH * np.minimum(depths[first], depths[second])
    if far.sum() < NEIGHBOURS:
        return None
    first, second = first[far], second[far]
    chosen = cells[:, pca.genes]
    sums = pca.project(chosen[first] + chosen[second], depths[first] + depths[second])
    reference, summed_depth = to_tensor(np.r_[real, sums]), np.r_[0 * depths, depths[first] + depths[second]]

    def score(points: np.ndarray, own_depths: np.ndarray) -> np.ndarray:
        """Each cell's share of simulated doublets among its neighbours, and its depth over theirs."""
        nearby = summed_depth[nearest(to_tensor(points), reference, NEIGHBOURS + 1)[1][:, 1:].numpy()]
        count = np.count_nonzero(nearby, axis=1)
        return np.c_[count / NEIGHBOURS, own_depths * count / nearby.sum(1).clip(1)]

    def of_block(block: sparse.csr_matrix) -> np.ndarray:
        return score(pca.project(block[:, pca.genes], library_sizes(block)), library_sizes(block))

    scores = score(real, depths)
    if _suspects(scores).sum() < max(FEWEST_CELLS, LEAST_SHARE * len(real)):
        return None
    if len(real) < len(subsample.points):
        scores = np.concatenate(subsample.counts.map(of_block))
    found = _suspects(scores)
    depth = np.median(scores[found, 1])
    evidence = (
        f"{found.sum():,} cells ({found.mean():.1%}) lie among simulated doublets of two different cell types, "
        f"and have {depth:.0%} as many counts as those. Cells in transition can look the same"
    )
    measure = Measure("share of simulated doublets among a cell's neighbours", scores[:, 0])
    return Finding("doublets", evidence, measure, found, problem=False)


def _suspects(scores: np.ndarray) -> np.ndarray:
    """Shallow cells are noisy and rich in ambient RNA, so a suspect must have at least the depth of one parent.
    One with the depth of both needs only the inverse odds: in a large island of doublets, those outnumber
    the simulated ones."""
    share, depth = scores.T
    most_simulated, some_simulated = share >= LEAST_ODDS / (1 + LEAST_ODDS), share >= 1 / (1 + LEAST_ODDS)
    return (most_simulated & (depth >= ONE_PARENT_DEPTH)) | (some_simulated & (depth >= BOTH_PARENTS_DEPTH))
