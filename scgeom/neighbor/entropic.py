"""The neighbour embeddings that pull along every edge of an entropic affinity."""

from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..affinity import Affinity, EntropicAffinity, GaussianAffinity, StudentAffinity, SymmetricEntropicAffinity
from ..ops.runtime.device import DeviceLike
from ..ops.runtime.threads import in_parallel, spans
from ..ops.sums.keops import Keops
from ..ops.validation.checks import RandomState, count_or_default
from .framework import Row, RowEmbedding
from .kernels import Kernel
from .repulsion import AllPairs, Contrastive, Repulsion
from .schedules import Exaggeration


class EntropicEmbedding(RowEmbedding):
    """Minimises -Σ A_X log A_Z + `coeff_repulsion` L_rep, with the schedule of Kobak & Berens (2019).

    Parameters
    ----------
    perplexity
        The effective number of neighbours: 30, or a third of the cells if that is fewer.
    metric
        "euclidean", "cosine", "correlation" or "manhattan".
    early_exaggeration, early_exaggeration_iter
        The factor on the attraction at first, and for how many steps: a third of `max_iter`, at most 250.
    exaggeration
        The factor for the other steps.
    learning_rate
        On the gradient without its factor 4, as in openTSNE. "auto" is the number of cells over the exaggeration.
    method
        How repulsion is summed: "fft" (2-D only), "exact" (quadratic time), or "auto" for the quicker one.
    init
        "pca", "spectral", "random", or coordinates, which are scaled down like the others.
    """

    _kernel: ClassVar[Affinity] = StudentAffinity()
    _normalise: ClassVar[str] = "total"
    _decay_from: ClassVar[float | None] = None

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: float | None = None,
        metric: str = "euclidean",
        early_exaggeration: float = 12,
        early_exaggeration_iter: int | None = None,
        exaggeration: float = 1,
        max_iter: int = 750,
        learning_rate: float | str = "auto",
        coeff_repulsion: float = 1.0,
        method: str = "auto",
        init: Any = "pca",
        random_state: RandomState = 0,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
        progress: bool = True,
    ) -> None:
        super().__init__(n_components, init, random_state, device, keops, progress)
        self.perplexity, self.metric, self.method, self.max_iter = perplexity, metric, method, max_iter
        self.early_exaggeration, self.early_exaggeration_iter = early_exaggeration, early_exaggeration_iter
        self.exaggeration, self.learning_rate, self.coeff_repulsion = exaggeration, learning_rate, coeff_repulsion

    def _affinity(self) -> Affinity:
        return EntropicAffinity(self.perplexity)

    def _repulsion(self, n: int, device: torch.device) -> Repulsion:
        repulsion = AllPairs(self._normalise, self.method, coeff_repulsion=self.coeff_repulsion)
        self.method_ = repulsion.method_for(self.n_components, n, device, self.keops)
        return repulsion

    def _row(self, n: int, device: torch.device) -> Row:
        schedule = Exaggeration(
            self.max_iter,
            self.early_exaggeration,
            self.early_exaggeration_iter,
            self.exaggeration,
            self.learning_rate,
            self._decay_from,
        )
        self.early_exaggeration_iter_ = schedule.early_steps
        return Row(self._affinity(), self._kernel, self._repulsion(n, device), schedule)


class TSNE(EntropicEmbedding):
    """t-SNE (van der Maaten & Hinton 2008): Student's kernel, and L_rep = log Σ_ij A_Z.

    :class:`scgeom.neighbor.EntropicEmbedding` explains the parameters. `kl_divergence_` is the final loss.
    """

    def _layout(self, graph: sparse.csr_matrix, x: Tensor, start: np.ndarray, rng: np.random.Generator) -> Tensor:
        z = super()._layout(graph, x, start, rng)
        field = AllPairs(method=self.method_).field(Kernel(self._kernel, z.device), z, self.keops)
        self.kl_divergence_ = _divergence(graph, z.cpu().numpy(), float(field(z, None)[0].sum()))
        return z


def _divergence(graph: sparse.csr_matrix, z: np.ndarray, total: float) -> float:
    """KL(P | Q), for P proportional to `graph` and Q = 1 / (1 + d²) / `total`."""

    def of_block(cells: slice) -> float:
        rows = graph[cells]
        lengths = np.diff(rows.indptr)
        squared = sum(np.square(axis.take(rows.indices) - np.repeat(axis[cells], lengths)) for axis in z)
        return np.sum(rows.data * np.log(rows.data * (1 + squared) + 1e-38), dtype=float)

    scale, divergence = graph.data.sum(dtype=float), sum(in_parallel(of_block, spans(graph.shape[0], 2048)))
    return float(divergence / scale + np.log(total / scale))


class SNE(EntropicEmbedding):
    """SNE (Hinton & Roweis 2002): a Gaussian kernel, and L_rep = Σ_i log Σ_j A_Z.

    :class:`scgeom.neighbor.EntropicEmbedding` explains the parameters.
    """

    _kernel, _normalise = GaussianAffinity(), "rows"
    _decay_from = 0.25  # springs do not slacken as they stretch, so they need shorter steps


class TSNEkhorn(EntropicEmbedding):
    """t-SNEkhorn (Van Assel et al. 2023): symmetric entropic affinities, matched by a doubly stochastic Student kernel.

    :class:`scgeom.neighbor.EntropicEmbedding` explains the parameters.
    """

    _normalise = "both"

    def _affinity(self) -> Affinity:
        metric = "sqeuclidean" if self.metric in ("euclidean", "l2") else self.metric
        return SymmetricEntropicAffinity(self.perplexity, tol=0.3, metric=metric)


class InfoTSNE(EntropicEmbedding):
    """InfoNC-t-SNE (Damrich et al. 2023): L_rep = Σ_i log Σ_j A_Z over `n_negatives` random cells j (300).

    :class:`scgeom.neighbor.EntropicEmbedding` explains the other parameters.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: float | None = None,
        n_negatives: int | None = None,
        metric: str = "euclidean",
        early_exaggeration: float = 4,
        early_exaggeration_iter: int | None = None,
        exaggeration: float = 1,
        max_iter: int = 750,
        learning_rate: float | str = "auto",
        coeff_repulsion: float = 1.0,
        init: Any = "pca",
        random_state: RandomState = 0,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
        progress: bool = True,
    ) -> None:
        super().__init__(
            n_components,
            perplexity=perplexity,
            metric=metric,
            early_exaggeration=early_exaggeration,
            early_exaggeration_iter=early_exaggeration_iter,
            exaggeration=exaggeration,
            max_iter=max_iter,
            learning_rate=learning_rate,
            coeff_repulsion=coeff_repulsion,
            init=init,
            random_state=random_state,
            device=device,
            keops=keops,
            progress=progress,
        )
        self.n_negatives = n_negatives
        del self.method  # no sum over all pairs is taken

    def _repulsion(self, n: int, device: torch.device) -> Repulsion:
        self.n_negatives_ = count_or_default("n_negatives", self.n_negatives, 300, 1, n)
        return Contrastive(self.n_negatives_, coeff_repulsion=self.coeff_repulsion)
