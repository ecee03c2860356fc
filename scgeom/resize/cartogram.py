"""Resizing a whole map: each island is deformed and scaled on its own, and then the islands are placed again."""

import numpy as np
from threadpoolctl import threadpool_limits

from ..ops.arrays.hashing import row_hashes
from ..ops.arrays.matrix import Matrix
from ..ops.runtime.report import logger
from ..ops.runtime.threads import in_parallel, one_thread
from ..populations.parts import FEWEST_CELLS
from ..populations.size import Groups
from .flow import flow
from .islands import arrange, find_islands
from .targets import Targets, find_groups, measure_targets

FLOW_CELLS = 3000  # the cells that guide an island's deformation, shared among its populations
FEWEST_FLOW_CELLS = 150  # of each population, however many there are
# The weight of shear against that of sizes. Groups that were found, and not named, are less sure and disagree more.
STIFFNESS = {"named": 0.02, "found": 0.4}
AREA_PER_SIZE = 14  # the area of a uniform disc over its size


@one_thread()
def resize_map(z: np.ndarray, x: Matrix, labels: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """The map `z`, with each population at its size in the data `x`. -1 is no label; None finds the populations."""
    z = z.astype(np.float64)
    if not np.ptp(row_hashes(x)):
        raise ValueError("All cells are identical in the data, so they have no size. Check the input.")
    if not np.ptp(z, axis=0).all():
        raise ValueError("The cells lie on one line of the map, so they have no area.")
    island = find_islands(z)
    targets = measure_targets(x, find_groups(x, rng) if labels is None else [Groups.of_labels(labels)], island, rng)
    if targets is None:
        logger.warning(f"There are no two populations of {FEWEST_CELLS} cells to compare, so the map stays as it is.")
        return z.astype(np.float32)
    cells, island_of_part = Groups.of_labels(island), island[[rows[0] for rows in targets.rows]]
    members = np.split(cells.members, cells.starts[1:])

    def reshape(label: int) -> np.ndarray:
        own = np.flatnonzero(island_of_part == label)
        if np.bincount(targets.kinds[own], minlength=1).max() < 2:
            return z[members[label]]
        here = targets.only(own, max(FEWEST_FLOW_CELLS, FLOW_CELLS // len(own)))
        return flow(z[members[label]], z[here.groups.members], here, STIFFNESS["found" if labels is None else "named"])

    with threadpool_limits(1, "blas"):  # its threads would compete with the islands'
        shapes, moved = in_parallel(reshape, range(len(members))), np.empty_like(z)
    moved[cells.members] = np.concatenate(shapes)
    before, drawn = (targets.groups.cores(points, targets.cores).sizes() for points in (z, moved))
    growth = _growth_of_islands(targets, np.log(drawn), island_of_part, len(shapes))
    measured = np.isin(range(len(shapes)), island_of_part)
    # The total area stays, and so do the map's units. An island without a measured population keeps its scale.
    first = targets.kinds == targets.kinds[0]
    scales = np.sqrt(np.exp(growth) * before[first].sum() / (drawn * np.exp(growth[island_of_part]))[first].sum())
    shapes = [(shape - np.median(shape, axis=0)) * scale for shape, scale in zip(shapes, np.where(measured, scales, 1))]
    centres = arrange(shapes, cells.quantiles(z[cells.members], 0.5), AREA_PER_SIZE * before[first].sum())
    moved[cells.members] = np.concatenate([shape + centre for shape, centre in zip(shapes, centres)])
    return moved.astype(np.float32)


def _growth_of_islands(targets: Targets, log_drawn: np.ndarray, island_of_part: np.ndarray, count: int) -> np.ndarray:
    """The log factor on each island's area that best gives its parts their sizes, up to a factor for each kind."""
    deficit, total = targets.log_sizes - log_drawn, np.bincount(island_of_part, targets.importance, count) + 1e-30
    for _ in range(5):  # alternate between the islands' factors and the kinds'
        growth = np.bincount(island_of_part, deficit * targets.importance, count) / total
        of_kind = np.bincount(targets.kinds, deficit - growth[island_of_part]) / np.bincount(targets.kinds).clip(1)
        deficit -= of_kind[targets.kinds]
    return growth
