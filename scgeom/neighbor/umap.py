"""UMAP."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..affinity import UMAPAffinityIn, UMAPAffinityOut
from ..affinity.umap import fit_curve
from ..ops.runtime.device import DeviceLike
from ..ops.sums.keops import Keops
from ..ops.validation.checks import RandomState, check_count
from .framework import ComposedEmbedding, Parts
from .repulsion import Negatives
from .schedules import Annealing

REFERENCE_A = 1.577  # UMAP's a for min_dist=0.1 and spread=1. The layout runs with it, and is then rescaled.


class UMAP(ComposedEmbedding):
    """UMAP (McInnes, Healy & Melville 2018), with scanpy's defaults.

    The result is reproducible on any number of threads, so setting `random_state` does not make it slower.

    Parameters
    ----------
    n_neighbors
        The size of a neighbourhood, including the cell itself. The default is 15, or all cells if those are fewer.
    min_dist
        How close cells may come on the map. A smaller value gives tighter clusters. It must not exceed `spread`.
    spread
        The scale of the map.
    a, b
        The parameters of the kernel 1 / (1 + a d^(2b)): pass both or neither. By default they are fitted from
        `min_dist` and `spread`.
    negative_sample_rate
        The number of negative samples for each edge, as in umap-learn. The repulsion is proportional to it.
    max_iter
        The number of steps, in each of which every cell moves. The default is 500 for up to 10,000 cells, else 200.

    Attributes
    ----------
    a_, b_
        The parameters of the kernel that were used.
    n_neighbors_
    n_iter_

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> x = sc.datasets.pbmc68k_reduced().obsm["X_pca"]
    >>> umap = scgeom.UMAP(min_dist=0.3).fit(x[:600])
    >>> umap.embedding_.shape, umap.transform(x[600:]).shape
    ((600, 2), (100, 2))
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

    def _choose_parts(self, n: int, device: torch.device) -> Parts:
        self.a_, self.b_ = fit_curve(self.min_dist, self.spread, self.a, self.b)
        # In umap-learn an edge attracts both its ends, but only one of them gets negative samples.
        rate = check_count("negative_sample_rate", self.negative_sample_rate) / 2
        return Parts(
            UMAPAffinityIn(self.n_neighbors),
            UMAPAffinityOut(a=REFERENCE_A, b=self.b_),
            Negatives(rate, coeff_repulsion=self.coeff_repulsion),
            Annealing(self.max_iter, self.learning_rate),
        )

    def _layout(self, graph: sparse.csr_matrix, x: Tensor, start: np.ndarray, rng: np.random.Generator) -> Tensor:
        """`a` only sets the map's units, so one schedule suits every `spread`."""
        return super()._layout(graph, x, start, rng) * (REFERENCE_A / self.a_) ** (0.5 / self.b_)
