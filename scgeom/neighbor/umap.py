"""UMAP."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..affinity.graphs import fuzzy_graph
from ..ops.checks import RandomState, check_count, check_number, count_or_default
from ..ops.device import DeviceLike
from ..ops.graph import aggregate, row_sums, without_empty_rows
from ..ops.matrix import to_numpy, to_tensor
from .attraction import SampledPull
from .descent import Momentum, descend
from .embedding import NeighborEmbedding
from .kernels import Student, fit_curve
from .repulsion import SampledPush
from .start import standardised

COARSE_FROM = 10_000  # cells
DRAWS = 4
LONGEST_STEP = 0.5


class UMAP(NeighborEmbedding):
    """UMAP (McInnes, Healy & Melville 2018), with scanpy's defaults. A seed costs no speed.

    Parameters
    ----------
    n_neighbors
        Size of a neighbourhood, the cell itself included: 15, or all cells if those are fewer.
    metric
        "euclidean", "cosine", "correlation" or "manhattan".
    min_dist, spread
        How close cells may come, and the map's scale. `a` and `b` set the kernel 1 / (1 + a d^(2b)) directly.
    max_iter
        Steps of all cells: 500 for up to 10,000 cells, else 200.
    learning_rate
        Relative to the default.
    coeff_repulsion, negative_sample_rate
        The repulsion is proportional to both.
    init
        "spectral", "pca", "random", or coordinates.

    Attributes
    ----------
    embedding_, a_, b_, n_neighbors_
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_neighbors: int | None = None,
        metric: str = "euclidean",
        min_dist: float = 0.5,
        spread: float = 1.0,
        a: float | None = None,
        b: float | None = None,
        max_iter: int | None = None,
        learning_rate: float = 1.0,
        coeff_repulsion: float = 1.0,
        negative_sample_rate: int = 5,
        init: Any = "spectral",
        random_state: RandomState = 0,
        device: DeviceLike = "auto",
        progress: bool = True,
    ) -> None:
        self._keep(locals())

    def _settle(self, n: int, device: torch.device) -> None:
        self.n_neighbors_ = count_or_default("n_neighbors", self.n_neighbors, 15, 2, n)
        self.n_iter_ = (
            (500 if n <= 10_000 else 200) if self.max_iter is None else check_count("max_iter", self.max_iter)
        )
        check_number("learning_rate (alpha)", self.learning_rate, positive=True)
        check_number("coeff_repulsion (gamma)", self.coeff_repulsion)
        check_count("negative_sample_rate", self.negative_sample_rate, 1, 1000)
        if check_number("min_dist", self.min_dist) > check_number("spread", self.spread, positive=True):
            raise ValueError(f"min_dist={self.min_dist} must not exceed spread={self.spread}.")
        if (self.a is None) != (self.b is None):
            raise ValueError("Pass both a and b, or neither.")
        a, b = fit_curve(self.min_dist, self.spread) if self.a is None else (self.a, self.b)
        self.a_, self.b_ = check_number("a", a, positive=True), check_number("b", b, positive=True)

    def _graph(self, x: Tensor, rng: np.random.Generator) -> sparse.csr_matrix:
        return fuzzy_graph(self._neighbors(x, self.n_neighbors_ - 1, rng))

    def _layout(self, graph: sparse.csr_matrix, x: Tensor, start: np.ndarray, rng: np.random.Generator) -> Tensor:
        graph = without_empty_rows(graph)
        if isinstance(self.init, str):
            z = self._rough_layout(graph, x, start, rng)
        else:
            z = self._begin(graph, standardised(start), 4, x, rng)
        left = 1 - np.arange(self.n_iter_) / self.n_iter_
        # As the steps shrink, so does the noise that keeps cells from clumping. More repulsion takes its place.
        rule, negatives = Momentum(0.7, LONGEST_STEP), 2 * self.negative_sample_rate + 2
        z = self._descend(graph, z, rule, left**2, 2 - left, negatives, rng)
        return z * (1.577 / self.a_) ** (0.5 / self.b_)

    def _rough_layout(self, graph: sparse.csr_matrix, x: Tensor, start: np.ndarray, rng: np.random.Generator) -> Tensor:
        """Many cheap steps on groups of cells let whole regions pass each other, which single cells cannot."""
        if len(start) < COARSE_FROM:
            return self._begin(graph, start, 4, x, rng)
        member = aggregate(graph, max(min(16, len(start) / 2000), len(start) / 20_000), rng)
        members = member.T.tocsr()
        coarse = (members @ graph @ member).tocsr()
        z = self._begin(coarse, standardised(members @ start / row_sums(members)[:, None]), 4, x, rng)
        # Moving groups as one overstates their edges' pull; twice the repulsion makes up for it.
        rates = np.linspace(2, 0, np.clip(len(start) // 80, 300, 900))
        z = self._descend(coarse, z, Momentum(0.9, LONGEST_STEP), rates, 2, 8, rng)
        fine, degree = member @ to_numpy(z.T), row_sums(graph)[:, None]
        for _ in range(2):
            fine = graph @ fine / degree
        return to_tensor(fine.T + 1e-3 * rng.standard_normal(fine.T.shape), x.device)

    def _descend(
        self,
        graph: sparse.csr_matrix,
        z: Tensor,
        rule: Momentum,
        rates: np.ndarray,
        boost: float | np.ndarray,
        negatives: int,
        rng: np.random.Generator,
    ) -> Tensor:
        """UMAP's forces on each cell, over its degree. The map is in the units in which a = 1.577, its usual value,
        so that one schedule suits every `spread`."""
        kernel = Student(1.577, self.b_)
        repulsion = 2 * boost * self.coeff_repulsion * self.negative_sample_rate
        push, pull = (
            SampledPush(kernel.push, z, rng, negatives, limit=2),
            SampledPull(graph, kernel.pull, z, rng, DRAWS),
        )
        forces = [(push, repulsion), (pull, 4.0)]
        return descend(z, forces, rule, self.learning_rate * rates, label="UMAP", progress=self.progress)
