"""Whether a map has enough relation to the data for its geometry to mean anything."""

import numpy as np
import torch
from torch import Tensor

from ..ops.arrays.linalg import principal_axes
from ..ops.arrays.matrix import Matrix, random_rows, take_rows, to_tensor
from ..ops.runtime.report import warn
from ..ops.runtime.threads import one_thread
from ..ops.search.nearest import nearest
from .decoder import Decoder

CHECKED_CELLS = 2000  # the size of the random sample that is tested
FEWEST_CELLS = 30  # smaller data is not tested
NEIGHBOURS = 5  # of each cell, on the map and in the data
LEAST_SHARE = 0.03  # neighbours on the map must share at least this much of the variance in the data
STANDARD_ERRORS = 4  # that share must also be this many standard errors above zero
TOO_LITTLE = "The map has too little relation to the data for its geometry to mean anything"
NOISE_MARGIN = 1.1  # data is no noise if its largest variance exceeds the Marchenko-Pastur limit by this factor
SHUFFLE_CELLS = 500  # the cells whose distances to their neighbours are compared before and after shuffling
NOISE_CLOSENESS = 0.97  # in noise, those distances are above this share of what they are after shuffling


@one_thread()
def warn_if_unrelated(decoder: Decoder, z: np.ndarray, x: Matrix) -> None:
    """Warn if neighbours on the map are not alike in the data. The decoder's fit is no test, since it can overfit."""
    if len(z) < FEWEST_CELLS:
        return
    rng = np.random.default_rng(0)
    rows = random_rows(len(z), CHECKED_CELLS, rng)
    points, cells = decoder.chart.transform(to_tensor(z[rows])), decoder.frame.transform(to_tensor(take_rows(x, rows)))
    points, cells = (points - points.mean(0)) / points.std(0).clamp(min=1e-30), cells - cells.mean(0)
    near = nearest(points, points, NEIGHBOURS + 1, zeros=1)[1]
    others = near != torch.arange(len(rows), device="cpu")[:, None]
    covariance = sum((cells * cells[column]).sum(1) * other for column, other in zip(near.T, others.T))
    share = covariance / (NEIGHBOURS * cells.square().sum(1).mean())
    if cells.shape[1] > 2 * z.shape[1] and _is_noise(cells, rng):
        warn(f"{TOO_LITTLE}: the data cannot be told from noise. It has no main direction, and no groups.")
    elif share.mean() < max(LEAST_SHARE, STANDARD_ERRORS * float(share.std()) / len(rows) ** 0.5):
        warn(
            f"{TOO_LITTLE}: its neighbours share {max(float(share.mean()), 0):.0%} of the variance. Pass the data "
            "that it was made from with use_rep=."
        )


def _is_noise(cells: Tensor, rng: np.random.Generator) -> bool:
    """No direction varies more than chance allows (Marchenko & Pastur 1967), and shuffling each feature over the
    cells leaves neighbours as close as they were."""
    n, d = cells.shape
    if principal_axes(cells, 1, rng)[0][0] > NOISE_MARGIN * (1 + (d / n) ** 0.5) ** 2 * cells.square().mean():
        return False
    shuffled = to_tensor(rng.permuted(cells.numpy(), axis=0))
    real, by_chance = (
        nearest(part[:SHUFFLE_CELLS], part, NEIGHBOURS + 1, zeros=1)[0][:, 1:].mean() for part in (cells, shuffled)
    )
    return bool(real > NOISE_CLOSENESS * by_chance)
