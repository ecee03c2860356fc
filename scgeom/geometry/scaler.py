"""Data in a network's units: centred, of unit scale, and with extreme distances shortened."""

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

SURVEY_ROWS = 1000
GAP = 2.5  # islands lie further apart than this many island radii, and are moved to just that distance
CLIP = 5.0  # a cell further than this many radii from its island is pulled in


@dataclass(frozen=True)
class RobustScaler:
    """One scale for all features, and a shift for each far-apart island; most data has one island.

    Shifts leave Jacobians alone. Without them a gap or an outlier would set the scale, and all
    structure within the islands would be too small for a network to resolve.
    """

    centres: Tensor
    """The islands' centres in the data, (islands, d)."""
    places: Tensor
    """Where each centre goes."""
    scale: float
    limit: float

    @classmethod
    def identity(cls, n_features: int, scale: float = 1.0) -> Self:
        zero = to_tensor(np.zeros((1, n_features)))
        return cls(zero, zero, scale, np.inf)

    @classmethod
    def fit(cls, x: Tensor, rng: np.random.Generator) -> Self:
        survey = _survey(x, rng)
        frame = cls._around(survey, x.device)
        if len(frame.centres) == 1 or len(x) <= len(survey):
            return frame
        # Among many islands the survey may miss some, whose cells would be pulled in like outliers.
        cells = x[random_rows(len(x), 2**15, rng)]
        away = (cells - frame.centres[_nearest(cells, frame.centres)]).norm(dim=1)
        missed = cells[away > GAP * frame.limit * frame.scale / CLIP]
        if len(missed) < 10:
            return frame
        return cls._around(np.r_[survey, to_numpy(missed[random_rows(len(missed), SURVEY_ROWS // 4, rng)])], x.device)

    @classmethod
    def _around(cls, survey: np.ndarray, device: torch.device) -> Self:
        island, radius = _find_islands(survey)
        members = [survey[island == label] for label in np.argsort(-np.bincount(island), kind="stable")]
        centres = np.stack([part.mean(0) for part in members])
        scale = np.sqrt(sum(np.square(part - part.mean(0)).sum() for part in members) / survey.size)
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

    def inverse_transform(self, y: Tensor) -> Tensor:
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
    return in_blocks(RobustScaler.fit(x, rng).transform, x)


def _nearest(x: Tensor, points: Tensor) -> Tensor | slice:
    if len(points) == 1:
        return slice(None)
    return torch.cdist(x.detach(), points.to(x), compute_mode="donot_use_mm_for_euclid_dist").argmin(1)


def _survey(x: Tensor, rng: np.random.Generator) -> np.ndarray:
    """Random rows that are not all the same."""
    survey = to_numpy(x[random_rows(len(x), SURVEY_ROWS, rng)], np.float64)
    if (survey == survey[0]).all():
        others = x[(x != to_tensor(survey[0], x.device)).any(1)]
        if not len(others):
            raise ValueError("All cells are identical, so there is nothing to map. Check the input.")
        survey = np.concatenate([survey, to_numpy(others[:SURVEY_ROWS], np.float64)])
    return survey


def _radius(points: np.ndarray, island: np.ndarray) -> float:
    """The radius of the widest island, without its outermost 2%."""
    parts = (points[island == label] for label in range(island.max() + 1))
    distances = [np.linalg.norm(part - part.mean(0), axis=1) for part in parts]
    return float(max(np.quantile(d, 0.98, method="lower") for d in distances))


def _find_islands(points: np.ndarray) -> tuple[np.ndarray, float]:
    """Labels of the finest split whose gaps all exceed `GAP` radii, and that radius."""
    centred = torch.from_numpy(points - np.median(points, axis=0))
    tree = linkage(squareform(torch.cdist(centred, centred).numpy(), checks=False), "single")
    gaps = tree[::-1, 2]
    # Among a handful of cells any close pair would pass for an island.
    for count in range(len(points) // 3, 1, -1):
        if gaps[count - 2] > 1.2 * gaps[count - 1]:
            island = fcluster(tree, count, "maxclust") - 1
            radius = _radius(points, island)
            if gaps[count - 2] > GAP * radius > 1e-6 * np.abs(np.median(points, axis=0)).max() + 1e-9 * gaps[count - 2]:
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
        while np.linalg.norm(places[:index] - places[index], axis=1).min() < 0.99 * distance:
            places[index] += step / 4
    return places
