"""Deforming one island by a smooth flow until its populations have their sizes, with as little shear as possible."""

import numpy as np
from scipy import ndimage
from scipy.cluster.vq import vq
from scipy.spatial.distance import cdist

from ..ops.arrays.graph import membership
from ..ops.arrays.matrix import spread_rows
from ..populations.size import Cores, Groups, size_of
from .targets import Targets

MOST_STEPS = 16  # of the flow, which stops earlier once all sizes are close enough
LARGEST_STRAIN = 0.35  # the limit on one step's displacement gradient, so that the map does not fold
CLOSE_ENOUGH = 0.03  # the largest error of a log size at which to stop
BENDING = 0.03  # the weight of the basis functions' sizes, relative to that of shear
SHEARED_CELLS = 3000  # the field is smooth, so its shear is known from this many
GRID = 40  # nodes along each side of the island that are carried by the flow; cells follow them
STRAYS = 0.0005  # this share of the cells at each side may lie outside the grid, so that outliers do not stretch it
KNOTS_PER_GROUP, KNOTS = 4, (16, 80)  # the basis functions of the field: for each population, and the fewest and most


def flow(z: np.ndarray, points: np.ndarray, targets: Targets, stiffness: float) -> np.ndarray:
    """The island's cells `z`, moved so that the `targets`, whose cells lie at the `points`, have their sizes.

    Each step is a smooth field of displacements. Small steps fold nothing, so neighbours stay.
    """
    low, high = np.quantile(z[spread_rows(len(z), 20_000)], [STRAYS, 1 - STRAYS], axis=0)
    nodes = np.stack(np.meshgrid(*np.linspace(low, high, GRID).T, indexing="ij"), axis=-1).reshape(-1, 2)
    moved, knots = nodes.copy(), _knots(points, int(np.clip(KNOTS_PER_GROUP * len(targets.rows), *KNOTS)))
    groups = Groups(np.arange(len(points)), targets.groups.counts)
    for _ in range(MOST_STEPS if knots.shape[1] > 1 else 0):
        centres = knots.T @ points
        widths = np.sort(cdist(centres, centres), axis=1)[:, 1:4].mean(1) + 1e-30
        values = _basis(points, centres, widths, with_slopes=False)[0]
        slopes = _basis(points[spread_rows(len(points), SHEARED_CELLS)], centres, widths)[1]
        weights = _step(groups.cores(points, targets.cores), targets, values, slopes, widths, stiffness)
        if weights is None:
            break
        points = points + values @ weights
        moved += _basis(moved, centres, widths, with_slopes=False)[0] @ weights
    shifts, place = (moved - nodes).T.reshape(2, GRID, GRID), (z - low) / (high - low + 1e-30) * (GRID - 1)
    return z + np.stack([ndimage.map_coordinates(shift, place.T, order=2, mode="nearest") for shift in shifts], axis=1)


def _step(
    cores: Cores, targets: Targets, values: np.ndarray, slopes: list[np.ndarray], widths: np.ndarray, stiffness: float
) -> np.ndarray | None:
    """The (basis functions, 2) weights that correct the sizes with the least shear; None if all sizes fit."""
    groups, covariances, kinds = cores.groups, cores.covariances(), membership(targets.kinds).toarray()
    within_kinds = np.eye(len(kinds)) - kinds @ (kinds / kinds.sum(0)).T
    deficit = within_kinds @ (targets.log_sizes - np.log(size_of(covariances)))
    if np.abs(deficit).max() < CLOSE_ENOUGH:
        return None
    # How each group's log size, and the shear at each cell, follow the weights.
    traces = np.trace(covariances, axis1=1, axis2=2)[:, None, None] + 1e-30
    inverses = np.linalg.inv(covariances + 1e-3 * traces * np.eye(2))  # a group drawn as a line has no plain inverse
    gradients = (inverses[groups.group] @ cores.offsets[:, :, None])[:, :, 0]
    gradients *= cores.inside / cores.counts[groups.group, None]
    growth = np.hstack([groups.sums(values * gradients[:, [axis]]) for axis in (0, 1)])
    shear = np.block([[slopes[0], -slopes[1]], [slopes[1], slopes[0]]])
    # The island as a whole neither turns nor grows.
    fixed = np.stack([np.hstack([-slopes[1].mean(0), slopes[0].mean(0)]), growth.mean(0)])
    growth = within_kinds @ growth
    weighted = growth.T * (targets.importance / targets.importance.sum())
    bending = np.tile(np.r_[BENDING / widths**2 / len(widths), 1e-9, 1e-9], 2)
    matrix = weighted @ growth + fixed.T @ fixed + stiffness * (shear.T @ shear / len(slopes[0]) + np.diag(bending))
    weights = np.linalg.solve(matrix, weighted @ deficit).reshape(2, -1).T
    return weights * min(1, LARGEST_STRAIN / (np.abs([slope @ weights for slope in slopes]).max() + 1e-30))


def _knots(points: np.ndarray, count: int) -> np.ndarray:
    """The (cells, knots) matrix that averages patches of cells. Knots thus move with their cells."""
    centres = points[spread_rows(len(points), min(count, max(2, len(points) // 4)))]
    for _ in range(5):
        member = membership(vq(points, centres, check_finite=False)[0]).toarray()
        centres = (member := member / member.sum(0)).T @ points
    return member


def _basis(
    points: np.ndarray, centres: np.ndarray, widths: np.ndarray, *, with_slopes: bool = True
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Gaussians about the `centres`, and the two coordinates; and their slopes along each axis."""
    values = np.exp(np.maximum(cdist(points, centres, "sqeuclidean") / (-2 * widths**2), -50))
    slopes = [
        np.c_[values * (centres[:, axis] - points[:, [axis]]) / widths**2, np.tile(np.eye(2)[axis], (len(points), 1))]
        for axis in range(2 * with_slopes)
    ]
    return np.c_[values, points - centres.mean(0)], slopes
