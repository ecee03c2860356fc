"""Nearest neighbours, exact or approximate.

The points are split into k-means cells, and each cell's points search the cells that they are closest to. How many
is measured on a sample whose true neighbours are known, so recall does not depend on the kind of data, up to a bound
on the work.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .checks import check_choice
from .kmeans import k_means
from .matrix import random_rows
from .memory import FEWER_FEATURES, check_dense, check_memory
from .nearest import nearest, smallest
from .ranks import check_alike, combined, own
from .report import logger, progress_bar
from .threads import block_values, in_parallel, one_thread, spans

METRICS = {"euclidean": 2, "l2": 2, "sqeuclidean": 2, "cosine": 2, "correlation": 2}
METRICS |= {"manhattan": 1, "cityblock": 1, "l1": 1}
ALWAYS_EXACT = 8192
RECALL = 0.99  # on the sample; the margin above 0.98 covers its sampling error
UNLIMITED = 100_000  # above this many points, the work for each is bounded, at the cost of recall
SAMPLE = 512
VOTES = 12
GRAPH_BYTES = 88  # for each neighbour, measured at the peak of making UMAP's graph on the host
SEARCH_BYTES = 24  # for each neighbour's distance and index, and their first working copies


class Neighbors(NamedTuple):
    """For each row its k nearest others, nearest first."""

    distances: Tensor
    indices: Tensor


@torch.no_grad()
@one_thread()
def knn(
    x: Tensor,
    k: int,
    *,
    metric: str = "euclidean",
    exact: bool = False,
    rng: np.random.Generator | None = None,
    device: torch.device | None = None,
    progress: bool = False,
    graph_bytes: int = GRAPH_BYTES,
) -> Neighbors:
    """The `k` nearest other rows of each row of `x`. Unless `exact`, about 1% are missed; if many more, it says so.

    The result lies beside `x`. If the search is to run on another `device`, it sees one part of `x` at a time.
    The search is refused if the caller's graph, of `graph_bytes` for each neighbour, would not fit in memory.
    """
    _check_search_fits(x, k, metric, graph_bytes)
    device = device or x.device
    rng = np.random.default_rng(0) if rng is None else rng
    points, unit = _in_range(for_metric(x, metric))
    n, p = len(points), METRICS[metric]
    check_alike(x, rng)
    cells = _Cells(points, rng, device, exact=exact or n <= ALWAYS_EXACT)
    limit = cells.score_needed(k, p, rng)
    distances, indices = points.new_zeros(n, k), torch.zeros(n, k, dtype=torch.long, device=x.device)

    def search(job: tuple[int, slice]) -> None:
        cell, rows = job
        names, candidates = cells.candidates(cell, limit, k + 1)
        found, index = cells.nearest(rows, candidates, k + 1, p)
        mine = cells.order[rows]
        distances[mine], indices[mine] = found[:, 1:], others(names[index], mine)

    jobs = own(cells.blocks())
    for part in progress_bar(spans(len(jobs), 128), "Neighbours", show=progress):
        in_parallel(search, jobs[part], device)
    return Neighbors(in_metric(combined(distances).mul_(unit), metric), combined(indices))


@torch.no_grad()
def knn_among(
    queries: Tensor, x: Tensor, k: int, *, metric: str = "euclidean", zeros: int = 0, device: torch.device | None = None
) -> Neighbors:
    """The exact `k` nearest rows of `x` to each of the `queries`. `device` is as in :func:`knn`."""
    (points, unit), device = _in_range(for_metric(x, metric)), device or x.device

    def search(part: Tensor) -> list[Tensor]:
        return [found.to(x.device) for found in nearest(part.to(device), points, k, p=METRICS[metric], zeros=zeros)]

    parts = (for_metric(queries, metric) / unit).split(block_values(device) // 512)
    distances, indices = (torch.cat(part) for part in zip(*in_parallel(search, parts, device)))
    return Neighbors(in_metric(distances.mul_(unit), metric), indices)


def _check_search_fits(x: Tensor, k: int, metric: str, graph_bytes: int) -> None:
    # The search sorts a copy of the points, and angles need two more.
    copies = 3 if metric in ("cosine", "correlation") else 1
    check_dense(x.shape, x.element_size(), FEWER_FEATURES, copies=copies, device=x.device)
    what = f"A graph of {k:,} neighbours for each of {len(x):,} cells"
    fewer = "Lower n_neighbors, or the perplexity, which takes three times as many neighbours. Or take fewer cells."
    check_memory(len(x) * k * graph_bytes, what, fewer)
    check_memory(len(x) * k * SEARCH_BYTES, what, fewer, x.device)


def others(found: Tensor, rows: Tensor) -> Tensor:
    """The neighbours of `rows` without those rows. Each comes first, unless a twin does, which then takes its place."""
    return found[:, 1:].where(found[:, 1:] != rows[:, None], found[:, :1])


def for_metric(x: Tensor, metric: str) -> Tensor:
    """Rows whose Euclidean or Manhattan distances have the order of `metric`'s."""
    check_choice("metric", metric, METRICS)
    if metric not in ("cosine", "correlation"):
        return x
    x = x - x.mean(1, keepdim=True) if metric == "correlation" else x
    largest = x.detach().abs().amax(1, keepdim=True)
    # A row of zeros gets a direction of its own: it is at distance 1 from all others.
    return F.normalize(torch.cat([x / largest.where(largest > 0, 1), largest == 0], dim=1))


def in_metric(distances: Tensor, metric: str) -> Tensor:
    """Distances between rows of `for_metric`, as `metric` states them."""
    if metric in ("cosine", "correlation"):
        return distances.square() / 2
    return distances.square() if metric == "sqeuclidean" else distances


def _in_range(x: Tensor) -> tuple[Tensor, float]:
    """`x` over a power of two, if its squares would otherwise overflow or vanish."""
    largest = max(abs(float(end)) for end in x.aminmax())
    if largest == 0 or 1e-8 < largest < 1e15:
        return x, 1.0
    unit = 2.0 ** max(-120, int(np.log2(largest)) - 40)
    return x / unit, unit


class _Cells:
    """The points sorted by k-means cell. In `ranking`, a pair of cells scores low if it is worth searching."""

    def __init__(self, x: Tensor, rng: np.random.Generator, device: torch.device, *, exact: bool) -> None:
        n, self.device = len(x), device
        self.rows_at_once = block_values(device) // 256
        count = max(1, min(n // (self.rows_at_once // (2 if exact else 5)), int(4 * n**0.5)))
        centres, near = k_means(x, count, rng, device, nearest=1 if exact else min(VOTES, count))
        self.home, self.order = near[:, 0].sort(stable=True)
        self.points = x.index_select(0, self.order)
        self.sizes = np.bincount(self.home.cpu().numpy(), minlength=count)
        self.starts = self.sizes.cumsum() - self.sizes
        self.ranking = None if exact else self._rank(near.cpu().numpy(), centres)

    def _rank(self, near: np.ndarray, centres: Tensor) -> np.ndarray:
        """Points vote for the centres closest to them. A pair of cells scores minus its votes over the work of
        searching it. Pairs without votes come after those, by their distance over that of the cell's nearest others."""
        count, sizes = len(centres), self.sizes.clip(1).astype(np.float32)
        weights = np.tile(1 / np.arange(1, near.shape[1] + 1, dtype=np.float32) ** 2, len(near))
        votes = np.bincount((near[:, :1] * count + near).ravel(), weights, count * count).astype(np.float32)
        votes = votes.reshape(count, count) / sizes / sizes[:, None]
        votes += votes.T
        apart = torch.cdist(centres, centres)
        apart /= smallest(apart, 2 * VOTES)[0][:, -1:] + 1e-30
        score = np.where(votes > 0, -votes, apart.cpu().numpy())
        np.fill_diagonal(score, -np.inf)
        return score

    def nearest(self, rows: Tensor | slice, among: Tensor, k: int, p: int) -> list[Tensor]:
        return [found.to(among.device) for found in nearest(self.points[rows].to(self.device), among, k, p=p, zeros=1)]

    def score_needed(self, k: int, p: int, rng: np.random.Generator) -> float | None:
        """Up to which score cells must be searched for the recall wanted; None for all."""
        if self.ranking is None:
            return None
        sample = torch.from_numpy(random_rows(len(self.points), SAMPLE, rng)).to(self.points.device)

        def cells_of_neighbours(rows: Tensor) -> Tensor:
            return self.home[self.nearest(rows, self.points, k + 1, p)[1][:, 1:]]

        found = torch.cat(in_parallel(cells_of_neighbours, sample.split(SAMPLE // 4), self.device)).cpu().numpy()
        scores = self.ranking[self.home[sample].cpu().numpy()]
        needed = np.take_along_axis(scores, found, axis=1)
        limit = float(np.quantile(needed, RECALL, method="higher"))
        searched, most = np.mean((scores <= limit) @ self.sizes), block_values(self.device) // 12
        if len(self.points) <= UNLIMITED or searched <= most:
            return limit if searched < 0.6 * len(self.points) else None
        order = scores.argsort(axis=None)
        work = self.sizes[order % len(self.sizes)].cumsum() / len(scores)
        limit = float(scores.flat[order[np.searchsorted(work, most)]])
        if (recall := np.mean(needed <= limit)) < 0.95:
            logger.warning(
                f"These cells vary in many directions, so the search finds about {recall:.0%} of the nearest "
                "neighbours; the others that it gives are nearly as close. pp.neighbors(exact=True) finds all."
            )
        return limit

    def blocks(self) -> list[tuple[int, slice]]:
        return [
            (cell, slice(start + rows.start, start + rows.stop))
            for cell, (start, size) in enumerate(zip(self.starts.tolist(), self.sizes.tolist()))
            for rows in spans(size, 2 * self.rows_at_once)
            if size
        ]

    def candidates(self, cell: int, limit: float | None, fewest: int) -> tuple[Tensor, Tensor]:
        """The row numbers and the points that the members of `cell` search."""
        if limit is None or self.ranking is None:
            return self.order, self.points
        best = self.ranking[cell].argsort()
        ends = self.sizes[best].cumsum()
        chosen = best[: max(np.count_nonzero(self.ranking[cell] <= limit), np.searchsorted(ends, 2 * fewest)) + 1]
        ends = ends[: len(chosen)]
        rows = np.arange(ends[-1]) + np.repeat(self.starts[chosen] + self.sizes[chosen] - ends, self.sizes[chosen])
        picked = torch.from_numpy(rows).to(self.points.device)
        return self.order.index_select(0, picked), self.points.index_select(0, picked)
