"""A neighbour embedding composed of four parts: affinity, kernel, repulsion and schedule."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..affinity import Affinity, EntropicAffinity, StudentAffinity
from ..affinity.graphs import NeighborSearch
from ..geometry.scaler import robust_scale
from ..ops.runtime.device import DeviceLike
from ..ops.sums.keops import Keops
from ..ops.validation.checks import RandomState, check_count
from .embedding import GraphEmbedding
from .kernels import Kernel, KernelLike
from .repulsion import AllPairs, Repulsion
from .schedules import Exaggeration, LayoutProblem, Schedule


class Parts(NamedTuple):
    """The parts of a method. `n_neighbors`, if given, replaces the number of neighbours that the affinity asks for."""

    affinity: Affinity
    kernel: KernelLike
    repulsion: Repulsion
    schedule: Schedule
    n_neighbors: int | None = None


class ComposedEmbedding(GraphEmbedding):
    """A subclass checks its parameters and names its four parts in `_choose_parts`."""

    def _choose_parts(self, n: int, device: torch.device) -> Parts:
        raise NotImplementedError

    def _resolve_params(self, n: int, device: torch.device) -> None:
        self._parts = parts = self._choose_parts(n, device)
        Kernel(parts.kernel)  # refuses an unsuitable kernel before the search begins
        self.n_iter_ = parts.schedule.steps(n)
        count, self._affinity_params = parts.affinity.graph_params(n)
        self._count = parts.n_neighbors or count
        for name, value in self._affinity_params.items():
            setattr(self, f"{name}_", value)  # `perplexity_` or `n_neighbors_`

    def _graph(self, x: Tensor, rng: np.random.Generator) -> sparse.csr_matrix:
        affinity = Affinity.checked(self._parts.affinity, "affinity", False)
        x = robust_scale(x, rng) if affinity.needs_robust_scale else x
        search = NeighborSearch(self._count, self.metric, partial(self._neighbors, x, self._count, rng))
        return affinity.neighbor_graph(x, search, self._affinity_params)

    def _layout(self, graph: sparse.csr_matrix, x: Tensor, start: np.ndarray, rng: np.random.Generator) -> Tensor:
        problem = LayoutProblem(
            graph,
            self._count,
            Kernel(self._parts.kernel, self._device),
            self._parts.repulsion,
            start,
            isinstance(self.init, str),
            partial(self._initial_map, rng=rng),
            rng,
            self.keops,
            type(self).__name__,
            self.progress,
        )
        return self._parts.schedule.lay_out(problem, self.n_iter_)


class NeighborEmbedding(ComposedEmbedding):
    """A neighbour embedding made of an affinity, a kernel, a repulsion and a schedule of your choice.

    It minimises -Σ A_X log k(d²) plus the repulsion, for the affinity A_X on a graph of nearest neighbours and the
    kernel k. It runs on the same compiled loops as t-SNE and UMAP. The defaults give t-SNE.

    Parameters
    ----------
    affinity
        How alike cells are in the data: any :class:`Affinity`. Its metric is also used to find the neighbours. The
        default is :class:`EntropicAffinity`.
    kernel
        How alike cells are on the map: an affinity with `of_cost`, or a torch function of the squared distance. The
        default is :class:`StudentAffinity`.
    repulsion
        :class:`scgeom.neighbor.AllPairs` (the default), :class:`scgeom.neighbor.Contrastive` or
        :class:`scgeom.neighbor.Negatives`.
    schedule
        :class:`scgeom.neighbor.Exaggeration` (the default) or :class:`scgeom.neighbor.Annealing`.
    n_neighbors
        The number of neighbours of each cell in the graph, not counting itself. The default is three times the
        affinity's perplexity, or the neighbourhood of :class:`UMAPAffinityIn`, or else 90.
    keops
        Whether KeOps computes the exact repulsion of `AllPairs`; other repulsions do not use it. "auto" uses it on
        CUDA, if it can compile. True is an error where it cannot work.

    Attributes
    ----------
    n_iter_

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> x = sc.datasets.pbmc68k_reduced().obsm["X_pca"]
    >>> from scgeom.neighbor import Annealing, Negatives
    >>> def heavy_tails(squared_distance):
    ...     return (1 + 2 * squared_distance) ** -0.5
    >>> model = scgeom.NeighborEmbedding(scgeom.UMAPAffinityIn(30), heavy_tails, Negatives(), Annealing())
    >>> model.fit_transform(x).shape
    (700, 2)
    """

    def __init__(
        self,
        affinity: Affinity | None = None,
        kernel: KernelLike | None = None,
        repulsion: Repulsion | None = None,
        schedule: Schedule | None = None,
        *,
        n_components: int = 2,
        n_neighbors: int | None = None,
        init: Any = "pca",
        random_state: RandomState = 0,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
        progress: bool = True,
    ) -> None:
        super().__init__(n_components, init, random_state, device, keops, progress)
        self.affinity, self.kernel, self.repulsion, self.schedule = affinity, kernel, repulsion, schedule
        self.n_neighbors = n_neighbors

    @property
    def metric(self) -> str:  # type: ignore[override]
        cost = getattr(self.affinity, "metric", "sqeuclidean")
        return "euclidean" if cost == "sqeuclidean" else cost

    def _choose_parts(self, n: int, device: torch.device) -> Parts:
        affinity = Affinity.checked(EntropicAffinity() if self.affinity is None else self.affinity, "affinity", False)
        repulsion, schedule = self.repulsion or AllPairs(), self.schedule or Exaggeration()
        if not isinstance(repulsion, Repulsion):
            raise TypeError(f"repulsion must be one such as scgeom.neighbor.AllPairs(), not {repulsion!r}.")
        if not isinstance(schedule, Schedule):
            raise TypeError(f"schedule must be one such as scgeom.neighbor.Exaggeration(), not {schedule!r}.")
        count = None if self.n_neighbors is None else check_count("n_neighbors", self.n_neighbors, 1, n - 1)
        return Parts(affinity, StudentAffinity() if self.kernel is None else self.kernel, repulsion, schedule, count)
