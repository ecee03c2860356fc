"""t-SNE."""

import math
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..affinity.graphs import entropic_graph
from ..ops.checks import RandomState, check_choice, check_count, check_number, perplexity_or_default
from ..ops.device import DeviceLike
from ..ops.keops import Keops, use_keops
from .attraction import EdgePull
from .descent import Gains, descend
from .embedding import NeighborEmbedding
from .kernels import Student
from .repulsion import GridPush, StudentPush
from .start import standardised

SPACING = 0.5
FAINT = 0.09  # edges below this over the perplexity do not pull: they are many, and hold 2% of the weight


class TSNE(NeighborEmbedding):
    """t-SNE (van der Maaten & Hinton 2008), with the start and the learning rate of Kobak & Berens (2019).

    Parameters
    ----------
    perplexity
        The effective number of neighbours: 30, or a third of the cells if that is fewer.
    metric
        "euclidean", "cosine", "correlation" or "manhattan".
    early_exaggeration, early_exaggeration_iter
        The factor on the attraction at first, and for how many steps.
    exaggeration, max_iter
        The same for the steps that follow.
    learning_rate
        On the gradient without its factor 4, as in openTSNE. "auto" is the number of cells over the exaggeration.
    method
        How repulsion is summed: "fft" (2-D only), "exact" (quadratic time), or "auto" for the quicker one.
    init
        "pca", "spectral", "random", or coordinates, which are scaled down like the others.

    Attributes
    ----------
    embedding_, kl_divergence_, perplexity_
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: float | None = None,
        metric: str = "euclidean",
        early_exaggeration: float = 12,
        early_exaggeration_iter: int = 250,
        exaggeration: float = 1,
        max_iter: int = 500,
        learning_rate: float | str = "auto",
        coeff_repulsion: float = 1.0,
        method: str = "auto",
        init: Any = "pca",
        random_state: RandomState = 0,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
        progress: bool = True,
    ) -> None:
        self._keep(locals())

    def _settle(self, n: int, device: torch.device) -> None:
        self.perplexity_ = perplexity_or_default(self.perplexity, n)
        for name in ("early_exaggeration", "exaggeration", "coeff_repulsion"):
            check_number(name, getattr(self, name), positive=True)
        if self.learning_rate != "auto":
            check_number("learning_rate", self.learning_rate, positive=True)
        early = check_count("early_exaggeration_iter", self.early_exaggeration_iter, 0)
        self.n_iter_ = early + check_count("max_iter", self.max_iter)
        check_choice("method", self.method, ["auto", "fft", "exact"])
        if self.method == "fft" and self.n_components != 2:
            raise ValueError('method="fft" makes 2-D maps only. Use method="exact".')
        self.keops_ = use_keops(self.keops, device)
        quick_up_to = 600 if device.type == "cpu" else 30_000 if self.keops_ else 8000
        exact = self.n_components != 2 or n <= quick_up_to
        self.method_ = ("exact" if exact else "fft") if self.method == "auto" else self.method

    def _graph(self, x: Tensor, rng: np.random.Generator) -> sparse.csr_matrix:
        found = self._neighbors(x, math.ceil(3 * self.perplexity_), rng)
        graph = entropic_graph(found, self.perplexity_, square=self.metric != "sqeuclidean")
        return (graph + graph.T).tocsr()

    def _layout(self, graph: sparse.csr_matrix, x: Tensor, start: np.ndarray, rng: np.random.Generator) -> Tensor:
        z = self._begin(graph, standardised(start), 1e-4, x, rng)
        strong = graph.copy()
        strong.data *= strong.data >= min(FAINT / self.perplexity_, strong.data.mean())
        strong.eliminate_zeros()
        push = GridPush(SPACING) if self.method_ == "fft" else StudentPush(self.keops_)
        pull = EdgePull(strong / strong.sum(dtype=float), Student().pull, z)
        boost = np.full(self.n_iter_, float(self.exaggeration))
        boost[: self.early_exaggeration_iter] = self.early_exaggeration
        rates = len(x) / boost if self.learning_rate == "auto" else np.full(self.n_iter_, self.learning_rate)
        z = descend(
            z,
            [(push, self.coeff_repulsion), (pull, boost)],
            Gains(0.8, 5),
            rates,
            label="t-SNE",
            progress=self.progress,
        )
        for job in push.jobs(z, 0):
            job()
        self.kl_divergence_ = kl_divergence(graph, z, float(push.total))
        return z - z.mean(1, keepdim=True)


def kl_divergence(graph: sparse.csr_matrix, z: Tensor, total: float) -> float:
    """KL(P | Q), for P proportional to `graph` and Q = 1 / (1 + d²) / `total`."""
    scale, axes, divergence = graph.sum(dtype=float), z.cpu().numpy(), 0.0
    for start in range(0, graph.shape[0], 2048):
        rows = graph[start : start + 2048]
        lengths = np.diff(rows.indptr)
        squared = sum(np.square(axis[rows.indices] - np.repeat(axis[start : start + 2048], lengths)) for axis in axes)
        divergence += np.sum(rows.data * np.log(rows.data * (1 + squared) + 1e-38), dtype=float)
    return float(divergence / scale + np.log(total / scale))
