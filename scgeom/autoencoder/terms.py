"""Loss terms. Each takes a batch that has passed through the autoencoder, and returns a number."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import linkage
from torch import Tensor, nn

from ..affinity.graphs import fuzzy_graph
from ..geometry.metric import Function, OutputMetric, eigenvalues, logdet, pullback_metric
from ..ops.arrays.graph import row_sums, weighted_draws
from ..ops.arrays.matrix import to_tensor
from ..ops.runtime.docstrings import explained
from ..ops.search.knn import knn

FEWEST_PIXELS = 256  # data from -1 to 1 with this many features is taken to be images
UMAP_A, UMAP_B = 1.577, 0.895  # umap-learn's default kernel is 1 / (1 + a d^(2b))

RECONSTRUCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mse": F.mse_loss,
    "l1": F.l1_loss,
    "cross_entropy": F.binary_cross_entropy,
}


@explained(pullback_metric)
def geometric_regularizer(decoder: Function, z: Tensor, output_metric: OutputMetric = None) -> Tensor:
    """The geometric loss of Nazari et al. (2023), to add to a training loop of your own.

    It is the variance of log det g over the points `z`, where g is the pullback metric. It is zero if the decoder
    magnifies all areas alike. The paper's weight is 0.01886 in the natural logarithms used here.

    Returns
    -------
    A scalar tensor. Its gradient reaches the decoder and, through `z`, the encoder.

    Examples
    --------
    >>> import scgeom
    >>> import torch
    >>> from torch import nn
    >>> encoder = nn.Linear(10, 2)
    >>> decoder = nn.Sequential(nn.Linear(2, 32), nn.ELU(), nn.Linear(32, 10))
    >>> x = torch.randn(64, 10)
    >>> z = encoder(x)
    >>> loss = nn.functional.mse_loss(decoder(z), x) + 0.01886 * scgeom.geometric_regularizer(decoder, z)
    >>> loss.backward()
    """
    if len(z) < 2:
        return z.sum() * 0
    return logdet(pullback_metric(decoder, z, output_metric)).var()


@dataclass
class Batch:
    """The cells `x`, which are `rows` of the data, their codes `z`, and the decoder's `metric` at some codes."""

    rows: Tensor
    x: Tensor
    z: Tensor
    encoder: Function
    metric: Tensor
    sketch_rows: Tensor
    """The fast preset draws the last cells by population; these are their rows in its sketch of the data."""


class Term(nn.Module):
    """The base class for a loss term of :class:`scgeom.GeometricAutoencoder`.

    Subclass it, write `forward(batch)` to return a scalar tensor, and pass an instance as `variant=`. The term is added
    to the reconstruction error with the weight `alpha`. Any parameters of its own are trained too.

    The batch holds the cells `x` as the networks see them, their `rows` among the training cells, their positions `z`
    on the map, and the `encoder`. If `needs_metric` is set, it also holds the pullback `metric` at some or all of `z`.

    Examples
    --------
    >>> import scgeom
    >>> class Compact(scgeom.Term):
    ...     name = "compact"
    ...
    ...     def forward(self, batch):
    ...         return batch.z.square().mean()
    >>> model = scgeom.GeometricAutoencoder(variant=Compact(), alpha=0.1, n_epochs=5)
    >>> "compact" in model.fit(scgeom.datasets.surface(500).X).history_
    True
    """

    name: ClassVar[str] = "term"
    """The term's name in `history_` and in `pl.loss`."""
    weight: ClassVar[float] = 1.0
    """The default `alpha` of the paper's preset, on the data as it is."""
    relative_weight: ClassVar[float] = 1.0
    """The default `alpha` of the fast preset, relative to the reconstruction error."""
    needs_metric: ClassVar[bool] = False
    """Set it if `forward` reads `batch.metric`."""
    replayable: ClassVar[bool] = False
    """Set it if `forward` can be captured in a CUDA graph: it must use only tensor operations, and read no values."""

    def prepare(self, x: Tensor, rng: np.random.Generator) -> None:
        """Called once, with the cells that will be trained on."""

    def before_step(self, step: int, encoder: Function) -> None:
        """Called before each step, for work that does not belong to one batch."""


class UnevenArea(Term):
    """Var[log det g] (Nazari et al. 2023). Their weight of 0.1 goes with log10."""

    name, weight, relative_weight = "area", 0.1 / np.log(10) ** 2, 0.05
    needs_metric = replayable = True

    def forward(self, batch: Batch) -> Tensor:
        return logdet(batch.metric).var()


class UnevenShape(Term):
    """Log of the arithmetic over the geometric mean of g's eigenvalues: zero if indicatrices are round."""

    name = "shape"
    needs_metric = replayable = True

    def forward(self, batch: Batch) -> Tensor:
        mean_eigenvalue = batch.metric.diagonal(dim1=1, dim2=2).mean(1)
        return ((mean_eigenvalue + 1e-20).log() - logdet(batch.metric) / batch.z.shape[1]).mean()


class MapScale(Term):
    """Keeps the codes at the unit scale that the decoder resolves. No other term depends on their scale."""

    name, replayable = "scale", True

    def forward(self, batch: Batch) -> Tensor:
        return (batch.z.var(0).mean() + 1e-12).log().square()


class ScaledIsometry(Term):
    """E Σ_i (log λ_i - log E[mean λ])² over the eigenvalues of g (Lee et al. 2022)."""

    name, weight, relative_weight = "isometry", 0.01, 0.05
    needs_metric = replayable = True

    def forward(self, batch: Batch) -> Tensor:
        values = eigenvalues(batch.metric)
        return (values.log() - values.mean().log()).square().sum(1).mean()


class Topological(Term):
    """The mismatch of distances on the minimum spanning trees of a batch and of its codes (Moor et al. 2020)."""

    name, weight, relative_weight = "topology", 0.5, 2.0

    def prepare(self, x: Tensor, rng: np.random.Generator) -> None:
        self.unit = nn.Parameter(x.new_ones(1))
        # The authors divide the distances of images by the diameter of the cube from -1 to 1, and those of other data
        # by the batch's largest. For MNIST the first makes the term 14 times weaker.
        images = x.shape[1] >= FEWEST_PIXELS and bool(x.abs().max() <= 1)
        self.diameter = 2 * x.shape[1] ** 0.5 if images else None

    def forward(self, batch: Batch) -> Tensor:
        x, z = batch.x - batch.x.mean(0), batch.z
        in_data = torch.cdist(x, x)
        in_data = in_data / (self.diameter or in_data.max() + 1e-20)
        edges = [_spanning_tree(distances) for distances in (in_data, torch.cdist(z.detach(), z.detach()))]
        i, j = torch.from_numpy(np.concatenate(edges, axis=1)).to(z.device)
        shown = ((z[i] - z[j]).square().sum(1) + 1e-12).sqrt() / self.unit
        return (in_data[i, j] - shown).square().sum() / len(x)


def _spanning_tree(distances: Tensor) -> np.ndarray:
    """The (2, n - 1) edges. Single linkage finds their lengths far quicker than SciPy's spanning tree does."""
    i, j = _upper(len(distances))
    lengths = distances.cpu().numpy()[i, j].astype(np.float64)
    # Each pair's index is stored in the bits that single precision leaves empty, which also breaks ties.
    bits = (lengths + 1e-20).astype(np.float32).astype(np.float64).view(np.int64)
    tagged = (bits | np.arange(len(i))).view(np.float64)
    pair = linkage(tagged, "single")[:, 2].copy().view(np.int64) & (2**29 - 1)
    return np.stack([i[pair], j[pair]])


@cache
def _upper(n: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(n, 1)


class UMAPCrossEntropy(Term):
    """UMAP's loss on one edge and five random pairs for each cell (Sainburg et al. 2021)."""

    name, weight, relative_weight = "umap", 1.0, 2.0
    NEGATIVES = 5  # random pairs for each edge, as in umap-learn
    NEIGHBOURS = 14  # umap-learn's 15, without the cell itself
    DRAWS = 32  # neighbours that are drawn for each cell before training
    ZOOM = 4.0  # codes start at unit scale; this factor spares the encoder from growing them to UMAP's

    def prepare(self, x: Tensor, rng: np.random.Generator) -> None:
        graph = fuzzy_graph(knn(x, min(self.NEIGHBOURS, len(x) - 1), rng=rng))
        self.x, self.rng, self.degree = x, rng, to_tensor(row_sums(graph) / row_sums(graph).mean(), x.device)
        self.partners = torch.from_numpy(weighted_draws(graph, self.DRAWS, rng).T.copy()).to(x.device)

    def forward(self, batch: Batch) -> Tensor:
        partners = self.partners[self.rng.integers(self.DRAWS)].index_select(0, batch.rows)
        near = batch.encoder(self.x.index_select(0, partners))
        others = torch.stack([near.roll(shift, 0) for shift in range(self.NEGATIVES + 1)])
        # (1 - k) / k, where k is UMAP's kernel.
        odds = UMAP_A * ((self.ZOOM * (others - batch.z)).square().sum(2) + 1e-4) ** UMAP_B
        losses = odds[0].log1p() + odds[1:].reciprocal().log1p().sum(0)
        return (losses * self.degree.index_select(0, batch.rows)).mean() / (1 + self.NEGATIVES)


VARIANTS: dict[str, type[Term] | None] = {
    "geometric": UnevenArea,
    "vanilla": None,
    "isometric": ScaledIsometry,
    "topological": Topological,
    "umap": UMAPCrossEntropy,
}
