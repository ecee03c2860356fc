"""What SNE, t-SNE and their variants share: an entropic affinity, and early exaggeration."""

from typing import Any, ClassVar

import torch

from ..affinity import Affinity, EntropicAffinity, StudentAffinity
from ..ops.runtime.device import DeviceLike
from ..ops.runtime.docstrings import explained
from ..ops.sums.keops import Keops
from ..ops.validation.checks import RandomState
from .framework import ComposedEmbedding, Parts
from .repulsion import AllPairs, Repulsion
from .schedules import Exaggeration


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
