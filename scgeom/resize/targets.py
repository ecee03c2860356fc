"""The sizes that a resized map must show: of each population, on each island that holds a substantial part of it."""

from typing import NamedTuple

import numpy as np

from ..ops.arrays.matrix import Matrix, random_rows, take_rows, to_numpy, to_tensor
from ..ops.runtime.threads import in_parallel
from ..populations.clusters import even_weights, find_populations
from ..populations.neighbourhoods import neighbourhoods
from ..populations.parts import FEWEST_CELLS, SMALLEST_PART
from ..populations.size import CORE, Groups
from ..populations.sketch import Sketch

MEASURED_CELLS = 1500  # of a population; its size is then known to about 3%
SKETCHED_CELLS = 6000  # the most cells in which populations are searched
CONDUCTANCES = (0.4, 0.2)  # the limits that give the fine and the coarse populations
NEIGHBOURHOODS = 200  # overlapping groups of similar cells, whose sizes are targets too
ALIKE = 1.5  # wide enough that a neighbourhood covers most of a noisy cloud


class Targets(NamedTuple):
    """The parts of populations that lie on one island each, and the sizes that they should have.

    Each part has some of its `rows` in random order, its log size in the data, and the share of those rows that is its
    core. Its kind says which clustering it is from. Sizes are compared only within a kind, and the `importance` of each
    kind's parts sums to 1.
    """

    rows: list[np.ndarray]
    log_sizes: np.ndarray
    cores: np.ndarray
    kinds: np.ndarray
    importance: np.ndarray

    def only(self, parts: np.ndarray, most: int) -> "Targets":
        """Those `parts`, with at most `most` rows each."""
        return Targets([self.rows[part][:most] for part in parts], *(values[parts] for values in self[1:]))  # type: ignore[call-overload]

    @property
    def groups(self) -> Groups:
        return Groups(np.concatenate(self.rows), np.array([len(rows) for rows in self.rows]))


def find_groups(x: Matrix, rng: np.random.Generator) -> list[Groups]:
    """Coarse and fine populations, and neighbourhoods, so that no one choice of borders decides the sizes."""
    rows = random_rows(x.shape[0], min(SKETCHED_CELLS, 100 + 2**25 // x.shape[1]), rng)
    sketch = Sketch.of_raw(to_tensor(take_rows(x, rows)), rng)
    fine, coarse = find_populations(sketch, CONDUCTANCES, rng)
    near = neighbourhoods(sketch, fine, even_weights(fine), rng, NEIGHBOURHOODS, ALIKE)
    kinds = [Groups.of_labels(coarse), Groups.of_labels(fine), near]
    return [Groups(rows[sketch.rows[groups.members]], groups.counts) for groups in kinds]


def measure_targets(x: Matrix, kinds: list[Groups], island: np.ndarray, rng: np.random.Generator) -> Targets | None:
    """Measure each group's parts in the data. Returns None if there are fewer than two to compare."""
    parts, most = [], min(MEASURED_CELLS, 100 + 2**22 // x.shape[1])
    for kind, groups in enumerate(kinds):
        for members in map(rng.permutation, np.split(groups.members, groups.starts[1:])):
            counts = np.bincount(island[members], minlength=1)
            large = np.flatnonzero(counts >= max(FEWEST_CELLS, SMALLEST_PART * counts.max()))
            for label in large:
                rows = members[island[members] == label][:most]
                # A few cells on other islands are the outermost ones, so they leave more of this island in the core.
                whole = len(large) == 1 and counts[label] >= CORE * len(members)
                core = min(1, CORE * len(members) / counts[label]) if whole else CORE
                parts.append((rows, members[:most] if whole else rows, core, kind))
    if len(parts) < 2:
        return None
    shown, measured, cores, kind_of = zip(*parts)
    needed = np.unique(np.concatenate(measured))
    cells = take_rows(x, needed)

    def size(rows: np.ndarray) -> float:
        return Groups.of_labels(0 * rows).cores(to_numpy(cells[np.searchsorted(needed, rows)])).sizes()[0]

    sizes, kind_labels = np.array(in_parallel(size, measured)), np.unique(kind_of, return_inverse=True)[1]
    targets = Targets(
        list(shown), np.log(sizes), np.array(cores), kind_labels, 1 / np.bincount(kind_labels)[kind_labels]
    )
    kept = np.flatnonzero(sizes > 1e-9 * sizes.max() + 1e-100)  # copies of one cell have no size
    return targets.only(kept, most) if len(kept) > 1 else None
