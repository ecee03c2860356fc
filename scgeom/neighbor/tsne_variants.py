"""SNE, t-SNEkhorn and InfoNC-t-SNE, which differ from t-SNE in affinity, kernel or repulsion."""

from typing import Any

import torch

from ..affinity import Affinity, GaussianAffinity, SymmetricEntropicAffinity
from ..ops.runtime.device import DeviceLike
from ..ops.sums.keops import Keops
from ..ops.validation.checks import RandomState, count_or_default
from .entropic import EntropicEmbedding
from .repulsion import Contrastive, Repulsion

AFFINITY_TOLERANCE = 0.3  # the error that t-SNEkhorn accepts in the sum and the entropy of a row of its input affinity
DEFAULT_NEGATIVES = 300  # the random cells that repel each cell in InfoTSNE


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
