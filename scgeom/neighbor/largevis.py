"""LargeVis."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..ops.checks import RandomState, check_count, check_number, perplexity_or_default
from ..ops.device import DeviceLike
from ..ops.graph import row_sums
from .kernels import Student
from .sampled import SampledEmbedding


class LargeVis(SampledEmbedding):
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
        progress: bool = True,
    ) -> None:
        self._keep(locals())

    def _settle(self, n: int, device: torch.device) -> None:
        self.perplexity_, self.n_iter_ = (
            perplexity_or_default(self.perplexity, n),
            check_count("max_iter", self.max_iter),
        )
        check_count("n_negatives", self.n_negatives)
        for name in ("learning_rate", "coeff_repulsion"):
            check_number(name, getattr(self, name), positive=True)

    def _graph(self, x: Tensor, rng: np.random.Generator) -> sparse.csr_matrix:
        return self._entropic_graph(x, rng)

    def _objective(self, graph: sparse.csr_matrix) -> tuple[Student, float, np.ndarray]:
        degree = row_sums(graph)
        return Student(), self.n_negatives, degree.mean() / degree
