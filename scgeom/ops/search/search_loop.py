"""The CPU's neighbour search: compiled loops that keep each row's smallest values so far, and pass over larger ones."""

import numpy as np
from torch import Tensor, from_numpy

from ..runtime.compiled import compiled
from .search_vectors import KEYS, PANEL, ROWS, insert, lowest_bit, tile

MAX_DISTANCE = np.finfo(np.float32).max
# A key has a distance's bits above a position's. This is added so that no key is a denormal double.
KEY_OFFSET = 1 << 20
EMPTY_KEY = (int(MAX_DISTANCE.view(np.int32)) + KEY_OFFSET) << 32
COLUMN_BITS = 30  # where values can be negative, their sign takes some of the room for positions


def empty_keys(n: int, k: int) -> np.ndarray:
    return np.full((n, k + -k % KEYS), EMPTY_KEY, np.int64)


def from_keys(keys: np.ndarray, p: int) -> tuple[Tensor, Tensor]:
    """Distances, infinite where nothing was found, and positions."""
    found = ((keys >> 32).astype(np.int32) - KEY_OFFSET).view(np.float32)
    found[found == MAX_DISTANCE] = np.inf
    return from_numpy(np.sqrt(found, out=found) if p == 2 else found), from_numpy(keys & 0xFFFFFFFF)


class Panels:
    """Points that lie bucket after bucket, rearranged as (panel, feature, point). A panel holds only one bucket."""

    def __init__(self, points: Tensor, sizes: np.ndarray) -> None:
        self.first_point, self.first_panel = (np.append(0, part.cumsum()) for part in (sizes, -(-sizes // PANEL)))
        # torch, unlike NumPy, starts an array where a line of the cache does.
        self.values = points.new_full((self.first_panel[-1], points.shape[1], PANEL), np.inf).numpy()
        slots = np.arange(len(points)) + np.repeat(PANEL * self.first_panel[:-1] - self.first_point[:-1], sizes)
        self.values[slots // PANEL, :, slots % PANEL] = points.detach().numpy()

    def search(
        self, queries: Tensor, k: int, p: int, probes: "tuple[Panels, Tensor, Tensor] | None" = None
    ) -> tuple[Tensor, Tensor]:
        """Distances, infinite where too few points were seen, and positions.

        `probes` are the buckets' centres, each query's own bucket, and the squared distance within which it searches
        other centres' buckets. Without them it searches all.
        """
        n, rows = len(queries), np.ascontiguousarray(queries.detach().numpy())
        if probes is None:
            centres, home, reach = self.values[:0], np.zeros(n, np.int64), np.zeros(n, np.float32)
        else:
            centres, home, reach = probes[0].values, probes[1].numpy(), probes[2].numpy()
        keys = empty_keys(n, k)
        room = np.full(n, MAX_DISTANCE), np.empty((PANEL, n), np.int64), np.zeros(PANEL, np.int64)
        sums = np.empty(ROWS * PANEL, np.float32)
        buckets = self.values, self.first_panel, self.first_point
        _search(rows, home, reach, centres, *buckets, k, p, keys, *room, sums, sums.view(np.int32))
        return from_keys(keys[:, :k], p)


@compiled
def _search(
    queries: np.ndarray,
    home: np.ndarray,
    reach: np.ndarray,
    centres: np.ndarray,
    panels: np.ndarray,
    first_panel: np.ndarray,
    first_point: np.ndarray,
    k: int,
    p: int,
    keys: np.ndarray,
    bounds: np.ndarray,
    visitors: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
    sum_bits: np.ndarray,
) -> None:
    """Queries search their own buckets first, which lowers their bounds early, and then the others, 16 at a time."""
    n, n_buckets, at_home, group = len(queries), len(first_panel) - 1, 0, 0
    while group * PANEL < n_buckets:
        # List the queries that visit each of the next buckets.
        if at_home < n:
            first_bucket = home[at_home]
            while at_home < n and home[at_home] == first_bucket:
                visitors[0, counts[0]] = at_home
                counts[0] += 1
                at_home += 1
        else:
            first_bucket = group * PANEL
            for i in range(0, n, ROWS):
                rows = (i, i + (i + 1 < n), i + 2 * (i + 2 < n), i + 3 * (i + 3 < n))
                bits = tile(queries, rows, reach, centres, group, 2, sums) if len(centres) else -1
                while bits:
                    bit = lowest_bit(bits)
                    bits &= bits - 1
                    row, lane = i + bit // PANEL, bit % PANEL
                    if row < n and first_bucket + lane < n_buckets and first_bucket + lane != home[row]:
                        visitors[lane, counts[lane]] = row
                        counts[lane] += 1
            group += 1
        for lane in range(PANEL):
            bucket, count = first_bucket + lane, counts[lane]
            counts[lane] = 0
            for i in range(0, count, ROWS):
                rows = (
                    visitors[lane, i],
                    visitors[lane, i + (i + 1 < count)],
                    visitors[lane, i + 2 * (i + 2 < count)],
                    visitors[lane, i + 3 * (i + 3 < count)],
                )
                real = -1 if i + ROWS <= count else (1 << PANEL * (count - i)) - 1
                for panel in range(first_panel[bucket], first_panel[bucket + 1]):
                    bits = tile(queries, rows, bounds, panels, panel, p, sums) & real
                    position = first_point[bucket] + (panel - first_panel[bucket]) * PANEL
                    while bits:
                        bit = lowest_bit(bits)
                        bits &= bits - 1
                        row = visitors[lane, i + bit // PANEL]
                        insert(keys, row, (sum_bits[bit] + KEY_OFFSET) << 32 | (position + bit % PANEL))
                        bounds[row] = np.int32((keys[row, k - 1] >> 32) - KEY_OFFSET).view(np.float32)


def smallest_columns(values: Tensor, k: int) -> Tensor:
    """The columns of each row's `k` smallest values, in the order of those."""
    keys = empty_keys(len(values), k)
    _select(np.ascontiguousarray(values.detach().numpy()).view(np.int32), k, keys)
    return from_numpy(keys[:, :k] & (2**COLUMN_BITS - 1))


@compiled
def _select(bits: np.ndarray, k: int, keys: np.ndarray) -> None:
    for row in range(len(bits)):
        last = keys[row, k - 1]
        for column in range(bits.shape[1]):
            # Floats have the order of their bits, except that negative ones run backwards.
            rank = (bits[row, column] ^ (bits[row, column] >> 31 & 0x7FFFFFFF)) + 2**31 + 4 * KEY_OFFSET
            if rank << COLUMN_BITS < last:
                insert(keys, row, rank << COLUMN_BITS | column)
                last = keys[row, k - 1]
