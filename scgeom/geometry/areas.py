"""How much of the decoded surface each cell and each group occupies."""

import numpy as np
from scipy.spatial import Delaunay, QhullError

from ..ops.runtime.threads import spans
from .manifold import Manifold

AROUND = 10
# A triangle whose circle should hold this many cells is empty space. Chance takes the same share from every group;
# a wider limit would bridge bays, and favour ragged groups.
EMPTY = 3.5
SPARSEST = 10.0  # a cell with this many times the room of its group's median cell is a stray
RESAMPLES = 200


def cell_areas(manifold: Manifold, groups: np.ndarray) -> np.ndarray:
    """Each cell's third of the decoded Delaunay triangles at it, in any units.

    Where groups overlap, they so share the area in proportion to their cells.
    """
    z, decoded = manifold.codes.numpy(), manifold.decoded.numpy()
    try:
        corners = Delaunay(z).simplices
    except QhullError:
        raise ValueError("The cells lie on one line of the map, so they have no area.") from None
    around = min(AROUND, len(z) - 1)
    room = np.pi * manifold.tree.query(z, [around + 1], workers=-1)[0][:, 0] ** 2 / around
    shown, sides = _triangles(z, corners)
    true = np.concatenate([_triangles(decoded, corners[part])[0] for part in spans(len(corners), 4096)])
    with np.errstate(divide="ignore", invalid="ignore"):
        circle = np.pi * sides.prod(0) / (16 * shown**2)
    inside = circle < EMPTY * room[corners].min(1)
    total = [np.bincount(corners.ravel(), np.repeat(areas * inside, 3), len(z)) for areas in (shown, true)]
    magnified = np.divide(total[1], total[0], out=np.full(len(z), true.sum() / shown.sum()), where=total[0] > 0)
    group = groups[manifold.kept]
    typical = np.array(
        [
            np.median((room * magnified)[group == code]) if (group == code).any() else 0
            for code in range(groups.max() + 1)
        ]
    )
    stray = room * magnified > SPARSEST * typical[group]
    kept = (circle < EMPTY * np.median(room[corners], axis=1)) & (stray[corners].sum(1) < 2)
    areas = np.bincount(corners[kept].ravel(), np.repeat(true[kept], 3), len(z))
    return (areas / np.bincount(manifold.place, minlength=len(z)).clip(1))[manifold.place]


def _triangles(points: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their areas, and their (3, n) squared sides."""
    a, b = (points[corners[:, index]] - points[corners[:, 0]] for index in (1, 2))
    aa, bb, ab = (np.einsum("nd,nd->n", *pair, dtype=np.float64) for pair in ((a, a), (b, b), (a, b)))
    return np.sqrt((aa * bb - ab * ab).clip(0)) / 2, np.stack([aa, bb, aa + bb - 2 * ab])


def group_shares(areas: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Three rows: the groups' shares, and the 2.5% and 97.5% quantiles of a bootstrap of each group's cells."""

    def totals(cells: np.ndarray) -> np.ndarray:
        # The sum of many cells is as well drawn from fewer, with its deviation scaled to match.
        n, drawn = len(cells), min(len(cells), 2000)
        means = np.r_[cells.mean(), cells[rng.integers(n, size=(RESAMPLES, drawn))].mean(1)]
        return n * (means[0] + (means - means[0]) * np.sqrt(drawn / n))

    draws = np.column_stack([totals(areas[groups == code]) for code in range(groups.max() + 1)])
    with np.errstate(divide="ignore", invalid="ignore"):
        draws /= draws.sum(1, keepdims=True)
    return np.vstack([draws[0], np.quantile(draws[1:], [0.025, 0.975], axis=0)])
