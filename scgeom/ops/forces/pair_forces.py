"""Sums of table(d²) times the offset between cells: a compiled loop on the CPU, and torch's operations elsewhere.

Maps are (dimensions, cells). Each function fills the columns `rows` of `out`. Only gathers are used, so GPUs repeat
their results exactly.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..runtime.compiled import loop_suits
from ..runtime.ranks import block_size, own
from ..runtime.threads import spans
from . import force_loops
from .table import looked_up

Job = Callable[[], object]


def gather(z: Tensor, index: Tensor) -> Tensor:
    """`z[:, index]`; axis by axis is twenty times quicker."""
    return torch.stack([axis.index_select(0, index.flatten()) for axis in z]).view(len(z), *index.shape)


def _factors(table: Tensor, offsets: Tensor) -> Tensor:
    return looked_up(table, offsets.square().sum(0))


def edge_jobs(z: Tensor, graph: sparse.csr_matrix, table: Tensor, out: Tensor) -> list[Job]:
    """Pieces of work for Σ_j graph_ij table(d²) (z_j - z_i), which read `z` anew each time that they run."""
    degree, most = np.diff(graph.indptr), block_size(graph.nnz, z.device)
    if loop_suits(z) and len(z) == 2:
        weights = graph.data.astype(np.float32, copy=False)
        arrays = z.numpy(), graph.indptr.astype(np.int64), graph.indices, weights, table.numpy(), out.numpy()
        blocks = spans(len(degree), most * len(degree) // (2 * graph.nnz + 1))
        return [partial(force_loops.along_edges, *arrays, rows.start, rows.stop) for rows in own(blocks)]

    def padded(rows: np.ndarray) -> Job:
        place = np.arange(degree[rows[0]])[:, None]
        at = graph.indptr[rows] + np.minimum(place, degree[rows] - 1)
        cells, partners = (torch.from_numpy(index).to(z.device) for index in (rows, graph.indices[at]))
        weights = torch.from_numpy(graph.data[at] * (place < degree[rows])).to(z)

        def work() -> None:
            offsets = gather(z, partners).sub_(gather(z, cells)[:, None])
            out.index_copy_(1, cells, offsets.mul_(_factors(table, offsets).mul_(weights)).sum(1))

        return work

    order = np.argsort(-degree, kind="stable")
    return [padded(order[run]) for run in own(list(_runs_of_similar_degree(degree[order], most)))]


def _runs_of_similar_degree(degree: np.ndarray, most: int) -> Iterator[slice]:
    """Runs of descending degrees that hold about `most` edges once padded. A hub must not set a whole run's width."""
    start, rising, end = 0, -degree, np.count_nonzero(degree)
    while start < end:
        stop = min(start + most // degree[start] + 1, int(np.searchsorted(rising, -(degree[start] // 2))))
        yield slice(start, stop)
        start = stop


def from_partners(z: Tensor, index: Tensor, table: Tensor, limit: float, out: Tensor, rows: slice) -> None:
    """Σ_j table(d²) (z_i - z_j), with each term's coordinates capped at `limit`.

    The i-th of the `rows` has the partners `index[:, i : i + width]`, where the width is what `index` leaves room for.
    """
    size = rows.stop - rows.start
    if loop_suits(z):
        width = index.shape[1] - size + 1
        force_loops.from_partners(
            z.numpy(), index.numpy(), width, table.numpy(), limit, out.numpy(), rows.start, rows.stop
        )
        return
    offsets = z[:, None, None, rows] - gather(z, index).unfold(2, size, 1)
    out[:, rows] = offsets.mul_(_factors(table, offsets)).clamp_(-limit, limit).sum((1, 2))


def contrast(z: Tensor, window: Tensor, kernel: Tensor, negative_slope: Tensor, out: Tensor, rows: slice) -> Tensor:
    """Σ_j negative_slope(d²) (z_i - z_j) / Σ_j kernel(d²), for partners as in `from_partners`.

    Returns the same terms, summed for each partner in the `window`.
    """
    dims, size = len(z), rows.stop - rows.start
    if loop_suits(z):
        reaction, out[:, rows] = z.new_zeros(dims, len(window)), 0
        force_loops.contrast(
            *(a.numpy() for a in (z, window, kernel, negative_slope, out, reaction)), rows.start, rows.stop
        )
        return reaction
    offsets, width = z[:, None, rows] - gather(z, window).unfold(1, size, 1), len(window) - size + 1
    # Read with rows one shorter, row j moves right by j: each partner's forces then stand in one column.
    padded = z.new_zeros(dims, width, size + width)
    padded[:, :, :size] = offsets * (_factors(negative_slope, offsets) / (_factors(kernel, offsets).sum(0) + 1e-20))
    out[:, rows] = padded[:, :, :size].sum(1)
    return padded.view(dims, -1)[:, :-width].view(dims, width, -1).sum(1)
