"""Nearest neighbours, exact or approximate.

The points are split into k-means buckets, and each point searches the buckets that it is closest to. The search
radius is calibrated on a sample whose true neighbours are known, so recall does not depend on the kind of data. In
large, noisy data sets each point searches fewer buckets, and then its neighbours' neighbours.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..runtime.compiled import loop_suits
from ..runtime.ranks import check_alike, combined, own
from ..runtime.report import logger, progress_bar
from ..runtime.threads import in_parallel, one_thread, spans
from ..validation.checks import check_choice
from ..validation.memory import FEWER_FEATURES, check_dense, check_memory
from .buckets import Buckets, Sample
from .nearest import Index, Probes
from .refine import cost_of_pass, links, refined

METRICS = {"euclidean": 2, "l2": 2, "sqeuclidean": 2, "cosine": 2, "correlation": 2}
METRICS |= {"manhattan": 1, "cityblock": 1, "l1": 1}
ALWAYS_EXACT = 8192  # up to this many points, the search is exact
RECALL = 0.993  # on the sample; the margin above 0.99 covers its sampling error
REFINE_ABOVE = 100_000  # above this many points, the work for each is bounded, at the cost of recall
FEW_COMPARISONS = 500  # for each point; this many cost about as much as making the buckets
CHEAP_RECALL = 0.999  # the target if it takes no more than FEW_COMPARISONS, as in few dimensions
WORTH_REFINING = 4  # a rough search and its refinement take about as long as this many refinement passes
ROUGH_RECALL = 0.96  # one pass over neighbours' neighbours takes this to the full recall
MOST_COMPARISONS = 12_000  # of each point in a rough search
MOST_PASSES = 2  # later ones find almost nothing
SUFFICIENT_RECALL = 0.98  # from this recall, another pass adds under 0.003
LOW_RECALL = 0.95  # below this, the user is warned
FEWEST_JOBS = 16  # so that threads finish at about the same time
GRAPH_BYTES = 88  # for each neighbour, measured at the peak of making UMAP's graph on the host
SEARCH_BYTES = 24  # for each neighbour's distance and index, and their first working copies
SAFE_LOW, SAFE_HIGH = 1e-8, 1e15  # data whose largest value is outside this range is rescaled for the search
MIN_UNIT_EXPONENT = -120  # it is divided by a power of two with at least this exponent
TARGET_EXPONENT = 40  # which brings its largest value to about two to this power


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

    The result is on the device of `x`. If the search is to run on another `device`, it sees one part of `x` at a time.
    The search is refused if the caller's graph, of `graph_bytes` for each neighbour, would not fit in memory.
    """
    _check_search_fits(x, k, metric, graph_bytes)
    device = device or x.device
    rng = np.random.default_rng(0) if rng is None else rng
    points, unit = _in_range(for_metric(x, metric))
    p = METRICS[metric]
    check_alike(x, rng)
    if exact or len(points) <= ALWAYS_EXACT:
        index = Index(points, device)
        distances, indices = _in_blocks(partial(_search, index, k, p, None), index, k, progress)
    else:
        distances, indices = _approximate(Buckets(points, rng, device), k, p, rng, progress)
    return Neighbors(in_metric(distances.mul_(unit), metric), indices)


def _approximate(buckets: Buckets, k: int, p: int, rng: np.random.Generator, progress: bool) -> Neighbors:
    index, sample = buckets.index, Sample(buckets, k, p, rng)
    ratio = sample.ratio_for(CHEAP_RECALL)
    if sample.comparisons(ratio) > FEW_COMPARISONS:
        ratio = sample.ratio_for(RECALL)
    refine = len(index.points) > REFINE_ABOVE and sample.comparisons(ratio) > WORTH_REFINING * cost_of_pass(k)
    if refine:
        ratio = min(sample.ratio_for(ROUGH_RECALL), sample.ratio_within(MOST_COMPARISONS))
    found = _in_blocks(partial(_search, index, k, p, partial(buckets.probes, ratio=ratio)), index, k, progress)
    for _ in range(MOST_PASSES if refine else 0):
        table = links(found.indices)
        del found
        found = _in_blocks(partial(refined, index.points, table, p=p), index, k, progress)
        if sample.recall(found.distances) >= SUFFICIENT_RECALL:
            break
    if refine and (recall := sample.recall(found.distances)) < LOW_RECALL:
        logger.warning(
            f"These cells vary in many directions, so the search finds about {recall:.0%} of the nearest "
            "neighbours; the others that it gives are nearly as close. pp.neighbors(exact=True) finds all."
        )
    place = torch.empty_like(buckets.order)
    place[buckets.order] = torch.arange(len(place), device=place.device)

    def unsorted(rows: slice) -> tuple[Tensor, Tensor]:
        return found.distances.index_select(0, place[rows]), buckets.order.take(
            found.indices.index_select(0, place[rows])
        )

    return _in_blocks(unsorted, index, k, progress=False)


def _search(
    index: Index, k: int, p: int, probes: Callable[[slice], Probes] | None, rows: slice
) -> tuple[Tensor, Tensor]:
    """The neighbours of some of the index's own points. A point whose buckets hold too few searches all."""
    queries = index.points[rows]
    found, places = index.nearest(queries, k + 1, p=p, zeros=1, probes=probes(rows) if probes else None)
    if probes and len(short := found[:, -1].isinf().nonzero()[:, 0]):
        found[short], places[short] = index.nearest(queries[short], k + 1, p=p, zeros=1)
    return found[:, 1:], others(places, torch.arange(rows.start, rows.stop, device=places.device))


def _in_blocks(search: Callable[[slice], tuple[Tensor, Tensor]], index: Index, k: int, progress: bool) -> Neighbors:
    """Share the rows among threads, and among processes if there are several."""
    n, points = len(index.points), index.points
    distances, indices = points.new_zeros(n, k), points.new_zeros(n, k, dtype=torch.long)

    def fill(rows: slice) -> None:
        distances[rows], indices[rows] = search(rows)

    jobs = own(spans(n, min(index.rows_at_once, max(256, n // FEWEST_JOBS))))
    for part in progress_bar(spans(len(jobs), 128), "Neighbours", show=progress):
        in_parallel(fill, jobs[part], index.device)
    return Neighbors(combined(distances), combined(indices))


@torch.no_grad()
def knn_among(
    queries: Tensor, x: Tensor, k: int, *, metric: str = "euclidean", zeros: int = 0, device: torch.device | None = None
) -> Neighbors:
    """The exact `k` nearest rows of `x` to each of the `queries`. `device` is as in :func:`knn`."""
    (points, unit), device = _in_range(for_metric(x, metric)), device or x.device
    queries = (for_metric(queries, metric) / unit).to(points)
    distances, indices = Index(points, device).nearest(queries, k, p=METRICS[metric], zeros=zeros)
    return Neighbors(in_metric(distances.mul_(unit), metric), indices)


def _check_search_fits(x: Tensor, k: int, metric: str, graph_bytes: int) -> None:
    # The search sorts a copy of the points, the CPU's loop rearranges another, and angles need two more.
    copies = (3 if metric in ("cosine", "correlation") else 1) + loop_suits(x)
    check_dense(x.shape, x.element_size(), FEWER_FEATURES, copies=copies, device=x.device)
    what = f"A graph of {k:,} neighbours for each of {len(x):,} cells"
    fewer = "Lower n_neighbors, or the perplexity, which takes three times as many neighbours. Or take fewer cells."
    check_memory(len(x) * k * graph_bytes, what, fewer)
    check_memory(len(x) * k * SEARCH_BYTES, what, fewer, x.device)


def others(found: Tensor, rows: Tensor) -> Tensor:
    """Drop each of `rows` from its own neighbours. If a duplicate was found first, that takes the row's place."""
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
    if largest == 0 or SAFE_LOW < largest < SAFE_HIGH:
        return x, 1.0
    unit = 2.0 ** max(MIN_UNIT_EXPONENT, int(np.log2(largest)) - TARGET_EXPONENT)
    return x / unit, unit
