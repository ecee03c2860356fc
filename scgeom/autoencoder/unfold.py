"""An Isomap initialisation for data on a thin curved surface, which PCA would fold onto itself irreversibly."""

from itertools import repeat

import numpy as np
import torch
import torch.nn.functional as F
from scipy.linalg import eigh
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree, shortest_path
from torch import Tensor, nn

from ..base.optimizers import Soap
from ..base.trainer import Losses, train, warm_then_decay
from ..ops.arrays.graph import as_graph, distinct_rows
from ..ops.arrays.linalg import fix_signs
from ..ops.arrays.matrix import random_rows, to_tensor
from ..ops.search.knn import knn
from ..populations.sketch import MOST_CELLS, local_dimension

LANDMARKS = 700  # the cells that Isomap embeds; it needs all their distances
NEIGHBOURS = 8  # of each landmark in Isomap's graph
PRETRAINING_RATE, PRETRAINING_STEPS = 0.02, 100
MOST_PARTS = 12  # separate parts are joined by a spanning tree, which flattens them if they are many


def surface_chart(x: Tensor, dims: int, rng: np.random.Generator) -> tuple[Tensor, Tensor] | None:
    """Some rows of `x` and their Isomap coordinates, if `x` has about `dims` dimensions locally."""
    landmarks = x[random_rows(len(x), LANDMARKS, rng)]
    n = len(landmarks)
    if n < 10 * NEIGHBOURS:
        return None
    distances = torch.cdist(landmarks, landmarks).cpu().add_(1e-6)
    near, index = (part[:, 1:] for part in distances.topk(NEIGHBOURS + 1, largest=False))
    if local_dimension(near) > dims + 1 or _count_parts(x) > MOST_PARTS:
        return None
    graph = as_graph(near, index)
    squared = shortest_path(graph.maximum(minimum_spanning_tree(distances.numpy())), directed=False) ** 2
    squared -= squared.mean(0)
    variances, axes = eigh(squared.mean(1, keepdims=True) - squared, subset_by_index=[n - dims, n - 1])
    chart = fix_signs(axes) * np.sqrt(variances.clip(0))
    return landmarks, to_tensor(chart[:, ::-1] / chart.std(), x.device)


def _count_parts(x: Tensor) -> int:
    """How many separate parts hold nine tenths of the cells. Landmarks are too few to tell many small parts apart."""
    cells = x[random_rows(len(x), MOST_CELLS, np.random.default_rng(0))].cpu()
    cells = cells[distinct_rows(cells)[0]]
    index = knn(cells, min(NEIGHBOURS, len(cells) - 1), exact=True).indices
    part = connected_components(as_graph(torch.ones_like(index), index), directed=False)[1]
    return int(np.searchsorted(np.sort(np.bincount(part))[::-1].cumsum(), 0.9 * len(part))) + 1


def pretrain(encoder: nn.Module, decoder: nn.Module, points: Tensor, chart: Tensor) -> None:
    """Train the encoder to take the `points` to their Isomap coordinates `chart`, and the decoder to take them back."""

    def losses() -> Losses:
        return {"total": F.mse_loss(encoder(points), chart) + F.mse_loss(decoder(chart), points)}

    optimizer = Soap([*encoder.parameters(), *decoder.parameters()])
    train(
        losses,
        repeat(()),
        optimizer,
        warm_then_decay(PRETRAINING_RATE, PRETRAINING_STEPS),
        label="The start",
        progress=False,
    )
