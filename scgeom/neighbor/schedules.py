"""The schedules by which a neighbour embedding lays out its graph."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from torch import Tensor

from ..ops.arrays.graph import aggregate, row_sums, thinned, without_empty_rows
from ..ops.arrays.matrix import to_numpy, to_tensor
from ..ops.sums.keops import Keops
from ..ops.validation.checks import check_count, check_number
from .attraction import EdgePull, SampledPull
from .descent import Momentum, WeightedForces, descend
from .kernels import Kernel
from .repulsion import ForceInputs, Repulsion
from .start import JITTER, standardised

# Edges with less than this weight, divided by the number of neighbours, are many, so only a sample of them is used.
WEAK_EDGE = 1.5
FULLY_THINNED_FROM = 3000  # with fewer cells, all edges are quick to sum, so the limit on weak ones is lowered
TSNE_START_SCALE = 1e-4  # the standard deviation of t-SNE's initial map, as in Kobak & Berens (2019)
TSNE_MOMENTUM = Momentum(0.8, 5, gains=True)  # openTSNE's defaults
UMAP_START_SCALE = 4  # the standard deviation of UMAP's initial map
COARSE_FROM = 10_000  # from this many cells, groups of cells are laid out first
SAMPLED_NEIGHBORS = 4  # that attract each cell in one step
LONGEST_STEP = 0.5  # the furthest that a cell moves in one step, in the units of the kernel
FINE_MOMENTUM, COARSE_MOMENTUM = Momentum(0.7, LONGEST_STEP), Momentum(0.9, LONGEST_STEP)
# The coarse layout's groups hold about GROUP_CELLS cells, unless that gives a number of groups outside this range.
GROUP_CELLS, FEWEST_GROUPS, MOST_GROUPS = 16, 2000, 20_000
CELLS_PER_COARSE_STEP, COARSE_STEPS = 55, (400, 1300)  # a larger map's regions have further to travel
MOST_COARSE_STEPS_PER_STEP = 8  # so that a small `max_iter` shortens the coarse layout too


@dataclass(frozen=True)
class LayoutProblem:
    """What a schedule lays out. With `named_start` the user gave no coordinates, so it may refine `start`."""

    graph: sparse.csr_matrix
    n_neighbors: int
    kernel: Kernel
    repulsion: Repulsion
    start: np.ndarray
    named_start: bool
    initial_map: Callable[[sparse.csr_matrix, np.ndarray, float], Tensor]
    rng: np.random.Generator
    keops: Keops
    label: str
    progress: bool


class Schedule:
    """How the attraction is summed, and how long the steps are."""

    def steps(self, n: int) -> int:
        """The number of steps for `n` cells."""
        raise NotImplementedError

    def lay_out(self, problem: LayoutProblem, steps: int) -> Tensor:
        """The map, (dimensions, cells)."""
        raise NotImplementedError


@dataclass(frozen=True)
class Exaggeration(Schedule):
    """The optimisation schedule of t-SNE (Kobak & Berens 2019), for :class:`scgeom.NeighborEmbedding`.

    The initial map is tiny, and the attraction is exaggerated during the first steps.

    Parameters
    ----------
    max_iter
        The number of steps, including those of early exaggeration.
    early_exaggeration
        The factor on the attraction during the first steps.
    early_exaggeration_iter
        The number of those first steps. The default is a third of `max_iter`, but at most 250.
    exaggeration
        The factor on the attraction during the remaining steps.
    learning_rate
        The step size, for the gradient without its factor 4, as in openTSNE. "auto" is the number of cells divided by
        the current exaggeration.
    decay_from
        Multiply the learning rate by a factor that falls linearly from this value to 0, and is capped at 1. By default
        the rate decays only if the repulsion is sampled.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> x = sc.datasets.pbmc68k_reduced().obsm["X_pca"]
    >>> model = scgeom.NeighborEmbedding(schedule=scgeom.neighbor.Exaggeration(max_iter=300, exaggeration=2))
    >>> model.fit_transform(x).shape
    (700, 2)
    """

    max_iter: int = 750
    early_exaggeration: float = 12
    early_exaggeration_iter: int | None = None
    exaggeration: float = 1
    learning_rate: float | str = "auto"
    decay_from: float | None = None

    def __post_init__(self) -> None:
        check_count("max_iter", self.max_iter)
        check_count("early_exaggeration_iter", self.early_steps, 0, self.max_iter)
        check_number("early_exaggeration", self.early_exaggeration, positive=True)
        check_number("exaggeration", self.exaggeration, positive=True)
        if self.learning_rate != "auto":
            check_number("learning_rate", self.learning_rate, positive=True)
        if self.decay_from is not None:
            check_number("decay_from", self.decay_from, positive=True)

    @property
    def early_steps(self) -> int:
        return min(250, self.max_iter // 3) if self.early_exaggeration_iter is None else self.early_exaggeration_iter

    def steps(self, n: int) -> int:
        return int(self.max_iter)

    def lay_out(self, problem: LayoutProblem, steps: int) -> Tensor:
        z, n = problem.initial_map(problem.graph, standardised(problem.start), TSNE_START_SCALE), len(problem.start)
        factor = np.full(steps, float(self.exaggeration))
        factor[: self.early_steps] = self.early_exaggeration
        rates = n / factor if self.learning_rate == "auto" else np.full(steps, self.learning_rate)
        if decay_from := self.decay_from or problem.repulsion.decay_from:
            rates = rates * np.linspace(decay_from, 0, steps + 1)[:-1].clip(max=1)
        # An edge counts at both its ends, so each cell's own weights are half of its row.
        own_weight = problem.graph.data.sum(dtype=float) / (2 * n)
        least = WEAK_EDGE / problem.n_neighbors * min(1, n / FULLY_THINNED_FROM) * own_weight
        pull, initial = EdgePull(thinned(problem.graph, least, problem.rng), problem.kernel.pull, z), z.clone()
        push, weight = problem.repulsion.force(
            ForceInputs(problem.graph, problem.kernel, z, problem.rng, problem.keops)
        )
        for phase in (slice(self.early_steps), slice(self.early_steps, None)):
            # Exaggeration can collapse a very small data set to one point, where all forces are 0. Then restart.
            if not z.std(1).max() > 1e-6:
                z.copy_(initial)
            forces: WeightedForces = [(push, weight / n), (pull, factor[phase])]
            descend(z, forces, TSNE_MOMENTUM, rates[phase], label=problem.label, progress=problem.progress)
        return z - z.mean(1, keepdim=True)


@dataclass(frozen=True)
class Annealing(Schedule):
    """The optimisation schedule of UMAP, for :class:`scgeom.NeighborEmbedding`.

    At each step a few sampled neighbours attract each cell, and the step size decays to 0.

    Parameters
    ----------
    max_iter
        The number of steps, in each of which every cell moves. The default is 500 for up to 10,000 cells, else 200.
    learning_rate
        A factor on the default step size.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> x = sc.datasets.pbmc68k_reduced().obsm["X_pca"]
    >>> from scgeom.neighbor import Annealing, Negatives
    >>> model = scgeom.NeighborEmbedding(repulsion=Negatives(), schedule=Annealing(max_iter=200))
    >>> model.fit_transform(x).shape
    (700, 2)
    """

    max_iter: int | None = None
    learning_rate: float = 1.0

    def __post_init__(self) -> None:
        if self.max_iter is not None:
            check_count("max_iter (maxiter)", self.max_iter)
        check_number("learning_rate (alpha)", self.learning_rate, positive=True)

    def steps(self, n: int) -> int:
        return (500 if n <= 10_000 else 200) if self.max_iter is None else int(self.max_iter)  # as in umap-learn

    def lay_out(self, problem: LayoutProblem, steps: int) -> Tensor:
        graph = without_empty_rows(problem.graph)
        if problem.named_start and len(problem.start) >= COARSE_FROM:
            z = self._coarse_start(problem, graph, steps)
        else:
            z = problem.initial_map(graph, standardised(problem.start), UMAP_START_SCALE)
        left = 1 - np.arange(steps) / steps
        # Sampling noise keeps cells from clumping. It shrinks with the steps, so the repulsion grows to make up.
        inputs = ForceInputs(graph, problem.kernel, z, problem.rng, problem.keops)
        return self._descend(problem, inputs, FINE_MOMENTUM, left**2, 2 - left)

    def _coarse_start(self, problem: LayoutProblem, graph: sparse.csr_matrix, steps: int) -> Tensor:
        """A start from a layout of groups of cells, in which whole regions can still move past each other."""
        n = len(problem.start)
        member = aggregate(graph, max(min(GROUP_CELLS, n / FEWEST_GROUPS), n / MOST_GROUPS), problem.rng)
        members = member.T.tocsr()
        coarse = (members @ graph @ member).tocsr()
        z = problem.initial_map(
            coarse, standardised(members @ problem.start / row_sums(members)[:, None]), UMAP_START_SCALE
        )
        coarse_steps = min(np.clip(n // CELLS_PER_COARSE_STEP, *COARSE_STEPS), MOST_COARSE_STEPS_PER_STEP * steps)
        rates = np.linspace(2, 0, coarse_steps)
        inputs = ForceInputs(coarse, problem.kernel, z, problem.rng, problem.keops, coarse=True)
        # Moving groups as one overstates their edges' pull; twice the repulsion makes up for it.
        self._descend(problem, inputs, COARSE_MOMENTUM, rates, 2)
        fine, degree = member @ to_numpy(z.T), row_sums(graph)[:, None]
        for _ in range(2):  # averaging over neighbours spreads out the cells of a group
            fine = graph @ fine / degree
        return to_tensor(fine.T + JITTER * problem.rng.standard_normal(fine.T.shape), z.device).contiguous()

    def _descend(
        self, problem: LayoutProblem, inputs: ForceInputs, rule: Momentum, rates: np.ndarray, factor: float | np.ndarray
    ) -> Tensor:
        push, weight = problem.repulsion.force(inputs)
        pull = SampledPull(inputs.graph, problem.kernel.pull, inputs.z, problem.rng, SAMPLED_NEIGHBORS)
        # A factor of 2 comes from the gradient of a squared distance, and another from a pair's two ends.
        forces: WeightedForces = [(push, 4 * weight * factor), (pull, 4.0)]
        return descend(
            inputs.z, forces, rule, self.learning_rate * rates, label=problem.label, progress=problem.progress
        )
