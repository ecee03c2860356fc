"""Better neighbours from neighbours' neighbours, as in a step of NN-descent (Dong et al. 2011)."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..runtime.compiled import compiled, loop_suits
from ..runtime.threads import block_values
from .nearest import smallest
from .search_loop import KEY_OFFSET, empty_keys, from_keys
from .search_vectors import distance, insert, prefetch

FORWARD = 14  # a point's candidates are the neighbours of this many of its nearest neighbours
REVERSE = 24  # and of at most this many reverse neighbours: points that have it among their nearest
AHEAD = 8  # candidates to prefetch; about this many are compared while one is fetched from memory
COMPARISON_COST = 7  # the bucket search reads points in order, and is about this many times as quick for each
USUAL_REVERSE = 10  # a point has about this many reverse neighbours that are not its neighbours too


def cost_of_pass(k: int) -> int:
    """The work for each point, in comparisons of the bucket search."""
    return COMPARISON_COST * (FORWARD + USUAL_REVERSE) * (k + USUAL_REVERSE)


def links(places: Tensor) -> Tensor:
    """For each point its reverse neighbours, filled up with itself, and then its neighbours."""
    n, forward = len(places), places[:, :FORWARD].int().cpu().numpy()
    starts = np.arange(0, forward.size + 1, forward.shape[1])
    reverse = sparse.csr_matrix((np.ones(forward.size, bool), forward.ravel(), starts), shape=(n, n)).tocsc()
    table = np.empty((n, REVERSE + places.shape[1]), np.int32)
    table[:, :REVERSE], table[:, REVERSE:] = np.arange(n)[:, None], places.cpu().numpy()
    counts = np.diff(reverse.indptr)
    for column in range(REVERSE):
        rows = np.flatnonzero(counts > column)
        table[rows, column] = reverse.indices[reverse.indptr[rows] + column]
    return torch.from_numpy(table).to(places.device)


def refined(points: Tensor, table: Tensor, rows: slice, p: int) -> tuple[Tensor, Tensor]:
    """Distances and positions of the nearest others of `rows`, among their `links` and those points' links."""
    k = table.shape[1] - REVERSE
    asked = REVERSE + min(k, FORWARD)
    if loop_suits(points):
        keys, seen = empty_keys(rows.stop - rows.start, k), np.zeros(len(points), np.uint8)
        candidates = np.empty((asked + 1) * table.shape[1] + 1, np.uint32)
        _refine(points.detach().numpy(), table.numpy().view(np.uint32), rows.start, asked, k, p, keys, seen, candidates)
        return from_keys(keys[:, :k], p)
    parts = []
    at_once = max(1, 4 * block_values(points.device) // (asked * table.shape[1] * points.shape[1]))
    for own in torch.arange(rows.start, rows.stop, device=points.device).split(at_once):
        others = torch.cat([table[own], table[table[own, :asked]].flatten(1)], dim=1).long().sort(1).values
        apart = torch.linalg.vector_norm(points[others].sub_(points[own, None]), p, dim=2)
        apart[:, 1:].masked_fill_(others[:, 1:] == others[:, :-1], torch.inf)
        found, columns = smallest(apart.masked_fill_(others == own[:, None], torch.inf), k)
        parts.append((found, others.gather(1, columns)))
    return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])


@compiled
def _refine(
    points: np.ndarray,
    table: np.ndarray,
    start: int,
    asked: int,
    k: int,
    p: int,
    keys: np.ndarray,
    seen: np.ndarray,
    candidates: np.ndarray,
) -> None:
    width = table.shape[1]
    for row in range(len(keys)):
        own, count = start + row, 0
        seen[own] = 1
        for link in range(asked):
            prefetch(table, table[own, link])
        for link in range(-1, asked):
            through = own if link < 0 else np.int64(table[own, link])
            if link >= 0 and through == own:
                continue
            # Backwards, so that the present neighbours come first and few later points get in.
            for column in range(width - 1, -1, -1):
                other = table[through, np.uint64(column)]
                candidates[np.uint64(count)] = other
                count += 1 - seen[other]
                seen[other] = 1
        for i in range(count):
            if i + AHEAD < count:
                prefetch(points, candidates[i + AHEAD])
            other = candidates[i]
            seen[other] = 0
            key = (np.float32(distance(points, own, other, p)).view(np.int32) + KEY_OFFSET) << 32 | other
            if key < keys[row, k - 1]:
                insert(keys, row, key)
        seen[own] = 0
