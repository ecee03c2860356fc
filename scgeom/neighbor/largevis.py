"""LargeVis."""

from typing import Any

import torch

from ..affinity import EntropicAffinity, StudentAffinity
from ..ops.runtime.device import DeviceLike
from ..ops.sums.keops import Keops
from ..ops.validation.checks import RandomState, check_count, check_number
from .framework import Row, RowEmbedding
from .repulsion import Negatives
from .schedules import Annealing


class LargeVis(RowEmbedding):
    """LargeVis (Tang et al. 2016): entropic affinities, Student's kernel, and `n_negatives` random pairs a cell.

    The other parameters are as in :class:`TSNE`; `learning_rate` is relative to the default.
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

    def _row(self, n: int, device: torch.device) -> Row:
        strength = check_number("coeff_repulsion", self.coeff_repulsion, positive=True)
        return Row(
            EntropicAffinity(self.perplexity),
            StudentAffinity(),
            Negatives(check_count("n_negatives", self.n_negatives), by_degree=False, coeff_repulsion=strength),
            Annealing(self.max_iter, self.learning_rate),
        )
