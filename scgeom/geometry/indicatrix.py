"""Indicatrices, the ellipses {v: vᵀ g v = 1}, and where on a map to draw them."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import ConvexHull, Delaunay
from torch import Tensor

from ..ops.runtime.entry import public_call
from .metric import eigenvalues

ELLIPSES = 170


class Ellipses(NamedTuple):
    """Semi-axes in map units, and the long axis' angle in radians from the map's first axis."""

    long: Tensor
    short: Tensor
    angle: Tensor


@public_call
def indicatrices(metric: Tensor) -> Ellipses:
    """The indicatrices of (n, 2, 2) metrics. A small one means that the map squeezes there."""
    if metric.shape[-2:] != (2, 2):
        raise ValueError(f"Indicatrices need a 2-D map, but the metric is {tuple(metric.shape[-2:])}.")
    a, b, _, c = metric.flatten(-2).unbind(-1)
    long, short = eigenvalues(metric).rsqrt().unbind(-1)
    return Ellipses(long, short, torch.atan2(-2 * b, c - a) / 2)


def nodes_on_cells(z: np.ndarray, spacing: float) -> np.ndarray:
    """The nodes of a square grid that have cells close by: a decoder knows nothing of empty space."""
    position = z.astype(np.float64) / spacing
    node = position.round()
    close = np.square(position - node).sum(1) < 0.4**2
    nodes, counts = np.unique(node[close, 0] + 1j * node[close, 1], return_counts=True)
    if len(nodes):
        nodes = nodes[counts >= min(3, 0.1 * np.median(counts))]
    return np.stack([nodes.real, nodes.imag], axis=1) * spacing


def nodes_in_hull(z: np.ndarray, spacing: float) -> np.ndarray:
    """The nodes of the same grid inside the convex hull, as the paper draws them."""
    low, high = np.floor(z.min(0) / spacing), np.ceil(z.max(0) / spacing)
    if np.prod(high - low + 1) > 1e6:
        raise ValueError("The map's hull is almost empty, so it would hold too many ellipses. Use hull=False.")
    nodes = np.stack(np.meshgrid(*map(np.arange, low, high + 1)), axis=-1).reshape(-1, 2) * spacing
    corners = z[ConvexHull(z).vertices]
    return nodes[Delaunay(corners).find_simplex(nodes) >= 0]


def grid_spacing(z: np.ndarray) -> float:
    """A spacing that puts about `ELLIPSES` nodes on the cells, however much of the map is empty."""
    wanted = min(ELLIPSES, len(z) / 3)
    low, high = np.quantile(z, [0.01, 0.99], axis=0)
    spacing = widest = float((high - low).max() or np.ptp(z, axis=0).max()) / np.sqrt(wanted)
    for _ in range(6):
        spacing *= np.sqrt(max(len(nodes_on_cells(z, spacing)), 1) / wanted)
    # Any finer, and the ellipses would be specks.
    return float(np.clip(spacing, widest / 3, widest))
