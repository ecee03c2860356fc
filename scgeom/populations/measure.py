"""The sizes of groups on a map and in the data, their shares and their ratio, with intervals."""

from typing import NamedTuple

import numpy as np

from ..ops.arrays.matrix import Matrix, random_rows, take_rows, to_numpy
from ..ops.runtime.threads import in_parallel
from .parts import FEWEST_CELLS, find_parts
from .size import CORE, Groups

MOST_CELLS = 10_000  # of a group; its size is then known to about 1%
MOST_VALUES = 2**24  # cells times features of one group; wide data gets fewer cells
DRAWS = 2000  # the Monte Carlo draws behind each interval
FAR = 6  # median radii; nine tenths of a round cloud lie within 1.8, and of a line within 2.5


class LogSize(NamedTuple):
    """A group's log size, each cell's influence on it, and its variance over the ways to split it into parts."""

    value: float
    influence: np.ndarray
    split_variance: float


def log_size(points: np.ndarray) -> LogSize:
    """The sum over the group's parts, since the gap between two islands is no part of either."""
    levels = find_parts(points := points.astype(np.float64))
    found = {labels.tobytes(): labels for labels in levels}
    measured = {key: _of_parts(points, labels) for key, labels in found.items()}
    values, influences = zip(*(measured[labels.tobytes()] for labels in levels))
    return LogSize(float(np.mean(values)), np.mean(influences, axis=0), float(np.var(values)))


def _of_parts(points: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    groups = _without_far_cells(Groups.of_labels(labels), points)
    cores, influence = groups.cores(points), np.zeros(len(points))
    sizes = cores.sizes()
    for start, count, size in zip(groups.starts, groups.counts, sizes):
        offsets, inside = cores.offsets[start : start + count], cores.inside[start : start + count, 0]
        core, radii = offsets[inside], np.linalg.norm(offsets, axis=1, keepdims=True)
        # A cell outside the core acts as one at its edge, which it pushes outwards.
        offsets = offsets * np.minimum(1, radii[inside].max() / (radii + 1e-300))
        along = (offsets @ (core.T @ core) * offsets) if len(core) > core.shape[1] else np.square(offsets @ core.T)
        effect = (np.square(core).sum() * np.square(offsets).sum(1) - along.sum(1)) / (2 * size * max(len(core) - 1, 1))
        influence[groups.members[start : start + count]] = (effect - effect.mean()) / (CORE * count * sizes.sum())
    return float(np.log(sizes.sum())), influence


def _without_far_cells(parts: Groups, points: np.ndarray) -> Groups:
    """Drop far cells that are too few to form a part, but too many to be trimmed with the outermost tenth."""
    members = points[parts.members]
    radii = np.linalg.norm(members - parts.quantiles(members, 0.5)[parts.group], axis=1, keepdims=True)
    limit = FAR * parts.quantiles(radii, 0.5)[:, 0]
    inflated = (parts.quantiles(radii, CORE)[:, 0] > limit) & (limit > 1e-6 * radii.max())
    kept = (radii[:, 0] <= limit[parts.group]) | ~inflated[parts.group]
    return Groups(parts.members[kept], parts.sums(kept.astype(int)))


def compare_sizes(
    z: np.ndarray, x: Matrix | None, labels: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """`shown`, `size` and `ratio` for each label from 0, each with `_low` and `_high`; NaN for too few cells.

    The intervals are for other cells of the same groups on the same map. They come from each cell's influence.
    """
    groups, most = Groups.of_labels(labels), min(MOST_CELLS, 100 + MOST_VALUES // (1 if x is None else x.shape[1]))
    members = [rows[random_rows(len(rows), most, rng)] for rows in np.split(groups.members, groups.starts[1:])]
    large = np.flatnonzero(groups.counts >= FEWEST_CELLS)
    logs = np.full((1 + DRAWS, len(members), 2), np.nan)
    if len(large):
        needed = np.sort(np.concatenate([members[group] for group in large]))
        cells = z[needed] if x is None else take_rows(x, needed)

        def measure(group: int) -> list[LogSize]:
            rows = members[group]
            return [log_size(points) for points in (z[rows], to_numpy(cells[np.searchsorted(needed, rows)]))]

        for group, sides in zip(large, in_parallel(measure, large.tolist())):
            values, influences, split_variances = map(np.array, zip(*sides))
            root = np.linalg.cholesky(influences @ influences.T + np.diag(split_variances + 1e-12))
            # The variance of squares rests on a few cells, so it has far fewer degrees of freedom than there are cells.
            logs[:, group] = values + np.r_[[[0, 0]], rng.standard_t(influences.shape[1] / 4, (DRAWS, 2)) @ root.T]
        logs[:, :, 1] += np.nan if x is None else 0
    shown, size = np.moveaxis(np.exp(logs) / np.exp(logs[:, large]).sum(1, keepdims=True).clip(1e-300), 2, 0)
    # As in the heat map, the average cell's group is the baseline.
    ratio = logs[:, :, 0] - logs[:, :, 1]
    ratio = np.exp(ratio - ratio[:, large] @ groups.counts[large, None] / max(groups.counts[large].sum(), 1))
    columns: dict[str, np.ndarray] = {}
    for name, draws in {"shown": shown, "size": size, "ratio": ratio}.items():
        low, high = np.quantile(draws[1:], [0.025, 0.975], axis=0)
        columns |= {name: draws[0], f"{name}_low": low, f"{name}_high": high}
    return columns
