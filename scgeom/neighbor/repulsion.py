"""The repulsions that a neighbour embedding can have."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..ops.arrays.graph import row_sums
from ..ops.arrays.matrix import to_tensor
from ..ops.sums.keops import Keops, use_keops
from ..ops.validation.checks import check_choice, check_count, check_number
from .fields import Balanced, Field, LogOfRows, LogOfSum, exact_field, grid_field
from .forces import Force
from .kernels import Kernel
from .negatives import LogOfSamples, SampledPush

NORMALISATIONS = {"total": LogOfSum, "rows": LogOfRows, "both": Balanced}
# Up to this many cells, method="auto" is exact: on the CPU, on a GPU with torch alone, and on a GPU with KeOps.
EXACT_UP_TO = {"cpu": 600, "tiles": 8000, "keops": 30_000}
NEGATIVES, COARSE_NEGATIVES = 12, 8  # random partners in one step: of a cell, and of a group in a coarse layout
MAX_PUSH = 2  # the cap on each coordinate of one pair's repulsion


@dataclass(frozen=True)
class ForceInputs:
    """What a repulsion needs to make its force. With `coarse`, the points of the map `z` are groups of cells."""

    graph: sparse.csr_matrix
    kernel: Kernel
    z: Tensor
    rng: np.random.Generator
    keops: Keops
    coarse: bool = False


@dataclass(frozen=True, kw_only=True)
class Repulsion:
    """The base class of repulsions. `coeff_repulsion` is a factor on the force."""

    coeff_repulsion: float = 1.0
    decay_from: ClassVar[float | None] = None
    """The default of `Exaggeration.decay_from`. A sampled force converges only if the learning rate decays."""

    def __post_init__(self) -> None:
        check_number("coeff_repulsion", self.coeff_repulsion, positive=True)

    def force(self, inputs: ForceInputs) -> tuple[Force, float]:
        """The force, and its weight relative to an attraction whose weights sum to 1 for each cell."""
        raise NotImplementedError


@dataclass(frozen=True)
class AllPairs(Repulsion):
    """The repulsion that comes from normalising the kernel over all pairs, for :class:`scgeom.NeighborEmbedding`.

    Parameters
    ----------
    normalise
        What sums to 1: the "total" (t-SNE), the "rows" (SNE), or "both" rows and columns (t-SNEkhorn).
    method
        How the repulsion is summed: "fft" interpolates on a grid (2-D maps only), "exact" takes quadratic time, and
        "auto" chooses the quicker one.
    coeff_repulsion
        A factor on the repulsion.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> x = sc.datasets.pbmc68k_reduced().obsm["X_pca"]
    >>> model = scgeom.NeighborEmbedding(repulsion=scgeom.neighbor.AllPairs(method="exact"))
    >>> model.fit_transform(x).shape
    (700, 2)
    """

    normalise: str = "total"
    method: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("normalise", self.normalise, NORMALISATIONS)
        check_choice("method", self.method, ["auto", "fft", "exact"])

    def method_for(self, dims: int, n: int, device: torch.device, keops: Keops) -> str:
        """The method for a map of `n` cells in `dims` dimensions: "fft" or "exact"."""
        if self.method == "fft" and dims != 2:
            raise ValueError('method="fft" makes 2-D maps only. Use method="exact".')
        if self.method != "auto":
            return self.method
        if dims != 2 or n <= EXACT_UP_TO["cpu" if device.type == "cpu" else "tiles"]:
            return "exact"
        return "exact" if device.type != "cpu" and n <= EXACT_UP_TO["keops"] and use_keops(keops, device) else "fft"

    def field(self, kernel: Kernel, z: Tensor, keops: Keops) -> Field:
        if self.method_for(len(z), z.shape[1], z.device, keops) == "fft":
            return grid_field(kernel)
        return exact_field(kernel, use_keops(keops, z.device))

    def force(self, inputs: ForceInputs) -> tuple[Force, float]:
        field = self.field(inputs.kernel, inputs.z, inputs.keops)
        return NORMALISATIONS[self.normalise](field, inputs.z), self.coeff_repulsion * inputs.z.shape[1]


@dataclass(frozen=True)
class Contrastive(Repulsion):
    """The repulsion of InfoNC-t-SNE, for :class:`scgeom.NeighborEmbedding`.

    Its loss is Σ_i log Σ_j k_ij for the kernel k, where j runs over a sample of random cells.

    Parameters
    ----------
    n_negatives
        The number of random cells that repel each cell at each step.
    coeff_repulsion
        A factor on the repulsion.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> x = sc.datasets.pbmc68k_reduced().obsm["X_pca"]
    >>> model = scgeom.NeighborEmbedding(repulsion=scgeom.neighbor.Contrastive(n_negatives=50))
    >>> model.fit_transform(x).shape
    (700, 2)
    """

    n_negatives: int = 300
    decay_from = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_negatives", self.n_negatives)

    def force(self, inputs: ForceInputs) -> tuple[Force, float]:
        n = inputs.z.shape[1]
        return LogOfSamples(inputs.kernel, inputs.z, inputs.rng, min(self.n_negatives, n)), self.coeff_repulsion * n


@dataclass(frozen=True)
class Negatives(Repulsion):
    """The negative sampling of UMAP and LargeVis, for :class:`scgeom.NeighborEmbedding`.

    Its loss is -Σ log(1 - k_ij) for the kernel k, over random pairs of cells.

    Parameters
    ----------
    rate
        The number of negative samples for each unit of edge weight. The repulsion is proportional to it.
    by_degree
        Whether a cell is repelled in proportion to its degree in the graph (UMAP), or all equally (LargeVis).
    coeff_repulsion
        A factor on the repulsion.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> x = sc.datasets.pbmc68k_reduced().obsm["X_pca"]
    >>> model = scgeom.NeighborEmbedding(repulsion=scgeom.neighbor.Negatives(), schedule=scgeom.neighbor.Annealing())
    >>> model.fit_transform(x).shape
    (700, 2)
    """

    rate: float = 2.5
    by_degree: bool = True
    decay_from = 0.25

    def __post_init__(self) -> None:
        check_number("coeff_repulsion (gamma)", self.coeff_repulsion)
        check_number("rate", self.rate, positive=True)

    def force(self, inputs: ForceInputs) -> tuple[Force, float]:
        weights = None
        if not (self.by_degree or inputs.coarse):
            degree = row_sums(inputs.graph)
            weights = to_tensor(degree.mean() / degree, inputs.z.device)
        count = COARSE_NEGATIVES if inputs.coarse else NEGATIVES
        push = SampledPush(inputs.kernel.push, inputs.z, inputs.rng, count, limit=MAX_PUSH, weights=weights)
        return push, self.rate * self.coeff_repulsion
