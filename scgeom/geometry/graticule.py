"""Lines like those of latitude and longitude, on each island of cells.

An equator leaves the island's middle along its long axis. Meridians leave it at equal distances, in the direction that
parallel transport keeps square to it. Parallels join points equally far along the meridians.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from . import surface
from .terrain import Terrain

FINE = 3  # geodesics are shot this much closer together than they are drawn
WIDEST = 2.5  # meridians that have parted by this factor are no longer joined


def graticule(terrain: Terrain, spacing: float | None, origin: np.ndarray | None) -> tuple[list[np.ndarray], float]:
    """The lines on the map, and their spacing in the data."""
    islands, decoded = terrain.islands(), terrain.decoded
    if not islands:
        raise ValueError("The cells form no island that a grid could be drawn on.")
    reach = max(float((decoded[cells] - decoded[cells].mean(0)).norm(dim=1).quantile(0.98)) for cells in islands)
    step = reach / 7 if spacing is None else spacing / terrain.scale
    count = FINE * int(np.clip(np.ceil(2 * reach / step), 2, 40))
    equator, carried, alive = _both_ways(terrain, *_origins(terrain, islands, origin), step / FINE, count)
    starts = equator.flatten(0, 1), carried.flatten(0, 1).flip(2)
    meridians, _, inside = _both_ways(terrain, *starts, step / FINE, count)
    shape = (2 * count + 1, 2 * count + 1, len(islands))
    codes = meridians.nan_to_num(0, 0, 0).view(*shape, 2)
    nodes = terrain.leave(codes.view(-1, 2)).reshape(*shape, 2)
    nodes[~(inside.view(shape) & alive & _uncrossed(codes)).numpy()] = np.nan

    on_parallels = terrain.network(codes[::FINE].reshape(-1, 2)).view(-1, *shape[1:], decoded.shape[1])
    parted = (on_parallels.diff(dim=1).norm(dim=3) > WIDEST * step / FINE).numpy()
    parallels = nodes[::FINE].copy()
    parallels[:, 1:][parted] = np.nan
    lines = [line for view in (parallels, nodes.swapaxes(0, 1)[::FINE]) for row in view for line in row.swapaxes(0, 1)]
    return [piece for line in lines for piece in _unbroken(line)], step * terrain.scale


def _origins(terrain: Terrain, islands: list[np.ndarray], origin: np.ndarray | None) -> tuple[Tensor, Tensor]:
    """Each island's middle, and two directions there that are square and of unit length in the data."""
    points = [terrain.codes[cells] for cells in islands]
    centres = torch.stack([part[(part - part.median(0).values).norm(dim=1).argmin()] for part in points])
    if origin is not None:
        chosen = terrain.enter(origin[None])
        centres[np.argmin([float((part - chosen).norm(dim=1).min()) for part in points])] = chosen[0]
    axes = torch.stack([torch.linalg.eigh(part.T.cov())[1].flip(1) for part in points])
    return centres, axes @ torch.linalg.qr(terrain.network.with_jacobian(centres)[1] @ axes)[1].inverse()


def _both_ways(terrain: Terrain, z: Tensor, frames: Tensor, step: float, count: int) -> list[Tensor]:
    """Geodesics forwards and backwards, and whether each of their points is reached without leaving the cells."""
    points, carried = surface.shoot(terrain.network, z.repeat(2, 1), torch.cat([frames, -frames]), step, count)
    inside = (terrain.outside(points.flatten(0, 1)) <= 1.5).view(count + 1, -1).cumprod(0).bool()
    carried[:, len(z) :] *= -1
    return [torch.cat([part[1:, len(z) :].flip(0), part[:, : len(z)]]) for part in (points, carried, inside)]


def _uncrossed(codes: Tensor) -> Tensor:
    """Whether a meridian has yet to cross its neighbours, as they do at a pole. Beyond, the lines would tangle."""
    along, across = torch.gradient(codes, dim=(0, 1))
    turn, middle = along[..., 0] * across[..., 1] - along[..., 1] * across[..., 0], len(codes) // 2
    same = turn * turn[middle] > 0
    return torch.cat([same[: middle + 1].flip(0).cumprod(0)[1:].flip(0), same[middle:].cumprod(0)]).bool()


def _unbroken(line: np.ndarray) -> Iterator[np.ndarray]:
    for piece in np.split(line, np.flatnonzero(np.isnan(line[:, 0]))):
        if len(piece := piece[~np.isnan(piece[:, 0])]) > 1:
            yield piece
