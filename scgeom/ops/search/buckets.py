"""Points split into k-means buckets, and which buckets each point has to search for most of its neighbours."""

import numpy as np
import torch
from torch import Tensor

from ..arrays.matrix import random_rows
from .kmeans import fit_centres, k_means
from .nearest import Index, Probes

BUCKET_SIZE = 96  # with smaller buckets, the extra centres cost more comparisons than they save
REGION_SIZE = 16  # nearby buckets that are stored together, so that a block of points searches mostly the same ones
SCALE_RANK = 4  # the distance to this nearest centre tells how far apart centres are around a point
PASSES = 1  # of k-means; further passes take more time than they save in the search
SAMPLE = 512  # points whose true neighbours are found; they measure a recall near 99% to about 0.2%
BUCKETS_PER_ROOT = 4  # n points get at most this many times √n buckets
RATIO_MARGIN = 1.001  # the factor by which a search ratio exceeds what the sample needs
DISTANCE_TOLERANCE = 1e-5  # a neighbour counts as true if it is at most this share further than the last true one


class Buckets:
    """`index` has the points sorted by bucket, in `order`. A point searches its `home` bucket, and those whose centres
    are within some `ratio` of its `scale`, the squared distance to its fourth nearest centre."""

    def __init__(self, x: Tensor, rng: np.random.Generator, device: torch.device) -> None:
        # Centres cost count comparisons and buckets a multiple of n / count, so the best count grows as the root of n.
        count = max(REGION_SIZE, min(len(x) // BUCKET_SIZE, int(BUCKETS_PER_ROOT * len(x) ** 0.5)))
        centres = fit_centres(x, count, rng, device, PASSES)
        self.centres = centres[k_means(centres, count // REGION_SIZE, rng, device)[1][:, 0].argsort(stable=True)]
        apart, near = Index(self.centres, device).nearest(x, SCALE_RANK)
        self.home, self.order = near[:, 0].sort(stable=True)
        self.scale = apart[self.order, -1].square_()
        self.sizes = np.bincount(self.home.cpu().numpy(), minlength=count)
        self.index = Index(x.index_select(0, self.order), device, (self.centres, self.sizes))

    def probes(self, rows: slice, ratio: float) -> Probes:
        return Probes(self.home[rows], ratio * self.scale[rows])


class Sample:
    """Some of the sorted points, whose true neighbours give the recall and the cost of each search ratio."""

    def __init__(self, buckets: Buckets, k: int, p: int, rng: np.random.Generator) -> None:
        self.rows = torch.from_numpy(random_rows(len(buckets.home), SAMPLE, rng)).to(buckets.home.device)
        points, self.sizes = buckets.index.points[self.rows], buckets.sizes
        distances, places = buckets.index.nearest(points, k + 1, p=p, zeros=1)
        self.farthest = distances[:, -1:]
        squared = torch.cdist(points.cpu().double(), buckets.centres.cpu().double()).square_()
        # The ratio at which each point reaches each bucket, and each of its neighbours.
        ratios = squared.div_(buckets.scale[self.rows, None].cpu() + 1e-36)
        self.ratios = ratios.scatter_(1, buckets.home[self.rows, None].cpu(), 0).numpy()
        self.needed = np.take_along_axis(self.ratios, buckets.home[places[:, 1:]].cpu().numpy(), axis=1)

    def ratio_for(self, recall: float) -> float:
        # A little more, since many points can need exactly the ratio 1.
        return RATIO_MARGIN * float(np.quantile(self.needed, recall, method="higher"))

    def comparisons(self, ratio: float) -> float:
        """With how many others a point is compared, on average."""
        return float((self.ratios <= ratio).mean(0) @ self.sizes)

    def ratio_within(self, comparisons: float) -> float:
        """The largest ratio that needs no more than so many `comparisons`."""
        order = self.ratios.argsort(axis=None)
        work = self.sizes[order % len(self.sizes)].cumsum() / len(self.rows)
        return float(self.ratios.flat[order[np.searchsorted(work[:-1], comparisons)]])

    def recall(self, distances: Tensor) -> float:
        """From the distances to the neighbours found for all sorted points."""
        return float((distances[self.rows] <= self.farthest * (1 + DISTANCE_TOLERANCE)).float().mean())
