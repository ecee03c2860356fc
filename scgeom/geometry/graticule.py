"""Lines like those of latitude and longitude, on each island of cells.

An equator leaves the island's middle along its long axis. Meridians leave it at equal distances, in the direction that
parallel transport keeps orthogonal to it. Parallels join points equally far along the meridians.
Cells that those lines do not reach, such as an arm that bends away, get a grid of their own.
"""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import Tensor

from ..ops.arrays.matrix import spread_rows
from . import surface
from .manifold import RADIUS_NEIGHBOUR, Manifold, nearest_cells

OVERSAMPLING = 3  # geodesics are shot this much closer together than they are drawn
MOST_DIVERGENCE = 2.5  # a parallel is broken where meridians have diverged by this factor
ROUNDS = 4  # the most times that new grids are started on the cells not yet covered
SMALLEST_PATCH = 20  # fewer connected cells get no grid
ONE_SIDED = 0.7  # the mean offset of the nearest cells over their mean distance; it is 0.64 on a straight border
MOST_LINES = 32  # across the whole map; any more would run together in print
LINES_PER_RADIUS = 7  # by default, from the middle of the largest island to its edge
COVERED = 0.6  # a cell within this many grid spacings of a line needs no further grid
FURTHEST = 1.5  # a geodesic ends when it is this many radii away from the nearest cell
RADIUS_QUANTILE = 0.98  # an island's radius is this quantile of its cells' decoded distances from their mean
FEWEST_STEPS = 2  # lines are followed for at least this many grid spacings from their start
MOST_STEPS = 40  # and for at most this many
SIDE_SAMPLE = 1000  # the cells on which the map's side is measured
SIDE_LOW, SIDE_HIGH = 0.01, 0.99  # the side runs between these quantiles of their coordinates
CLOSE_CELLS = 3  # a line is drawn only where this many cells lie within the nearest cell's radius


def graticule(manifold: Manifold, spacing: float | None, origin: np.ndarray | None) -> tuple[list[np.ndarray], float]:
    """The lines on the map, and their spacing in the data."""
    decoded, uncovered = manifold.decoded, np.ones(len(manifold.codes), dtype=bool)
    if not (patches := _patches(manifold, uncovered)):
        raise ValueError("The cells form no island that a grid could be drawn on.")
    radius = max(
        float((decoded[cells] - decoded[cells].mean(0)).norm(dim=1).quantile(RADIUS_QUANTILE)) for cells in patches
    )
    step = (
        max(radius / LINES_PER_RADIUS, _map_side(manifold) / MOST_LINES)
        if spacing is None
        else spacing / manifold.scale
    )
    count = OVERSAMPLING * int(np.clip(np.ceil(2 * radius / step), FEWEST_STEPS, MOST_STEPS))
    lines: list[np.ndarray] = []
    for number in range(ROUNDS):
        pieces = _lines(manifold, patches, None if number else origin, step, count)
        if not pieces:
            break
        lines += pieces
        nodes = torch.from_numpy(np.concatenate(pieces))
        nearest = KDTree(nodes.numpy()).query(manifold.codes.numpy())[1]
        uncovered &= ((manifold.network(nodes)[nearest] - decoded).norm(dim=1) > COVERED * step).numpy()
        if not (patches := _patches(manifold, uncovered)):
            break
    return [manifold.inverse_transform(torch.from_numpy(line)) for line in lines], step * manifold.scale


def _patches(manifold: Manifold, among: np.ndarray) -> list[np.ndarray]:
    """The connected sets of these cells."""
    rows = np.flatnonzero(among)
    label = connected_components(manifold.graph[rows][:, rows], directed=False)[1]
    fewest = np.clip(len(among) // 4, 3, SMALLEST_PATCH)
    return [rows[label == index] for index in np.flatnonzero(np.bincount(label) >= fewest)]


def _map_side(manifold: Manifold) -> float:
    """The length in the data that the map's longer side stands for, at the scale of the median cell."""
    codes = manifold.codes[spread_rows(len(manifold.codes), SIDE_SAMPLE)]
    stretch = torch.linalg.svdvals(manifold.network.with_jacobian(codes)[1]).prod(1).sqrt().median()
    return float((codes.quantile(SIDE_HIGH, dim=0) - codes.quantile(SIDE_LOW, dim=0)).max() * stretch)


def _lines(
    manifold: Manifold, patches: list[np.ndarray], origin: np.ndarray | None, step: float, count: int
) -> list[np.ndarray]:
    """One grid on each patch of cells, in the network's coordinates."""
    patch_of = np.full(len(manifold.codes), -1)
    for index, cells in enumerate(patches):
        patch_of[cells] = index
    equator, transported = _both_ways(
        manifold, patch_of, *_origins(manifold, patches, origin), step / OVERSAMPLING, count
    )
    starts = equator.flatten(0, 1), transported.flatten(0, 1).flip(2)
    codes = _both_ways(manifold, patch_of, *starts, step / OVERSAMPLING, count)[0].view(
        2 * count + 1, 2 * count + 1, -1, 2
    )
    drawn = ~codes.isnan().any(3) & _uncrossed(codes)
    drawn[drawn.clone()] = torch.from_numpy(_among_cells(manifold, codes[drawn].numpy()))
    codes[~drawn] = torch.nan

    parallels, joined = codes[::OVERSAMPLING].clone(), drawn[::OVERSAMPLING, 1:] & drawn[::OVERSAMPLING, :-1]
    ends = manifold.network(parallels[:, 1:][joined]), manifold.network(parallels[:, :-1][joined])
    joined[joined.clone()] = (ends[0] - ends[1]).norm(dim=1) > MOST_DIVERGENCE * step / OVERSAMPLING
    parallels[:, 1:][joined] = torch.nan
    views = parallels.numpy(), codes.numpy().swapaxes(0, 1)[::OVERSAMPLING]
    return [piece for view in views for row in view for line in row.swapaxes(0, 1) for piece in _unbroken(line)]


def _among_cells(manifold: Manifold, points: np.ndarray) -> np.ndarray:
    """Whether a few cells are close, and not all on one side. Lines may pass elsewhere, but are not drawn there."""
    distance, cell = manifold.tree.query(points, min(RADIUS_NEIGHBOUR, len(manifold.codes)))
    mean_offset = np.linalg.norm(manifold.tree.data[cell].mean(1) - points, axis=1)
    return (distance[:, CLOSE_CELLS - 1] <= manifold.map_radius[cell[:, 0]]) & (
        mean_offset <= ONE_SIDED * distance.mean(1)
    )


def _origins(manifold: Manifold, islands: list[np.ndarray], origin: np.ndarray | None) -> tuple[Tensor, Tensor]:
    """Each island's middle, and two directions there that are orthonormal in the data."""
    points = [manifold.codes[cells] for cells in islands]
    centres = torch.stack([part[(part - part.median(0).values).norm(dim=1).argmin()] for part in points])
    if origin is not None:
        chosen = manifold.transform(origin[None])
        centres[np.argmin([float((part - chosen).norm(dim=1).min()) for part in points])] = chosen[0]
    axes = torch.stack([torch.linalg.eigh(part.T.cov())[1].flip(1) for part in points])
    return centres, axes @ torch.linalg.qr(manifold.network.with_jacobian(centres)[1] @ axes)[1].inverse()


def _both_ways(
    manifold: Manifold, patch_of: np.ndarray, z: Tensor, frames: Tensor, step: float, count: int
) -> list[Tensor]:
    """Geodesics forwards and backwards, and their frames. Each is NaN from where it leaves the patch it starts on."""
    points, transported = (part.new_full((count + 1, 2 * len(z), *part.shape[1:]), torch.nan) for part in (z, frames))
    points[0], transported[0] = z.repeat(2, 1), torch.cat([frames, -frames])
    active = torch.where(~points[0].isnan().any(1))[0]
    start_patch = torch.full((2 * len(z),), -1)
    start_patch[active] = torch.from_numpy(patch_of[manifold.tree.query(points[0, active].numpy())[1]])
    for index in range(count):
        if not len(active):
            break
        at, frame = (
            part[1]
            for part in surface.shoot(manifold.network, points[index, active], transported[index, active], step, 1)
        )
        distance, cell = nearest_cells(manifold.tree, at)
        stays = torch.from_numpy(
            (distance <= FURTHEST * manifold.map_radius[cell]) & (patch_of[cell] == start_patch[active].numpy())
        )
        active = active[stays]
        points[index + 1, active], transported[index + 1, active] = at[stays], frame[stays]
    transported[:, len(z) :] *= -1
    return [torch.cat([part[1:, len(z) :].flip(0), part[:, : len(z)]]) for part in (points, transported)]


def _uncrossed(codes: Tensor) -> Tensor:
    """Whether a meridian has not yet crossed its neighbours, as happens at a pole. It is drawn only up to there."""
    along, across = torch.gradient(codes, dim=(0, 1))
    turn, middle = along[..., 0] * across[..., 1] - along[..., 1] * across[..., 0], len(codes) // 2
    same = ~(turn * turn[middle] <= 0)  # NaN beside a meridian that has ended
    return torch.cat([same[: middle + 1].flip(0).cumprod(0)[1:].flip(0), same[middle:].cumprod(0)]).bool()


def _unbroken(line: np.ndarray) -> Iterator[np.ndarray]:
    borders = np.flatnonzero(np.diff(np.r_[False, ~np.isnan(line[:, 0]), False]))
    return (line[start:end] for start, end in borders.reshape(-1, 2) if end - start > 1)
