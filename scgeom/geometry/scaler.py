"""Scaling data for a network: centring it, bringing it to unit scale, and shortening extreme distances."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from torch import Tensor

from ..ops.arrays.matrix import random_rows, to_numpy, to_tensor
from ..ops.runtime.device import CPU
from ..ops.runtime.threads import in_blocks

SAMPLE_ROWS = 1000  # the scaler is fitted to this many cells, since single linkage needs all their distances
CHECKED_ROWS = 2**15  # this many cells are searched for islands that the sample missed
FEWEST_MISSED = 10  # fewer cells outside all known islands count as outliers
GAP_STEP = 1.2  # a split is tried only if its narrowest gap is this much wider than the next one
GAP = 2.5  # islands lie further apart than this many island radii, and are moved to just that distance
CLIP = 5.0  # a cell further than this many radii from its island is clipped to that distance
MISSED_ROWS = SAMPLE_ROWS // 4  # at most this many cells of missed islands are added to the sample
RADIUS_QUANTILE = 0.98  # an island's radius is this quantile of its cells' distances from their mean
CELLS_PER_ISLAND = 3  # a split has at most one island for this many cells
# Islands count as single points, and give no split, below these shares of the data's offset from 0 and of the gap.
NEGLIGIBLE_OF_OFFSET, NEGLIGIBLE_OF_GAP = 1e-6, 1e-9
CROWDED = 0.99  # an island is crowded if another is placed within this share of the intended distance
STEPS_PER_GAP = 4  # a crowded island moves outwards in steps, this many to that distance


@dataclass(frozen=True)
class RobustScaler:
    """One scale for all features, and a shift for each far-apart island; most data has one island.

    Shifts do not change Jacobians. Without them a gap or an outlier would set the scale, and all
    structure within the islands would be too small for a network to resolve.
    """

    centres: Tensor
    """The islands' centres in the data, (islands, d)."""
    places: Tensor
    """The same centres after scaling."""
    scale: float
    """The divisor of all features: the standard deviation within islands."""
    limit: float
    """The largest distance of a scaled cell from its island's centre."""

    @classmethod
    def identity(cls, n_features: int, scale: float = 1.0) -> Self:
        zero = to_tensor(np.zeros((1, n_features)))
        return cls(zero, zero, scale, np.inf)

    @classmethod
    def fit(cls, x: Tensor, rng: np.random.Generator) -> Self:
        sample = _sample_rows(x, rng)
        scaler = cls._from_sample(sample, x.device)
        if len(scaler.centres) == 1 or len(x) <= len(sample):
            return scaler
        # Among many islands the sample may miss some, whose cells would be clipped like outliers.
        cells = x[random_rows(len(x), CHECKED_ROWS, rng)]
        distances = (cells - scaler.centres[_nearest(cells, scaler.centres)]).norm(dim=1)
        missed = cells[distances > GAP * scaler.limit * scaler.scale / CLIP]
        if len(missed) < FEWEST_MISSED:
            return scaler
        return cls._from_sample(np.r_[sample, to_numpy(missed[random_rows(len(missed), MISSED_ROWS, rng)])], x.device)

    @classmethod
    def _from_sample(cls, sample: np.ndarray, device: torch.device) -> Self:
        island, radius = _find_islands(sample)
        members = [sample[island == label] for label in np.argsort(-np.bincount(island), kind="stable")]
        centres = np.stack([part.mean(0) for part in members])
        scale = np.sqrt(sum(np.square(part - part.mean(0)).sum() for part in members) / sample.size)
        places = _close_gaps(centres, GAP * radius) / scale
        places -= np.average(places, axis=0, weights=[len(part) for part in members])
        return cls(to_tensor(centres, device), to_tensor(places, device), float(scale), CLIP * radius / scale)

    def transform(self, x: Tensor) -> Tensor:
        island = _nearest(x, self.centres)
        offset = (x - self.centres[island]) / self.scale
        if self.limit < np.inf:
            # Dividing by the largest entry first keeps the norm of an absurd outlier finite.
            offset = offset * (self.limit / offset.abs().amax(1, keepdim=True)).clamp_(max=1)
            offset *= (self.limit / offset.norm(dim=1, keepdim=True)).clamp_(max=1)
        return offset.add_(self.places[island])

    def transform_in_blocks(self, x: Tensor) -> Tensor:
        """`transform` for many rows: in parallel, and without large temporary arrays."""
        return in_blocks(self.transform, x)

    def inverse_transform(self, y: Tensor) -> Tensor:
        """Back to the original units. Clipping is not undone."""
        island = _nearest(y, self.places)
        return (y - self.places[island]) * self.scale + self.centres[island]

    def to(self, device: torch.device) -> Self:
        return replace(self, centres=self.centres.to(device), places=self.places.to(device))

    def to_arrays(self) -> dict[str, Any]:
        arrays = {"centres": to_numpy(self.centres), "places": to_numpy(self.places)}
        return arrays | {"scale": self.scale, "limit": float(self.limit)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        centres, places = (to_tensor(arrays[name], CPU) for name in ("centres", "places"))
        return cls(centres, places, float(arrays["scale"]), float(arrays["limit"]))


def robust_scale(x: Tensor, rng: np.random.Generator) -> Tensor:
    """`x` at unit scale, with outliers and wide gaps shortened."""
    return RobustScaler.fit(x, rng).transform_in_blocks(x)


def _nearest(x: Tensor, points: Tensor) -> Tensor | slice:
    if len(points) == 1:
        return slice(None)
    return torch.cdist(x.detach(), points.to(x), compute_mode="donot_use_mm_for_euclid_dist").argmin(1)


def _sample_rows(x: Tensor, rng: np.random.Generator) -> np.ndarray:
    """Random rows that are not all the same."""
    sample = to_numpy(x[random_rows(len(x), SAMPLE_ROWS, rng)], np.float64)
    if (sample == sample[0]).all():
        others = x[(x != to_tensor(sample[0], x.device)).any(1)]
        if not len(others):
            raise ValueError("All cells are identical, so there is nothing to map. Check the input.")
        sample = np.concatenate([sample, to_numpy(others[:SAMPLE_ROWS], np.float64)])
    return sample


def _radius(points: np.ndarray, island: np.ndarray) -> float:
    """The radius of the widest island, without its outermost 2%."""
    parts = (points[island == label] for label in range(island.max() + 1))
    distances = [np.linalg.norm(part - part.mean(0), axis=1) for part in parts]
    return float(max(np.quantile(d, RADIUS_QUANTILE, method="lower") for d in distances))


def _find_islands(points: np.ndarray) -> tuple[np.ndarray, float]:
    """Labels of the finest split whose gaps all exceed `GAP` radii, and that radius."""
    centred = torch.from_numpy(points - np.median(points, axis=0))
    tree = linkage(squareform(torch.cdist(centred, centred).numpy(), checks=False), "single")
    gaps = tree[::-1, 2]
    # Among a handful of cells any close pair would pass for an island.
    for count in range(len(points) // CELLS_PER_ISLAND, 1, -1):
        if gaps[count - 2] > GAP_STEP * gaps[count - 1]:
            island = fcluster(tree, count, "maxclust") - 1
            radius = _radius(points, island)
            negligible = (
                NEGLIGIBLE_OF_OFFSET * np.abs(np.median(points, axis=0)).max() + NEGLIGIBLE_OF_GAP * gaps[count - 2]
            )
            if gaps[count - 2] > GAP * radius > negligible:
                return island, radius
    island = np.zeros(len(points), dtype=np.int64)
    return island, _radius(points, island)


def _close_gaps(centres: np.ndarray, distance: float) -> np.ndarray:
    """Each centre is put at `distance` from its nearest earlier one, in its true direction, or further if crowded."""
    places = np.zeros_like(centres)
    for index in range(1, len(centres)):
        offsets = centres[index] - centres[:index]
        anchor = np.linalg.norm(offsets, axis=1).argmin()
        step = offsets[anchor] * distance / np.linalg.norm(offsets[anchor])
        places[index] = places[anchor] + step
        while np.linalg.norm(places[:index] - places[index], axis=1).min() < CROWDED * distance:
            places[index] += step / STEPS_PER_GAP
    return places
