"""UMAP."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..affinity import UMAPAffinityIn, UMAPAffinityOut
from ..affinity.kernels import fit_curve
from ..ops.runtime.device import DeviceLike
from ..ops.sums.keops import Keops
from ..ops.validation.checks import RandomState, check_count
from .framework import Row, RowEmbedding
from .repulsion import Negatives
from .schedules import Annealing

USUAL_A = 1.577


class UMAP(RowEmbedding):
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
        keops: Keops = "auto",
        progress: bool = True,
    ) -> None:
        super().__init__(n_components, init, random_state, device, keops, progress)
        self.n_neighbors, self.metric, self.min_dist, self.spread = n_neighbors, metric, min_dist, spread
        self.a, self.b, self.max_iter, self.learning_rate = a, b, max_iter, learning_rate
        self.coeff_repulsion, self.negative_sample_rate = coeff_repulsion, negative_sample_rate

    def _row(self, n: int, device: torch.device) -> Row:
        self.a_, self.b_ = fit_curve(self.min_dist, self.spread, self.a, self.b)
        # An edge pulls on both its ends, but only one of them draws negatives.
        rate = check_count("negative_sample_rate", self.negative_sample_rate) / 2
        return Row(
            UMAPAffinityIn(self.n_neighbors),
            UMAPAffinityOut(a=USUAL_A, b=self.b_),
            Negatives(rate, coeff_repulsion=self.coeff_repulsion),
            Annealing(self.max_iter, self.learning_rate),
        )

    def _layout(self, graph: sparse.csr_matrix, x: Tensor, start: np.ndarray, rng: np.random.Generator) -> Tensor:
        """`a` only sets the map's units, so one schedule suits every `spread`."""
        return super()._layout(graph, x, start, rng) * (USUAL_A / self.a_) ** (0.5 / self.b_)
