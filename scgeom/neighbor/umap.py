"""UMAP."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..affinity.graphs import fuzzy_graph
from ..affinity.kernels import fit_curve
from ..ops.checks import RandomState, check_count, check_number, count_or_default
from ..ops.device import DeviceLike
from .kernels import UMAPCurve
from .sampled import SampledEmbedding

USUAL_A = 1.577


class UMAP(SampledEmbedding):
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
            (500 if n <= 10_000 else 200) if self.max_iter is None else check_count("max_iter (maxiter)", self.max_iter)
        )
        check_number("learning_rate (alpha)", self.learning_rate, positive=True)
        check_number("coeff_repulsion (gamma)", self.coeff_repulsion)
        check_count("negative_sample_rate", self.negative_sample_rate)
        self.a_, self.b_ = fit_curve(self.min_dist, self.spread, self.a, self.b)

    def _graph(self, x: Tensor, rng: np.random.Generator) -> sparse.csr_matrix:
        return fuzzy_graph(self._neighbors(x, self.n_neighbors_ - 1, rng))

    def _objective(self, graph: sparse.csr_matrix) -> tuple[UMAPCurve, float, None]:
        # An edge pulls on both its ends, but only one of them draws negatives.
        return UMAPCurve(USUAL_A, self.b_), self.negative_sample_rate / 2, None

    def _layout(self, graph: sparse.csr_matrix, x: Tensor, start: np.ndarray, rng: np.random.Generator) -> Tensor:
        """`a` only sets the map's units, so one schedule suits every `spread`."""
        return super()._layout(graph, x, start, rng) * (USUAL_A / self.a_) ** (0.5 / self.b_)
