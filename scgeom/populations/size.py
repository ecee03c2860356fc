"""A population's size: the root mean square area of the triangles that three of its cells span, up to a constant.

That is the root of the sum of λ_a λ_b over all pairs of eigenvalues of its covariance. It needs no map, does not depend
on the number of cells, grows with the square of the spread, and on a flat sheet it is proportional to the area.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

CORE = 0.9  # the share of a population's cells that count; the outermost are left out
SHEET = (0.5, 0.7)  # flatness rises from 0 to 1 over this range of λ_2 / (total variance - λ_1)
MOST_EVEN_SHEET = 0.62  # size over total variance; above it the flatness is 0, so no eigenvalues are needed


def size_of(covariance: np.ndarray) -> np.ndarray:
    """From (..., d, d) covariances, or from the Gram matrices of the cells, which have the same eigenvalues.

    Cells on a line get a thousandth of their variance.
    """
    trace = np.trace(covariance, axis1=-2, axis2=-1)
    return np.sqrt(np.maximum((trace**2 - np.square(covariance).sum((-2, -1))) / 2, 1e-6 * trace**2 + 1e-300))


@dataclass(frozen=True)
class Groups:
    """Groups of cells, which may overlap: their `members`, one group after the other, and their `counts`."""

    members: np.ndarray
    counts: np.ndarray

    @classmethod
    def of_labels(cls, labels: np.ndarray) -> "Groups":
        """A group for each label that occurs, in ascending order. -1 is no label."""
        order = labels.argsort(kind="stable")
        order = order[labels[order] >= 0]
        return cls(order, np.unique(labels[order], return_counts=True)[1])

    def only(self, kept: np.ndarray) -> "Groups":
        return Groups(self.members[kept[self.group]], self.counts[kept])

    @cached_property
    def group(self) -> np.ndarray:
        """The group of each member."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def starts(self) -> np.ndarray:
        return self.counts.cumsum() - self.counts

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, axis=0)

    def quantiles(self, values: np.ndarray, share: float | np.ndarray) -> np.ndarray:
        """Each group's quantile of `values` (members, columns). Groups are shifted apart, so one sort serves all."""
        low, span = values.min(0), np.ptp(values, axis=0).astype(np.float64) + 1e-300
        keys = np.sort((2 * self.group[:, None] + (values - low) / span).T).T
        position = self.starts + share * (self.counts - 1)
        below, above = keys[np.floor(position).astype(int)], keys[np.ceil(position).astype(int)]
        found = below + (position % 1)[:, None] * (above - below)
        return (found - 2 * np.arange(len(self.counts))[:, None]) * span + low

    def cores(self, x: np.ndarray, share: float | np.ndarray = CORE) -> "Cores":
        """The `share` of each group that is nearest its median."""
        points = x[self.members].astype(np.float64)
        radii = np.linalg.norm(points - self.quantiles(points, 0.5)[self.group], axis=1)[:, None]
        inside = radii <= self.quantiles(radii, share)[self.group] + 1e-11 * radii.max()
        counts = self.sums(inside.astype(int))
        return Cores(self, points - (self.sums(points * inside) / counts)[self.group], inside, counts[:, 0])


class Cores(NamedTuple):
    """Each member's offset from the mean of its group's core, and whether it is `inside` that core."""

    groups: Groups
    offsets: np.ndarray
    inside: np.ndarray
    counts: np.ndarray

    def covariances(self) -> np.ndarray:
        """Each core's covariance. Meant for maps: it holds a (columns, columns) matrix for each member."""
        products = (self.offsets * self.inside)[:, :, None] * self.offsets[:, None]
        return self.groups.sums(products) / (self.counts - 1).clip(1)[:, None, None]

    def _grams(self) -> Iterator[np.ndarray]:
        """For each group, a matrix with the eigenvalues of its covariance."""
        for part, count in zip(np.split(self.offsets * self.inside, self.groups.starts[1:]), self.counts):
            yield (part.T @ part if len(part) > part.shape[1] else part @ part.T) / max(count - 1, 1)

    def sizes(self) -> np.ndarray:
        if self.offsets.shape[1] <= 3:
            return size_of(self.covariances())
        return np.array([size_of(gram) for gram in self._grams()])

    def sizes_and_flatness(self) -> tuple[np.ndarray, np.ndarray]:
        """The sizes, and how flat each group is, from 0 to 1. A flat sheet's size is its area: noise adds nothing."""

        def of(gram: np.ndarray) -> tuple[float, float]:
            size = float(size_of(gram))
            if size > MOST_EVEN_SHEET * np.trace(gram) or len(gram) < 2:
                return size, 0
            values = np.linalg.eigvalsh(gram).clip(1e-300)
            flatness = float(np.interp(values[-2] / values[:-1].sum(), SHEET, [0, 1]))
            return size ** (1 - flatness) * float(size_of(np.diag(values[-2:]))) ** flatness, flatness

        sizes, flatness = np.array([of(gram) for gram in self._grams()]).T
        return sizes, flatness
