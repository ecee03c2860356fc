"""PHATE."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..base.module import DRModule
from ..geometry.scaler import robust_scale
from ..ops.arrays.graph import as_graph, check_distinct, distinct_rows, membership, row_normalised
from ..ops.arrays.linalg import quick_exp
from ..ops.arrays.matrix import Matrix, to_numpy, to_tensor
from ..ops.runtime.device import DeviceLike
from ..ops.runtime.threads import all_threads
from ..ops.search.kmeans import k_means
from ..ops.search.knn import METRICS, knn
from ..ops.sums.keops import Keops
from ..ops.validation.checks import RandomState, check_choice, check_count, check_number, count_or_default
from ..ops.validation.memory import check_fits
from .scaling import metric_scaling

MIN_AFFINITY = 1e-4  # smaller entries of the kernel are dropped
MOST_NEIGHBORS = 60  # the kernel is evaluated on this many neighbours
MAX_DIFFUSION_STEPS = 100  # the longest diffusion that t="auto" considers
NEIGHBORS_FACTOR = 4  # or on this many times `n_neighbors`, if that is more
DEFAULT_NEIGHBORS = 5  # the rank of the neighbour that sets a cell's bandwidth
MIN_PROBABILITY = 1e-18  # smaller transition probabilities are set to 0
LOG_OFFSET = 1e-7  # added to the probabilities before their logarithm, which caps the potential
RANDOM_FEATURES = 96  # landmarks are k-means clusters of this many random values for each cell
LANDMARK_STEPS = 12  # after this many steps of diffusion


class PHATE(DRModule):
    """PHATE (Moon et al. 2019), a map that shows trajectories and their branches.

    It diffuses each cell over the neighbour graph, and lays out the distances between the logarithms of the
    resulting probabilities by metric multidimensional scaling.

    Parameters
    ----------
    n_neighbors
        The rank of the neighbour whose distance is a cell's bandwidth σ. The default is 5.
    decay
        The exponent in the kernel exp(-(d / σ)^decay). A larger one cuts the kernel off more sharply.
    t
        The number of diffusion steps. "auto" takes the knee of the von Neumann entropy.
    n_landmarks
        With more cells than this, diffusion runs between this many clusters, so that time and memory stay linear. None
        always diffuses between the cells themselves.
    max_iter
        The number of steps of multidimensional scaling.
    keops
        It has no effect, since the matrices over landmarks are stored. It must still be "auto", True or False.

    Attributes
    ----------
    t_
        The number of diffusion steps that was used.
    n_iter_

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> x = sc.datasets.pbmc68k_reduced().obsm["X_pca"]
    >>> scgeom.PHATE(n_landmarks=200).fit_transform(x).shape
    (700, 2)
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_neighbors: int | None = None,
        decay: float = 40,
        t: int | str = "auto",
        n_landmarks: int | None = 2000,
        metric: str = "euclidean",
        max_iter: int = 60,
        random_state: RandomState = 0,
        device: DeviceLike = "auto",
        keops: Keops = "auto",
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.decay = decay
        self.t = t
        self.n_landmarks = n_landmarks
        self.metric = metric
        self.max_iter = max_iter
        self.random_state = random_state
        self.device = device
        self.keops = keops

    def _fit(self, x: Matrix, device: torch.device, rng: np.random.Generator) -> np.ndarray:
        n, cells = x.shape[0], to_tensor(x, device)
        dims, k = (
            check_count("n_components", self.n_components),
            count_or_default("n_neighbors", self.n_neighbors, DEFAULT_NEIGHBORS, 1, n - 1),
        )
        most = n if self.n_landmarks is None else min(n, check_count("n_landmarks", self.n_landmarks, 3))
        check_number("decay", self.decay, positive=True)
        check_choice("metric", self.metric, METRICS)
        check_count("t", 1 if self.t == "auto" else self.t)
        self.n_iter_ = check_count("max_iter", self.max_iter)
        check_fits(4 * most, most, cells, "Lower n_landmarks.")
        check_distinct(cells)
        kept, place = distinct_rows(cells)
        kernel = self._kernel(robust_scale(cells[kept], rng) if self.metric == "euclidean" else cells[kept], k, rng)
        to_landmarks = None
        if len(kept) > most:
            # A step goes from a cluster to its cells' neighbours, and on to their clusters.
            reach = kernel @ _clusters(kernel, most, rng, device)
            to_landmarks = row_normalised(reach)
            kernel = reach.T @ to_landmarks
        with all_threads():
            potential = self._potential(to_tensor(kernel, device))
        z = to_numpy(metric_scaling(potential, dims, self.n_iter_, rng))
        return (z if to_landmarks is None else to_landmarks @ z)[place]

    def _kernel(self, cells: Tensor, k: int, rng: np.random.Generator) -> sparse.csr_matrix:
        found = knn(cells, min(len(cells) - 1, max(MOST_NEIGHBORS, NEIGHBORS_FACTOR * k)), metric=self.metric, rng=rng)
        ratio = found.distances / found.distances[:, min(k, len(cells) - 1) - 1, None].clamp(min=1e-30)
        weights = quick_exp(-quick_exp((ratio.log() * self.decay).clamp(max=10)))
        graph = as_graph(weights * (weights >= MIN_AFFINITY), found.indices)
        graph.eliminate_zeros()
        return ((graph + graph.T) / 2 + sparse.eye(len(cells), dtype=np.float32)).tocsr()

    def _potential(self, kernel: Tensor) -> Tensor:
        degree = kernel.sum(1, keepdim=True)
        self.t_ = _knee(kernel * degree.rsqrt() * degree.rsqrt().T) if self.t == "auto" else int(self.t)
        walked = step = kernel / degree
        for bit in f"{self.t_:b}"[1:]:
            # Flushing tiny entries keeps slow denormal numbers out of the products.
            walked = torch.threshold_(walked @ walked, MIN_PROBABILITY, 0)
            walked = torch.threshold_(walked @ step, MIN_PROBABILITY, 0) if bit == "1" else walked
        return walked.add_(LOG_OFFSET).log_().neg_()


def _clusters(
    kernel: sparse.csr_matrix, count: int, rng: np.random.Generator, device: torch.device
) -> sparse.csr_matrix:
    """A (cells, clusters) matrix of ones: k-means on random values that have diffused for a few steps."""
    walk = row_normalised(kernel)
    features = rng.standard_normal((kernel.shape[0], RANDOM_FEATURES), np.float32)
    for _ in range(LANDMARK_STEPS):
        features = walk @ features
    label = k_means(to_tensor(features), count, rng, device)[1].cpu().numpy()[:, 0]
    return membership(label)


def _knee(symmetric: Tensor) -> int:
    """Where two straight lines best fit the entropy of the walk's spectrum, against the number of steps."""
    spectrum = torch.linalg.eigvalsh(symmetric.cpu()).abs().double().numpy()
    steps = np.arange(1, MAX_DIFFUSION_STEPS + 1)
    shares = spectrum ** steps[:, None] + 1e-300
    shares /= shares.sum(1, keepdims=True)
    entropy = -(shares * np.log(shares)).sum(1)

    def misfit(part: slice) -> float:
        return np.abs(np.polyval(np.polyfit(steps[part], entropy[part], 1), steps[part]) - entropy[part]).sum()

    return min(range(1, MAX_DIFFUSION_STEPS - 1), key=lambda knee: misfit(slice(knee + 1)) + misfit(slice(knee, None)))
