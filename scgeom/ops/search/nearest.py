"""The k nearest of some points to each of some queries: by a compiled loop on the CPU, and on tiles elsewhere."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..runtime.compiled import loop_suits
from ..runtime.threads import block_values, in_parallel, spans
from .search_loop import Panels, smallest_columns

LOOP_ROWS = 1024  # queries in one call of the loop; they and their neighbours so far stay in the cache
LOOP_VALUES = 2**15  # of the points that all those queries search before the next ones
MOST_INSERTED = 512  # an insertion takes time in proportion to k, so for more a selection is quicker
FEW_FEATURES = 4  # up to here differences cost little more than a matrix product, which would lose most rows' digits
CANCELLATION_LIMIT = 1e-4  # a squared distance below this share of the query's squared norm has lost most of its digits


class Probes(NamedTuple):
    """A query searches its `home` bucket, and those whose centres are at a squared distance below its `reach`."""

    home: Tensor
    reach: Tensor


class Index:
    """Points to search on `device`. If they lie in buckets, one after another, `buckets` has the centres and sizes."""

    def __init__(self, points: Tensor, device: torch.device, buckets: tuple[Tensor, np.ndarray] | None = None) -> None:
        self.points, self.device, self.buckets = points, device, buckets
        self.compiled = loop_suits(points) and points.device == device
        self.rows_at_once = LOOP_ROWS if self.compiled else block_values(device) // 4096 + 256
        if self.compiled and buckets:
            self.panels, self.centres = Panels(points, buckets[1]), Panels(buckets[0], np.array([len(buckets[0])]))
        elif self.compiled:
            chunks = spans(len(points), max(256, LOOP_VALUES // points.shape[1]))
            self.panels = Panels(points, np.array([chunk.stop - chunk.start for chunk in chunks]))

    def nearest(
        self, queries: Tensor, k: int, *, p: int = 2, zeros: int = 0, probes: Probes | None = None
    ) -> tuple[Tensor, Tensor]:
        """As :func:`nearest`, on the queries' device. Distances are infinite where `probes` reach too few points."""
        k = min(k, len(self.points))

        def search(rows: slice) -> list[Tensor]:
            mine = None if probes is None else Probes(probes.home[rows], probes.reach[rows])
            if self.compiled:
                return list(self.panels.search(queries[rows], k, p, None if mine is None else (self.centres, *mine)))
            return [
                part.to(queries.device) for part in self._on_tiles(queries[rows].to(self.device), k, p, zeros, mine)
            ]

        # Few queries are still shared among threads if there are many points.
        most = min(self.rows_at_once, max(64, 2**24 // len(self.points))) if self.compiled and not probes else None
        parts = in_parallel(search, spans(len(queries), most or self.rows_at_once), self.device)
        distances, positions = parts[0] if len(parts) == 1 else (torch.cat(part) for part in zip(*parts))
        return distances, positions

    def _on_tiles(self, queries: Tensor, k: int, p: int, zeros: int, probes: Probes | None) -> tuple[Tensor, Tensor]:
        positions, skipped = torch.arange(len(self.points), device=self.device), None
        centre = _rough_median(queries) if p == 2 and queries.shape[1] > FEW_FEATURES and len(queries) else None
        if probes and self.buckets:
            centres, sizes = self.buckets[0].to(self.device), torch.from_numpy(self.buckets[1]).to(self.device)
            apart = _powers(queries, centres, 2, centre)
            skipped = (apart >= probes.reach.to(self.device)[:, None]).scatter_(
                1, probes.home.to(self.device)[:, None], False
            )
            bucket = torch.searchsorted(sizes.cumsum(0), positions, right=True)
            positions = positions[~skipped.all(0)[bucket]]

        def search(rows: Tensor | slice, centre: Tensor | None) -> tuple[Tensor, Tensor]:
            part = queries[rows]
            best, places = part.new_full((len(part), k), torch.inf), positions.new_zeros(len(part), k)
            for chunk in positions.split(max(k, 4 * block_values(self.device) // max(1, *part.shape))):
                values = _powers(part, self.points[chunk.to(self.points.device)].to(self.device), p, centre)
                if skipped is not None:
                    values.masked_fill_(skipped[rows][:, bucket[chunk]], torch.inf)
                values, columns = smallest(values, k, ordered=False)
                best, kept = smallest(torch.cat([best, values], dim=1), k)
                places = torch.cat([places, chunk[columns]], dim=1).gather(1, kept)
            return best, places

        found, places = search(slice(None), centre)
        if centre is not None:
            trusted = found[:, min(zeros, k - 1)] >= CANCELLATION_LIMIT * (queries - centre).square().sum(1)
            if len(imprecise := (~trusted).nonzero()[:, 0]):
                found[imprecise], places[imprecise] = search(imprecise, None)
        return found.clamp_(min=0).sqrt_() if p == 2 else found, places


def nearest(queries: Tensor, points: Tensor, k: int, *, p: int = 2, zeros: int = 0) -> tuple[Tensor, Tensor]:
    """Distances, ascending, and positions in `points`; `p` is 2 for Euclidean and 1 for Manhattan distances.

    `zeros` is how many distances of each query are known to be zero: 1 if the queries are among the points.
    The search runs on the queries' device, to which the points are moved a chunk at a time.
    """
    return Index(points, queries.device).nearest(queries, k, p=p, zeros=zeros)


def smallest(values: Tensor, k: int, *, ordered: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` smallest values of each row, or all if those are fewer, and their columns."""
    k = min(k, values.shape[1])
    if loop_suits(values) and 0 < k <= MOST_INSERTED:
        columns = smallest_columns(values, k)
        return values.gather(1, columns), columns
    return values.topk(k, largest=False, sorted=ordered)


def _rough_median(x: Tensor) -> Tensor:
    """The median of a few rows. Unlike `median`, sorting is allowed under torch's deterministic algorithms."""
    few = x[:: max(1, len(x) // 9)]
    return few.sort(0).values[len(few) // 2]


def _powers(queries: Tensor, points: Tensor, p: int, centre: Tensor | None) -> Tensor:
    """Distances to the power `p`: by a matrix product about `centre`, which is quick, or else from differences."""
    if centre is not None:
        queries, points = queries - centre, points - centre
        return torch.addmm(points.square().sum(1), queries, points.T, alpha=-2).add_(queries.square().sum(1)[:, None])
    if queries.shape[1] > FEW_FEATURES:
        return torch.cdist(queries, points, p=p, compute_mode="donot_use_mm_for_euclid_dist").pow_(p)
    total = queries.new_zeros(len(queries), len(points))
    for ours, theirs in zip(queries.T, points.T):
        total += (ours[:, None] - theirs).abs_().pow_(p)
    return total
