"""The metrics of Nazari, Damrich & Hamprecht (2023) on all pairs of some rows, a block of rows at a time."""

import numpy as np
import torch
from torch import Tensor

from ..ops.arrays.linalg import quick_exp
from ..ops.runtime.threads import block_values, in_parallel, spans
from ..ops.search.nearest import smallest
from ..ops.sums.pairs import Pairs, Points

SPEARMAN_ROWS = 1000  # `spearman` ranks all distances among this many rows
NEIGHBOURHOOD_SIZES = range(10, 201, 10)  # `knn` and `trust` are means over those that are under half of the rows
GLOBAL_SIGMA = 100  # the kernel's width for `kl_100`
SIGMA_RATIO = 1000  # that over its width for `kl_0.1`


class Distances:
    """The distances among some points, in units of about the largest, with all that depends on them alone."""

    def __init__(self, x: np.ndarray) -> None:
        centred = torch.from_numpy(x - x.mean(0))
        self.unit = 2 * float(centred.norm(dim=1).max()) or 1.0
        self.points, self.n = Points(centred / self.unit), len(x)
        self.blocks = spans(self.n, max(16, block_values(centred.device) // self.n))
        # One end of the longest distance is at least half of it from the centre, so only such points are searched.
        radius = self.points.rows.norm(dim=1)
        lower_bound = float((self.points.rows - self.points.rows[radius.argmax()]).norm(dim=1).max())
        outer = self.points.rows[radius >= lower_bound / 2 - 1e-9]
        self.largest = max(in_parallel(self._furthest, outer.split(self.blocks[0].stop)))

    def _furthest(self, rows: Tensor) -> float:
        squared = torch.addmm(self.points.rows.square().sum(1), rows, self.points.rows.T, alpha=-2).amax(1)
        return max(float((squared + rows.square().sum(1)).max()), 1e-30)

    def squared(self, rows: slice) -> Tensor:
        return Pairs(self.points, rows).squared_distance.float()

    def densities(self, squared: Tensor) -> Tensor:
        """Σ_j exp(-(d / d_max)² / σ) for σ = 0.1 and 100. The second is near n, so its series keeps the digits."""
        small = squared / (GLOBAL_SIGMA * self.largest)
        loss = torch.addcmul(small, small * small, small / 6 - 0.5).sum(1).double()
        return torch.stack([quick_exp(small * -SIGMA_RATIO).sum(1).double(), self.n - loss])

    def ranks(self) -> np.ndarray:
        """The centred ranks of the distances among the first rows; ties share their mean rank."""
        first = slice(0, min(self.n, SPEARMAN_ROWS))
        squared = Pairs(self.points, first, first).squared_distance.numpy()
        values = squared[~np.tri(len(squared), dtype=bool)].astype(np.float32)
        # Sorting values with their positions in the low bits is several times quicker than SciPy's rankdata.
        packed = np.sort(values.view(np.int32).astype(np.int64) << 32 | np.arange(len(values)))
        starts = np.flatnonzero(np.diff(packed >> 32, prepend=-1, append=-1))
        ranks = np.empty(len(values))
        ranks[packed & 0xFFFFFFFF] = np.repeat((starts[1:] + starts[:-1] - len(values)) / 2, np.diff(starts))
        return ranks


def pairwise_metrics(data: Distances, maps: list[Distances]) -> list[dict[str, float]]:
    n = data.n
    sizes = [k for k in NEIGHBOURHOOD_SIZES if k < n / 2] or [max(1, n // 4)]

    def of_block(rows: slice) -> tuple[Tensor, list[tuple[Tensor, Tensor, Tensor]]]:
        squared = data.squared(rows)
        ordered, dx, results = torch.from_numpy(np.sort(squared.numpy())), _roots(squared), []
        for other in maps:
            on_map = other.squared(rows)
            dz, density = _roots(on_map), other.densities(on_map)
            sums = [dx * dx, dx * dz, dz * dz, dz.mul_(other.unit / data.unit).sub_(dx).square_()]
            on_map.diagonal(rows.start).fill_(torch.inf)
            near = smallest(torch.nn.functional.pad(on_map, (0, -n % 32), value=torch.inf), sizes[-1])[1]
            rank = torch.searchsorted(ordered, squared.gather(1, near), out_int32=True).clamp_(min=1)
            counts = torch.stack(
                [torch.stack([(rank[:, :k] <= k).sum(), (rank[:, :k] - k).relu_().sum()]) for k in sizes]
            )
            results.append((torch.stack([part.sum(1).double().sum() for part in sums]), counts, density))
        return data.densities(squared), results

    densities, parts = zip(*in_parallel(of_block, data.blocks))
    data_ranks, *map_ranks = in_parallel(Distances.ranks, [data, *maps])
    k, scores = np.array(sizes, dtype=float), []
    for blocks, ranks in zip(zip(*parts), map_ranks):
        sums, counts, map_densities = zip(*blocks)
        (xx, xz, zz, misfit), (hits, penalty) = torch.stack(sums).sum(0).tolist(), torch.stack(counts).sum(0).T.numpy()
        p, q = (d / d.sum(1, keepdim=True) for d in (torch.cat(densities, dim=1), torch.cat(map_densities, dim=1)))
        local, wide = (p * (p / q).log()).sum(1).tolist()
        norms = np.sqrt(np.einsum("i,i", data_ranks, data_ranks) * np.einsum("i,i", ranks, ranks))
        scores.append(
            {
                "knn": float(np.mean(hits / (n * k))),
                "trust": float(np.mean(1 - 2 * penalty / (n * k * (2 * n - 3 * k - 1)))),
                "spearman": float(np.einsum("i,i", data_ranks, ranks) / norms) if norms else np.nan,
                "kl_0.1": local,
                "kl_100": wide,
                "stress": data.unit * misfit**0.5 / n,
                "stress_fit": data.unit * max(xx - xz * xz / zz, 0) ** 0.5 / n,
            }
        )
    return scores


def _roots(squared: Tensor) -> Tensor:
    """Square roots, by way of rsqrt, which is several times quicker than sqrt on CPUs."""
    return (squared + 1e-36).rsqrt_().mul_(squared)
