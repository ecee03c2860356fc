"""The neighbour embeddings that pull along every edge of an entropic affinity."""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..affinity import SymmetricEntropicAffinity
from ..geometry.frame import tamed
from ..ops.checks import RandomState, check_choice, check_count, check_number, count_or_default, perplexity_or_default
from ..ops.device import DeviceLike
from ..ops.edges import EdgeMatrix
from ..ops.keops import Keops, use_keops
from ..ops.matrix import map_blocks
from .attraction import EdgePull
from .descent import Gains, Weighted, descend
from .embedding import NeighborEmbedding
from .fields import Field, exact_field, grid_field
from .forces import Force
from .kernels import Gaussian, Student
from .negatives import LogOfSamples
from .repulsion import Balanced, LogOfRows, LogOfSum
from .start import standardised

FAINT = 0.5  # over the perplexity: lighter edges are many, so only a fair sample of them pulls


class EntropicEmbedding(NeighborEmbedding):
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

    kernel: ClassVar[Student | Gaussian] = Student()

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
        self._keep(locals())

    def _repulsion(self, z: Tensor, rng: np.random.Generator) -> Force:
        raise NotImplementedError

    def _settle(self, n: int, device: torch.device) -> None:
        self.perplexity_ = perplexity_or_default(self.perplexity, n)
        for name in ("early_exaggeration", "exaggeration", "coeff_repulsion"):
            check_number(name, getattr(self, name), positive=True)
        if self.learning_rate != "auto":
            check_number("learning_rate", self.learning_rate, positive=True)
        self.n_iter_, early = check_count("max_iter", self.max_iter), self.early_exaggeration_iter
        early = min(250, self.n_iter_ // 3) if early is None else early
        self.early_exaggeration_iter_ = check_count("early_exaggeration_iter", early, 0, self.n_iter_)
        self._settle_repulsion(n, device)

    def _settle_repulsion(self, n: int, device: torch.device) -> None:
        check_choice("method", self.method, ["auto", "fft", "exact"])
        if self.method == "fft" and self.n_components != 2:
            raise ValueError('method="fft" makes 2-D maps only. Use method="exact".')
        self.keops_ = use_keops(self.keops, device)
        quick_up_to = 600 if device.type == "cpu" else 30_000 if self.keops_ else 8000
        exact = self.n_components != 2 or n <= quick_up_to
        self.method_ = ("exact" if exact else "fft") if self.method == "auto" else self.method

    def _field(self) -> Field:
        return grid_field(self.kernel) if self.method_ == "fft" else exact_field(self.kernel, self.keops_)

    def _graph(self, x: Tensor, rng: np.random.Generator) -> sparse.csr_matrix:
        return self._entropic_graph(x, rng)

    def _rates(self, n: int, boost: np.ndarray) -> np.ndarray:
        return n / boost if self.learning_rate == "auto" else np.full(len(boost), self.learning_rate)

    def _layout(self, graph: sparse.csr_matrix, x: Tensor, start: np.ndarray, rng: np.random.Generator) -> Tensor:
        z = self._begin(graph, standardised(start), 1e-4, rng)
        boost = np.full(self.n_iter_, float(self.exaggeration))
        boost[: self.early_exaggeration_iter_] = self.early_exaggeration
        pull = EdgePull(_thinned(graph, FAINT / self.perplexity_ * min(1, len(x) / 3000), rng), self.kernel.pull, z)
        push, rates, begun = self._repulsion(z, rng), self._rates(len(x), boost), z.clone()
        for phase in (slice(self.early_exaggeration_iter_), slice(self.early_exaggeration_iter_, None)):
            # Exaggeration can draw a handful of cells into one point, from which no force leads out.
            z = z if z.std(1).max() > 1e-6 else begun
            forces: Weighted = [(push, self.coeff_repulsion), (pull, boost[phase])]
            descend(z, forces, Gains(0.8, 5), rates[phase], label=type(self).__name__, progress=self.progress)
        return z - z.mean(1, keepdim=True)


def _thinned(graph: sparse.csr_matrix, least: float, rng: np.random.Generator) -> sparse.csr_matrix:
    """An edge lighter than `least` stays with that weight or goes, so that on average it pulls as before.

    Both its ends draw the same number, which keeps the graph symmetric. The result sums to 1.
    """
    lot = rng.integers(2**32, size=graph.shape[0], dtype=np.uint32) | np.uint32(1)

    def thinned(part: sparse.csr_matrix, rows: slice) -> sparse.csr_matrix:
        drawn = (np.repeat(lot[rows], np.diff(part.indptr)) * lot[part.indices]).astype(np.float32)
        weights = np.maximum(part.data, least) * (drawn < part.data * np.float32(2**32 / least))
        part = sparse.csr_matrix((weights, part.indices.copy(), part.indptr.copy()), part.shape)
        part.eliminate_zeros()
        return part.copy()

    thin = sparse.vstack(list(map_blocks(thinned, graph, densifies=False)), format="csr")
    thin.data /= thin.data.sum(dtype=float)
    return thin


class TSNE(EntropicEmbedding):
    """t-SNE (van der Maaten & Hinton 2008): Student's kernel, and L_rep = log Σ_ij A_Z.

    :class:`scgeom.neighbor.EntropicEmbedding` explains the parameters. `kl_divergence_` is the final loss.
    """

    def _repulsion(self, z: Tensor, rng: np.random.Generator) -> Force:
        return LogOfSum(self._field())

    def _layout(self, graph: sparse.csr_matrix, x: Tensor, start: np.ndarray, rng: np.random.Generator) -> Tensor:
        z = super()._layout(graph, x, start, rng)
        self.kl_divergence_ = _divergence(graph, z.cpu().numpy(), float(self._field()(z, None)[0].sum()))
        return z


def _divergence(graph: sparse.csr_matrix, z: np.ndarray, total: float) -> float:
    """KL(P | Q), for P proportional to `graph` and Q = 1 / (1 + d²) / `total`."""
    scale, divergence = graph.data.sum(dtype=float), 0.0
    for start in range(0, graph.shape[0], 2048):
        rows = graph[start : start + 2048]
        lengths = np.diff(rows.indptr)
        squared = sum(np.square(axis[rows.indices] - np.repeat(axis[start : start + 2048], lengths)) for axis in z)
        divergence += np.sum(rows.data * np.log(rows.data * (1 + squared) + 1e-38), dtype=float)
    return float(divergence / scale + np.log(total / scale))


class SNE(EntropicEmbedding):
    """SNE (Hinton & Roweis 2002): a Gaussian kernel, and L_rep = Σ_i log Σ_j A_Z.

    :class:`scgeom.neighbor.EntropicEmbedding` explains the parameters.
    """

    kernel = Gaussian()

    def _repulsion(self, z: Tensor, rng: np.random.Generator) -> Force:
        return LogOfRows(self._field())

    def _rates(self, n: int, boost: np.ndarray) -> np.ndarray:
        # Springs do not slacken as they stretch, so they need shorter steps.
        return super()._rates(n, boost) * np.linspace(0.25, 0, len(boost) + 1)[:-1]


class TSNEkhorn(EntropicEmbedding):
    """t-SNEkhorn (Van Assel et al. 2023): symmetric entropic affinities, matched by a doubly stochastic Student kernel.

    :class:`scgeom.neighbor.EntropicEmbedding` explains the parameters.
    """

    def _graph(self, x: Tensor, rng: np.random.Generator) -> sparse.csr_matrix:
        metric = "sqeuclidean" if self.metric in ("euclidean", "l2") else self.metric
        affinity = SymmetricEntropicAffinity(min(self.perplexity_, len(x) - 1), tol=0.3, metric=metric, keops=False)
        # A far outlier must still be some cells' neighbour here, which would tear those from their own.
        x = tamed(x, rng) if metric == "sqeuclidean" else x
        matrix = affinity.lazy(x, n_neighbors=min(math.ceil(3 * self.perplexity_), len(x) - 1))
        assert isinstance(matrix, EdgeMatrix)
        return 2 * matrix.to_scipy()

    def _repulsion(self, z: Tensor, rng: np.random.Generator) -> Force:
        return Balanced(self._field())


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
        progress: bool = True,
    ) -> None:
        self._keep(locals())

    def _settle_repulsion(self, n: int, device: torch.device) -> None:
        self.n_negatives_ = count_or_default("n_negatives", self.n_negatives, 300, 1, n)

    def _repulsion(self, z: Tensor, rng: np.random.Generator) -> Force:
        return LogOfSamples(z, rng, min(self.n_negatives_, z.shape[1]))

    def _rates(self, n: int, boost: np.ndarray) -> np.ndarray:
        # Sampled forces settle only as the steps shrink.
        return super()._rates(n, boost) * np.linspace(2, 0, len(boost) + 1)[:-1].clip(max=1)
