"""SNE, t-SNE and their variants, whose attraction comes from an entropic affinity."""

from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..affinity import Affinity, EntropicAffinity, GaussianAffinity, StudentAffinity, SymmetricEntropicAffinity
from ..ops.runtime.device import DeviceLike
from ..ops.runtime.docstrings import explained
from ..ops.runtime.threads import in_parallel, spans
from ..ops.sums.keops import Keops
from ..ops.validation.checks import RandomState, count_or_default
from .framework import ComposedEmbedding, Parts
from .kernels import Kernel
from .repulsion import AllPairs, Contrastive, Repulsion
from .schedules import Exaggeration

AFFINITY_TOLERANCE = 0.3  # the error that t-SNEkhorn accepts in the sum and the entropy of a row of its input affinity
DEFAULT_NEGATIVES = 300  # of InfoTSNE


@explained(Exaggeration, AllPairs)
class EntropicEmbedding(ComposedEmbedding):
    """The base class of SNE, t-SNE and their variants. Used directly, it is t-SNE.

    It minimises -Σ A_X log A_Z + `coeff_repulsion` L_rep with the schedule of Kobak & Berens (2019). A_X is the
    entropic affinity in the data, A_Z the kernel on the map, and L_rep the repulsive part of the loss.

    Parameters
    ----------
    learning_rate
        The step size, for the gradient without its factor 4, as in openTSNE. "auto" is the number of cells divided by
        the current exaggeration.
    keops
        Whether KeOps computes the exact repulsion between all pairs of cells; the "fft" method does not use it. "auto"
        uses it on CUDA, if it can compile. True is an error where it cannot work.

    Attributes
    ----------
    perplexity_
    n_iter_
    early_exaggeration_iter_
        The number of steps of early exaggeration.
    method_
        How the repulsion was summed: "fft" or "exact".

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> x = sc.datasets.pbmc68k_reduced().obsm["X_pca"]
    >>> scgeom.neighbor.EntropicEmbedding(max_iter=250).fit_transform(x).shape
    (700, 2)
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

    def _choose_parts(self, n: int, device: torch.device) -> Parts:
        schedule = Exaggeration(
            self.max_iter,
            self.early_exaggeration,
            self.early_exaggeration_iter,
            self.exaggeration,
            self.learning_rate,
            self._decay_from,
        )
        self.early_exaggeration_iter_ = schedule.early_steps
        return Parts(self._affinity(), self._kernel, self._repulsion(n, device), schedule)


class TSNE(EntropicEmbedding):
    """t-SNE (van der Maaten & Hinton 2008), with the schedule of Kobak & Berens (2019).

    It matches the cells' entropic affinities with a Student's t kernel on the map, normalised over all pairs.

    Attributes
    ----------
    kl_divergence_
        The final loss: the Kullback-Leibler divergence between the affinities in the data and on the map.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> x = sc.datasets.pbmc68k_reduced().obsm["X_pca"]
    >>> scgeom.TSNE(perplexity=20).fit_transform(x).shape
    (700, 2)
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
    """Stochastic neighbour embedding (Hinton & Roweis 2002).

    It matches the cells' entropic affinities with a Gaussian kernel on the map, normalised over each row.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> x = sc.datasets.pbmc68k_reduced().obsm["X_pca"]
    >>> scgeom.SNE(max_iter=250).fit_transform(x).shape
    (700, 2)
    """

    _kernel, _normalise = GaussianAffinity(), "rows"
    _decay_from = 0.25  # a Gaussian's attraction grows with distance, so it needs shorter steps


class TSNEkhorn(EntropicEmbedding):
    """t-SNEkhorn (Van Assel et al. 2023).

    It matches the cells' symmetric entropic affinities with a doubly stochastic Student's t kernel on the map.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> x = sc.datasets.pbmc68k_reduced().obsm["X_pca"]
    >>> scgeom.TSNEkhorn(max_iter=250).fit_transform(x).shape
    (700, 2)
    """

    _normalise = "both"

    def _affinity(self) -> Affinity:
        metric = "sqeuclidean" if self.metric in ("euclidean", "l2") else self.metric
        return SymmetricEntropicAffinity(self.perplexity, tol=AFFINITY_TOLERANCE, metric=metric)


class InfoTSNE(EntropicEmbedding):
    """InfoNC-t-SNE (Damrich et al. 2023): t-SNE with a contrastive loss.

    Each cell's kernel is normalised over a sample of random cells, instead of over all pairs.

    Parameters
    ----------
    n_negatives
        The number of random cells that repel each cell at each step. The default is 300, or all if those are fewer.
    keops
        It has no effect, since this method has no sums over all pairs of cells. The value is still checked, and True is
        an error where KeOps cannot work.

    Attributes
    ----------
    n_negatives_
        The number of random cells that was used.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> x = sc.datasets.pbmc68k_reduced().obsm["X_pca"]
    >>> scgeom.InfoTSNE(n_negatives=50, max_iter=250).fit_transform(x).shape
    (700, 2)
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
        self.n_negatives_ = count_or_default("n_negatives", self.n_negatives, DEFAULT_NEGATIVES, 1, n)
        return Contrastive(self.n_negatives_, coeff_repulsion=self.coeff_repulsion)
