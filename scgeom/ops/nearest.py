"""The k nearest of some points to each of some queries, by brute force in tiles."""

import torch
from torch import Tensor

from .memory import new_matrix
from .threads import block_values, spans

ROUND = 128
DOUBTFUL = 1e-4  # a squared distance below this share of the query's squared norm has lost most of its digits


def smallest(values: Tensor, k: int, *, ordered: bool = True) -> tuple[Tensor, Tensor]:
    """`topk` of each row. The k smallest lie in the k groups with the smallest minima, and finding minima is fifty
    times quicker than selecting. Widths that are multiples of `ROUND` can be grouped most often."""
    rows, width = values.shape
    size = next(
        (size for size in (16, 8, 4) if width % size == 0 and width >= k * (8 if size == 4 else size**3 / 2)), 0
    )
    if not size:
        return values.topk(min(k, width), largest=False, sorted=ordered)
    groups = values.view(rows, size, width // size)
    best = smallest(groups.amin(1), k, ordered=False)[1]
    members = groups.gather(2, best[:, None].expand(rows, size, k)).view(rows, -1)
    found, place = members.topk(k, largest=False, sorted=ordered)
    member = place.div(k, rounding_mode="trunc")
    return found, best.gather(1, place.sub_(member, alpha=k)).add_(member, alpha=width // size)


def nearest(queries: Tensor, points: Tensor, k: int, *, p: int = 2, zeros: int = 0) -> tuple[Tensor, Tensor]:
    """Distances, ascending, and positions in `points`; `p` is 2 for Euclidean and 1 for Manhattan distances.

    `zeros` is how many distances of each query are known to be zero: 1 if the queries are among the points.
    The search runs on the queries' device, to which the points are moved a chunk at a time.
    """
    if p == 1:
        return _search(queries, points, k, p)
    centre = queries[:: max(1, len(queries) // 9)].median(0).values
    near = queries - centre
    squared, index = _search(near, points, k, p, centre)
    norms = near.square().sum(1, keepdim=True)
    squared += norms
    if queries.dtype == torch.float64:
        return squared.masked_fill_(squared < 1e-14 * norms, 0).sqrt_(), index
    distances = squared.clamp_(min=0).sqrt()
    doubtful = (~(squared[:, min(zeros, k - 1)] >= DOUBTFUL * norms[:, 0])).nonzero()[:, 0]
    if len(doubtful):
        # On the CPU, since not all GPUs have double precision.
        again = nearest(queries[doubtful].cpu().double(), points.cpu().double(), k)
        distances[doubtful], index[doubtful] = again[0].to(distances), again[1].to(index)
    return distances, index


def closest(queries: Tensor, points: Tensor, k: int) -> Tensor:
    """Only the positions, and without care for rounding."""
    return _search(queries, points, k, 2)[1]


def _search(queries: Tensor, points: Tensor, k: int, p: int, centre: Tensor | float = 0) -> tuple[Tensor, Tensor]:
    """For `p` = 2, squared distances to `points - centre`, less the query's squared norm."""
    tile = 8 * block_values(queries.device)
    width = max(32 * k, min(16 * int(tile**0.5), 4 * tile // points.shape[1]))
    if len(points) > width:
        chunks = spans(len(points), width)
        values, places = zip(*(_search(queries, points[chunk], k, p, centre) for chunk in chunks))
        found, best = torch.cat(values, dim=1).topk(k, largest=False)
        return found, torch.cat([place + chunk.start for place, chunk in zip(places, chunks)], dim=1).gather(1, best)
    blocks, points = spans(len(queries), max(64, tile // 4 // len(points))), points.to(queries.device)
    if p == 1:
        parts = [torch.cdist(queries[rows], points, p=1).topk(k, largest=False) for rows in blocks]
    else:
        left = torch.nn.functional.pad(-2 * queries, (0, 1), value=1)
        right = _with_norms(points, centre).T
        # One buffer serves all blocks, since fresh memory is slow to touch.
        room = new_matrix(max(rows.stop - rows.start for rows in blocks), right.shape[1], right)
        parts = [smallest(torch.mm(left[rows], right, out=room[: rows.stop - rows.start]), k) for rows in blocks]  # type: ignore[misc]
    return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])


def _with_norms(points: Tensor, centre: Tensor | float) -> Tensor:
    """Centred points with their squared norms as a last column, filled up with points that are never near."""
    n, d = points.shape
    table = points.new_empty(n + -n % (ROUND if n > 4 * ROUND else 16), d + 1)
    table[:n, d] = torch.linalg.vector_norm(torch.sub(points, centre, out=table[:n, :d]), dim=1).square_()
    table[n:, :d], table[n:, d] = 0, torch.finfo(points.dtype).max
    return table
