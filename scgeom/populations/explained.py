"""How much of the variance within populations a decoder explains."""

import numpy as np

from ..ops.arrays.matrix import Matrix, random_rows, take_rows, to_tensor
from ..ops.runtime.threads import one_thread
from .clusters import POPULATION_CONDUCTANCE, find_populations
from .size import Groups
from .sketch import Sketch

MOST_CELLS = 3000  # the size of the random sample that is measured
MOST_VALUES = 2**22  # cells times features; wide data gets a smaller sample


@one_thread()
def explained_within(x: Matrix, residuals: np.ndarray) -> float:
    """`residuals` are the cells' distances to their decoded positions. Each population's outermost are left out."""
    rng = np.random.default_rng(0)
    rows = random_rows(len(residuals), min(MOST_CELLS, 100 + MOST_VALUES // x.shape[1]), rng)
    cells = to_tensor(take_rows(x, rows))
    sketch = Sketch.of_raw(cells, rng)
    groups = Groups.of_labels(find_populations(sketch, [POPULATION_CONDUCTANCE], rng)[0])
    cores, errors = groups.cores(cells.numpy()[sketch.rows]), residuals[rows[sketch.rows[groups.members]]].astype(float)
    variance = np.square(cores.offsets * cores.inside).sum()
    return float(1 - np.square(errors[cores.inside[:, 0]]).sum() / variance) if variance else np.nan
