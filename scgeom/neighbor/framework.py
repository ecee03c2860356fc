"""A neighbour embedding as a row of four parts: affinity, kernel, repulsion and schedule."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..affinity import Affinity, EntropicAffinity, StudentAffinity, SymmetricEntropicAffinity, UMAPAffinityIn
from ..affinity.graphs import entropic_graph, fuzzy_graph
from ..geometry.scaler import robust_scale
from ..ops.runtime.device import DeviceLike
from ..ops.sums.edges import EdgeMatrix
from ..ops.sums.keops import Keops
from ..ops.validation.checks import RandomState, check_count, count_or_default, perplexity_or_default
from .embedding import GraphEmbedding
from .kernels import Kernel, KernelLike
from .repulsion import AllPairs, Repulsion
from .schedules import Exaggeration, Schedule, Task

ENTROPIC_BYTES = 48  # for each neighbour, measured at the peak of t-SNE
USUAL_NEIGHBORS = 90


class Row(NamedTuple):
    """`n_neighbors` is the number of others on which each cell's affinity is taken, if not the affinity's own."""

    affinity: Affinity
    kernel: KernelLike
    repulsion: Repulsion
    schedule: Schedule
    n_neighbors: int | None = None


class RowEmbedding(GraphEmbedding):
    """A subclass checks its parameters and names its four parts in `_row`."""

    def _row(self, n: int, device: torch.device) -> Row:
        raise NotImplementedError

    def _resolve_params(self, n: int, device: torch.device) -> None:
        self._parts = row = self._row(n, device)
        Kernel(row.kernel)
        self.n_iter_, self._count = row.schedule.steps(n), row.n_neighbors or min(USUAL_NEIGHBORS, n - 1)
        if isinstance(row.affinity, EntropicAffinity):
            self.perplexity_ = perplexity_or_default(row.affinity.perplexity, n)
            self._count = row.n_neighbors or math.ceil(3 * self.perplexity_)
        elif isinstance(row.affinity, UMAPAffinityIn):
            self.n_neighbors_ = count_or_default("n_neighbors", row.affinity.n_neighbors, 15, 2, n)
            self._count = row.n_neighbors or self.n_neighbors_ - 1

    def _graph(self, x: Tensor, rng: np.random.Generator) -> sparse.csr_matrix:
        """Symmetric: whichever way an edge points, it pulls on both its ends."""
        affinity = Affinity.checked(self._parts.affinity, "affinity", False)
        # These two need the distances to the neighbours alone, which the search has given already.
        if type(affinity) is UMAPAffinityIn:
            return fuzzy_graph(self._neighbors(x, self._count, rng))
        if type(affinity) is EntropicAffinity:
            found = self._neighbors(x, self._count, rng, ENTROPIC_BYTES)
            square = affinity.metric == "sqeuclidean" != self.metric
            mirrored = entropic_graph(found, self.perplexity_, square=square).T.tocsr()
            del found  # it is as large as the graph
            return mirrored + mirrored.T.tocsr()
        if isinstance(affinity, EntropicAffinity):  # copies of cells have been merged since it was checked
            affinity.perplexity = min(self.perplexity_, len(x) - 1)
        if isinstance(affinity, SymmetricEntropicAffinity) and affinity.metric == "sqeuclidean":
            # A far outlier must still be some cells' neighbour here, which would tear those from their own.
            x = robust_scale(x, rng)
        matrix = affinity.lazy(x, n_neighbors=min(self._count, len(x) - 1))
        assert isinstance(matrix, EdgeMatrix)
        graph = matrix.to_scipy()
        return self._checked_graph(2 * (graph - sparse.diags(graph.diagonal())), len(x))

    def _layout(self, graph: sparse.csr_matrix, x: Tensor, start: np.ndarray, rng: np.random.Generator) -> Tensor:
        task = Task(
            graph,
            self._count,
            Kernel(self._parts.kernel, self._device),
            self._parts.repulsion,
            start,
            isinstance(self.init, str),
            partial(self._begin, rng=rng),
            rng,
            self.keops,
            type(self).__name__,
            self.progress,
        )
        return self._parts.schedule.lay_out(task, self.n_iter_)


class NeighborEmbedding(RowEmbedding):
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
    embedding_
        The map, as a float32 array of cells by `n_components`.
    n_iter_
        The number of steps that were taken.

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

    def _row(self, n: int, device: torch.device) -> Row:
        affinity = Affinity.checked(EntropicAffinity() if self.affinity is None else self.affinity, "affinity", False)
        repulsion, schedule = self.repulsion or AllPairs(), self.schedule or Exaggeration()
        if not isinstance(repulsion, Repulsion):
            raise TypeError(f"repulsion must be one such as scgeom.neighbor.AllPairs(), not {repulsion!r}.")
        if not isinstance(schedule, Schedule):
            raise TypeError(f"schedule must be one such as scgeom.neighbor.Exaggeration(), not {schedule!r}.")
        count = None if self.n_neighbors is None else check_count("n_neighbors", self.n_neighbors, 1, n - 1)
        return Row(affinity, StudentAffinity() if self.kernel is None else self.kernel, repulsion, schedule, count)
