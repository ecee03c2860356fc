"""PaCMAP."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..ops.arrays.graph import as_graph, row_sums, without_empty_rows
from ..ops.arrays.matrix import to_tensor
from ..ops.forces.table import tabulated
from ..ops.runtime.device import DeviceLike
from ..ops.runtime.threads import block_values, in_parallel, spans
from ..ops.search.knn import for_metric
from ..ops.sums.keops import Keops
from ..ops.validation.checks import RandomState, check_count, check_number, count_or_default
from .attraction import SampledPull
from .descent import Momentum, WeightedForces, descend
from .embedding import GraphEmbedding
from .kernels import slope_of
from .negatives import SampledPush
from .start import standardised

BASE_LEARNING_RATE = 16.0  # the step size for learning_rate=1
NEAR_SAMPLES, MID_NEAR_SAMPLES, FAR_SAMPLES = 4, 2, 12  # the pairs of each kind that act on a cell in one step
DEFAULT_NEIGHBORS = 10  # the near pairs of each cell
CELLS_PER_STEP = 15  # by default, the layout takes one step for this many cells
STEP_RANGE = (270, 900)  # but no fewer and no more steps than these
SCALE_FIRST, SCALE_LAST = 4, 6  # a cell's local scale is its mean distance to the neighbours of these ranks
START_SCALE = 2  # the standard deviation of the initial map
PHASE_ENDS = (2 / 9, 4 / 9)  # the shares of the steps after which the first and the second phase end
NEAR_WEIGHTS = (2, 3)  # of the near pairs in the first two phases; in the third it is 1
# The weight of the mid-near pairs falls from one to the other in the first phase, stays in the second, and is then 0.
MID_NEAR_FIRST, MID_NEAR_SECOND = 1000, 3
MOMENTUM = Momentum(0.8, 1.5)  # the momentum, and the longest step that a cell may take
MID_NEAR_PAIRS = 5  # the mid-near partners that are drawn for each cell
MID_NEAR_CANDIDATES = 6  # a mid-near partner is the second closest of this many random cells

# These are as in Wang et al. (2021).
EXTRA_CANDIDATES = 50  # nearest neighbours beyond `n_neighbors`, among which the near pairs are chosen
NEAR_CONSTANT, MID_NEAR_CONSTANT, FAR_CONSTANT = 10, 1e4, 1  # c in the loss of each kind of pair


class PaCMAP(GraphEmbedding):
    """PaCMAP (Wang et al. 2021): near and mid-near pairs attract and far pairs repel, in three phases.

    Parameters
    ----------
    n_neighbors
        The number of near pairs for each cell. The default is 10.
    mid_near_ratio
        The weight of the mid-near pairs, as their number for each near pair. They preserve the global structure.
    far_ratio
        The weight of the far pairs, as their number for each near pair. They are drawn anew at each step.
    max_iter
        The number of steps, of which the phases take 2/9, 2/9 and 5/9. The default grows from 270 to 900 with the
        number of cells.

    Attributes
    ----------
    n_neighbors_
    n_iter_

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> x = sc.datasets.pbmc68k_reduced().obsm["X_pca"]
    >>> scgeom.PaCMAP().fit_transform(x).shape
    (700, 2)
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_neighbors: int | None = None,
        mid_near_ratio: float = 0.5,
        far_ratio: float = 2.0,
        metric: str = "euclidean",
        max_iter: int | None = None,
        learning_rate: float = 1.0,
        coeff_repulsion: float = 1.0,
        init: Any = "pca",
        random_state: RandomState = 0,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
        progress: bool = True,
    ) -> None:
        super().__init__(n_components, init, random_state, device, keops, progress)
        self.n_neighbors, self.mid_near_ratio, self.far_ratio = n_neighbors, mid_near_ratio, far_ratio
        self.metric, self.max_iter = metric, max_iter
        self.learning_rate, self.coeff_repulsion = learning_rate, coeff_repulsion

    def _resolve_params(self, n: int, device: torch.device) -> None:
        self.n_neighbors_ = count_or_default("n_neighbors", self.n_neighbors, DEFAULT_NEIGHBORS, 1, n - 1)
        usual = int(np.clip(n / CELLS_PER_STEP, *STEP_RANGE))
        self.n_iter_ = usual if self.max_iter is None else check_count("max_iter", self.max_iter)
        for name in ("mid_near_ratio", "far_ratio", "learning_rate", "coeff_repulsion"):
            check_number(name, getattr(self, name), positive=name != "mid_near_ratio")

    def _graph(self, x: Tensor, rng: np.random.Generator) -> sparse.csr_matrix:
        """The near pairs, by squared distance over each candidate's mean distance to its 4th to 6th neighbours."""
        distances, indices = self._neighbors(x, self.n_neighbors_ + EXTRA_CANDIDATES, rng)
        local_scale = distances[:, min(SCALE_FIRST - 1, distances.shape[1] - 1) : SCALE_LAST].mean(1).clamp(min=1e-30)
        scaled = distances * (distances / local_scale.take(indices))
        best = scaled.topk(min(self.n_neighbors_, len(x) - 1), largest=False, sorted=False)[1]
        return _undirected_graph(indices.gather(1, best))

    def _layout(self, graph: sparse.csr_matrix, x: Tensor, start: np.ndarray, rng: np.random.Generator) -> Tensor:
        graph, z = without_empty_rows(graph), self._initial_map(graph, standardised(start), START_SCALE, rng)
        degree = row_sums(graph)
        done = np.arange(self.n_iter_) / self.n_iter_
        phases = [done < end for end in PHASE_ENDS]
        falling = MID_NEAR_FIRST - (MID_NEAR_FIRST - MID_NEAR_SECOND) / PHASE_ENDS[0] * done
        near, mid_near = np.select(phases, NEAR_WEIGHTS, 1), np.select(phases, [falling, MID_NEAR_SECOND], 0)
        mid = _undirected_graph(_mid_near(for_metric(x, self.metric), rng))
        forces: WeightedForces = [
            (
                SampledPush(
                    _loss_slope(FAR_CONSTANT, z),
                    z,
                    rng,
                    FAR_SAMPLES,
                    weights=to_tensor(degree.mean() / degree, z.device),
                ),
                self.far_ratio * self.coeff_repulsion,
            ),
            (SampledPull(graph, _loss_slope(NEAR_CONSTANT, z), z, rng, NEAR_SAMPLES), near),
            (
                SampledPull(mid, _loss_slope(MID_NEAR_CONSTANT, z), z, rng, MID_NEAR_SAMPLES),
                self.mid_near_ratio * mid_near,
            ),
        ]
        # The step size falls to 0 over the third phase, which is the last 5/9 of the steps.
        rates = self.learning_rate * BASE_LEARNING_RATE * np.minimum(1, (1 - done) * 9 / 5) ** 2
        return descend(z, forces, MOMENTUM, rates, label="PaCMAP", progress=self.progress)


def _loss_slope(c: float, z: Tensor) -> Tensor:
    """PaCMAP's losses are (1 + d²) / (c + 1 + d²): their slope in d² pulls near pairs, and pushes far ones."""
    return tabulated(lambda squared: slope_of(lambda s: (1 + s) / (c + 1 + s), squared), z.device)


def _undirected_graph(partners: Tensor) -> sparse.csr_matrix:
    graph = as_graph(torch.ones_like(partners, dtype=torch.float32), partners)
    return (graph + graph.T).tocsr()


def _mid_near(x: Tensor, rng: np.random.Generator, count: int = MID_NEAR_PAIRS) -> Tensor:
    """For each cell, `count` times the second closest of six random cells."""
    drawn = torch.from_numpy(rng.integers(len(x), size=(len(x), count, MID_NEAR_CANDIDATES))).to(x.device)

    def of_block(rows: slice) -> Tensor:
        candidates = x.index_select(0, drawn[rows].flatten()).view(-1, count * MID_NEAR_CANDIDATES, x.shape[1])
        distances = torch.linalg.vector_norm(candidates.sub_(x[rows, None]), dim=2)
        second = distances.view(-1, count, MID_NEAR_CANDIDATES).topk(2, largest=False)[1][..., 1:]
        return drawn[rows].gather(2, second)[..., 0]

    return torch.cat(in_parallel(of_block, spans(len(x), block_values(x.device) // (8 * x.shape[1])), x.device))
