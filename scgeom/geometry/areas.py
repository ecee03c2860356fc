"""How much of the decoded surface each cell and each group occupies."""

import numpy as np
from scipy.spatial import Delaunay, QhullError

from ..ops.runtime.threads import spans
from .manifold import Manifold

DENSITY_NEIGHBOUR = 10  # the distance to this neighbour gives the map area per cell
# A triangle is empty space if its circumcircle would hold this many cells at the local density. Chance removes the
# same share from every group. A higher limit would fill in concave borders, and so favour groups with ragged ones.
EMPTY_CIRCLE_CELLS = 3.5
OUTLIER_AREA = 10.0  # a cell with this many times the area of its group's median cell is an outlier
RESAMPLES = 200  # of the bootstrap
RESAMPLED_CELLS = 2000  # the most cells of a group that one resample draws
INTERVAL = [0.025, 0.975]  # the quantiles of the bootstrap that give a 95% interval


def cell_areas(manifold: Manifold, groups: np.ndarray) -> np.ndarray:
    """Each cell's area, up to a common factor: a third of each decoded Delaunay triangle that has it as a corner.

    Where groups overlap, they therefore share the area in proportion to their cells.
    """
    z, decoded = manifold.codes.numpy(), manifold.decoded.numpy()
    try:
        corners = Delaunay(z).simplices
    except QhullError:
        raise ValueError("The cells lie on one line of the map, so they have no area.") from None
    k = min(DENSITY_NEIGHBOUR, len(z) - 1)
    area_per_cell = np.pi * manifold.tree.query(z, [k + 1], workers=-1)[0][:, 0] ** 2 / k
    shown, sides = _triangles(z, corners)
    true = np.concatenate([_triangles(decoded, corners[part])[0] for part in spans(len(corners), 4096)])
    with np.errstate(divide="ignore", invalid="ignore"):
        circle = np.pi * sides.prod(0) / (16 * shown**2)
    inside = circle < EMPTY_CIRCLE_CELLS * area_per_cell[corners].min(1)
    total = [np.bincount(corners.ravel(), np.repeat(areas * inside, 3), len(z)) for areas in (shown, true)]
    magnification = np.divide(total[1], total[0], out=np.full(len(z), true.sum() / shown.sum()), where=total[0] > 0)
    group = groups[manifold.kept]
    typical = np.array(
        [
            np.median((area_per_cell * magnification)[group == code]) if (group == code).any() else 0
            for code in range(groups.max() + 1)
        ]
    )
    outlier = area_per_cell * magnification > OUTLIER_AREA * typical[group]
    kept = (circle < EMPTY_CIRCLE_CELLS * np.median(area_per_cell[corners], axis=1)) & (outlier[corners].sum(1) < 2)
    areas = np.bincount(corners[kept].ravel(), np.repeat(true[kept], 3), len(z))
    return (areas / np.bincount(manifold.place, minlength=len(z)).clip(1))[manifold.place]


def _triangles(points: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The areas of the triangles, and their squared side lengths (3, n)."""
    a, b = (points[corners[:, index]] - points[corners[:, 0]] for index in (1, 2))
    aa, bb, ab = (np.einsum("nd,nd->n", *pair, dtype=np.float64) for pair in ((a, a), (b, b), (a, b)))
    return np.sqrt((aa * bb - ab * ab).clip(0)) / 2, np.stack([aa, bb, aa + bb - 2 * ab])


def group_shares(areas: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Three rows: the groups' shares, and the 2.5% and 97.5% quantiles of a bootstrap of each group's cells."""

    def totals(cells: np.ndarray) -> np.ndarray:
        # An m-out-of-n bootstrap: fewer cells are drawn, and the deviation is rescaled to match all of them.
        n, drawn = len(cells), min(len(cells), RESAMPLED_CELLS)
        means = np.r_[cells.mean(), cells[rng.integers(n, size=(RESAMPLES, drawn))].mean(1)]
        return n * (means[0] + (means - means[0]) * np.sqrt(drawn / n))

    draws = np.column_stack([totals(areas[groups == code]) for code in range(groups.max() + 1)])
    with np.errstate(divide="ignore", invalid="ignore"):
        draws /= draws.sum(1, keepdims=True)
    return np.vstack([draws[0], np.quantile(draws[1:], INTERVAL, axis=0)])
