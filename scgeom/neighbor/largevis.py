"""LargeVis."""

from typing import Any

import torch

from ..affinity import EntropicAffinity, StudentAffinity
from ..ops.runtime.device import DeviceLike
from ..ops.sums.keops import Keops
from ..ops.validation.checks import RandomState, check_count, check_number
from .framework import ComposedEmbedding, Parts
from .repulsion import Negatives
from .schedules import Annealing


class LargeVis(ComposedEmbedding):
    """LargeVis (Tang et al. 2016): entropic affinities, a Student's t kernel on the map, and negative sampling.

    Parameters
    ----------
    n_negatives
        The number of negative samples for each edge. The repulsion is proportional to it.
    max_iter
        The number of steps, in each of which every cell moves.

    Attributes
    ----------
    perplexity_
    n_iter_

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> x = sc.datasets.pbmc68k_reduced().obsm["X_pca"]
    >>> scgeom.LargeVis(perplexity=20).fit_transform(x).shape
    (700, 2)
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: float | None = None,
        n_negatives: int = 5,
        metric: str = "euclidean",
        max_iter: int = 500,
        learning_rate: float = 1.0,
        coeff_repulsion: float = 1.0,
        init: Any = "pca",
        random_state: RandomState = 0,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
        progress: bool = True,
    ) -> None:
        super().__init__(n_components, init, random_state, device, keops, progress)
        self.perplexity, self.n_negatives, self.metric, self.max_iter = perplexity, n_negatives, metric, max_iter
        self.learning_rate, self.coeff_repulsion = learning_rate, coeff_repulsion

    def _choose_parts(self, n: int, device: torch.device) -> Parts:
        strength = check_number("coeff_repulsion", self.coeff_repulsion, positive=True)
        return Parts(
            EntropicAffinity(self.perplexity),
            StudentAffinity(),
            Negatives(check_count("n_negatives", self.n_negatives), by_degree=False, coeff_repulsion=strength),
            Annealing(self.max_iter, self.learning_rate),
        )
