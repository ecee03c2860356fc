"""New cells beside a reference: where they fall on its map, and which label they get.

A cell's place and label do not depend on the others in its batch.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..ops.runtime.threads import in_parallel, one_thread, spans
from ..ops.search.knn import for_metric, knn_among

NEIGHBOURS = 20  # the reference cells that decide a new cell's position and label
# A new cell counts as a copy of its nearest reference cell below this share of the distance to its last neighbour.
SAME_CELL = 1e-3
EXTRA_NEIGHBOURS = 4  # further neighbours that the search finds, before all distances are measured again
WEIGHT_DECAY = 2.5  # the last neighbour weighs exp(-this) times as much as the nearest
WIDTH_DIVISOR = 4  # the mode is sought with a kernel whose squared width is the median squared distance over this
MODE_STEPS = 10  # the steps of mean shift towards the mode


def mean_of(x: Tensor, groups: Tensor) -> Tensor:
    """For each row of `groups`, the mean of the rows of `x` that it lists."""
    return embedding_bag(groups, x, mode="mean")


@dataclass(frozen=True)
class Placed:
    """The `cells`' nearest cells of the `reference`, both as `for_metric` gives them."""

    cells: Tensor
    reference: Tensor
    indices: Tensor
    distances: Tensor
    device: torch.device

    @classmethod
    @one_thread()
    def among(
        cls, cells: Tensor, reference: Tensor, device: torch.device, metric: str = "euclidean", skip: int = 0
    ) -> "Placed":
        """Both stay on the host; the search runs on `device`."""
        count = min(NEIGHBOURS + skip + EXTRA_NEIGHBOURS, len(reference))
        indices = knn_among(cells, reference, count, metric=metric, zeros=skip, device=device).indices
        cells, reference = for_metric(cells, metric), for_metric(reference, metric)
        # A few more are found and all measured again, since the search's rounding depends on the batch.
        parts = in_parallel(
            lambda rows: (reference[indices[rows]] - cells[rows, None]).double().norm(dim=2), spans(len(cells), 256)
        )
        distances, order = torch.cat(parts).sort(stable=True)
        kept = slice(skip, NEIGHBOURS + skip)
        return cls(cells, reference, indices.gather(1, order)[:, kept], distances[:, kept], device)

    @cached_property
    def weights(self) -> Tensor:
        """The neighbours' weights. The last is small, so that it matters little which cell that is."""
        gaps = self.distances - self.distances[:, :1]
        return (-WEIGHT_DECAY * gaps / gaps[:, -1:].clamp(min=1e-30)).softmax(1)

    def position(self, z: np.ndarray) -> np.ndarray:
        """The mode of the neighbours' positions on the map `z`. Their mean might lie between two clusters."""

        def of_block(rows: slice) -> Tensor:
            places, weights = torch.from_numpy(z)[self.indices[rows]].double(), self.weights[rows]
            apart = torch.cdist(places, places, compute_mode="donot_use_mm_for_euclid_dist")
            best = (apart * weights[:, None]).sum(2).argmin(1)
            here = places[torch.arange(len(places), device="cpu"), best]
            width = (places - here[:, None]).square().sum(2).median(1, keepdim=True).values / WIDTH_DIVISOR + 1e-30
            for _ in range(MODE_STEPS):
                pull = weights / (width + (places - here[:, None]).square().sum(2))
                here = (places * pull[..., None]).sum(1) / pull.sum(1, keepdim=True)
            return here.where(self.distances[rows, :1] > SAME_CELL * self.distances[rows, -1:], places[:, 0])

        return torch.cat(in_parallel(of_block, spans(len(self.cells), 1024))).float().numpy()

    def vote(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The label with most weight among the neighbours, and its share. -1 is no label."""
        labels, weights = codes[self.indices.numpy()], self.weights.numpy()
        support = sum((labels == labels[:, [column]]) * weights[:, [column]] for column in range(labels.shape[1]))
        best = (support * (labels >= 0)).argmax(1)[:, None]
        return np.take_along_axis(labels, best, 1)[:, 0], np.take_along_axis(support * (labels >= 0), best, 1)[:, 0]
