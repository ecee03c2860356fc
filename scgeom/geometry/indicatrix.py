"""Indicatrices, the ellipses {v: vᵀ g v = 1}, and where on a map to draw them."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import ConvexHull, Delaunay, KDTree
from torch import Tensor

from ..ops.runtime.entry import public_call
from .metric import eigenvalues

ELLIPSES = 170  # about this many are drawn by default
NODE_RADIUS = 0.4  # in grid steps; a node needs cells within this distance
FEWEST_CELLS = 5  # a decoder is unreliable where there are fewer cells
NODE_CELLS = 3  # a node is kept if it has this many cells close by
NODE_SHARE = 0.1  # or this share of the median node's cells
SQUARES_PER_SPACING = 8  # `central_cells` first pools the cells in squares, this many to the distance between ellipses
DENSITY_RADIUS_DIVISOR = 3  # it counts the cells around a square within that distance over this
KMEANS_STEPS = 3  # the steps of k-means that move the chosen places to the middle of their cells
MOST_HULL_NODES = 1e6  # a grid with more nodes over the map's bounding box is refused
EXTENT_QUANTILES = [0.01, 0.99]  # the map's extent is measured between these
CELLS_PER_NODE = 3  # a small map gets at most one node for this many cells
SPACING_STEPS = 6  # the times that the spacing is corrected by the number of nodes that it gave
MOST_REFINEMENT = 3  # the grid is at most this many times finer than one that fills the map's extent


class Ellipses(NamedTuple):
    """Semi-axes in map units, and the long axis' angle in radians from the map's first axis."""

    long: Tensor
    short: Tensor
    angle: Tensor


@public_call
def indicatrices(metric: Tensor) -> Ellipses:
    """Tissot's indicatrices: the ellipses on the map that stand for circles of radius 1 in the data.

    A small ellipse means that the map shrinks the data there, and an elongated one that it distorts shapes.

    Parameters
    ----------
    metric
        A tensor of shape (n, 2, 2), as from :func:`scgeom.geometry.pullback_metric`.

    Returns
    -------
    A named tuple of three tensors of shape (n,): the semi-axes `long` and `short` in map units, and the `angle` in
    radians from the map's first axis to the long axis.

    Examples
    --------
    >>> import scgeom
    >>> import torch
    >>> ellipses = scgeom.geometry.indicatrices(torch.tensor([[[1.0, 0.0], [0.0, 4.0]]]))
    >>> ellipses.long, ellipses.short
    (tensor([1.]), tensor([0.5000]))
    """
    if metric.shape[-2:] != (2, 2):
        raise ValueError(f"Indicatrices need a 2-D map, but the metric is {tuple(metric.shape[-2:])}.")
    a, b, _, c = metric.flatten(-2).unbind(-1)
    long, short = eigenvalues(metric).rsqrt().unbind(-1)
    return Ellipses(long, short, torch.atan2(-2 * b, c - a) / 2)


def nodes_on_cells(z: np.ndarray, spacing: float) -> np.ndarray:
    """The nodes of a square grid that have cells close by: a decoder is unreliable in empty space."""
    position = z.astype(np.float64) / spacing
    node = position.round()
    close = np.square(position - node).sum(1) < NODE_RADIUS**2
    nodes, counts = np.unique(node[close, 0] + 1j * node[close, 1], return_counts=True)
    if len(nodes):
        nodes = nodes[counts >= min(NODE_CELLS, NODE_SHARE * np.median(counts))]
    return np.stack([nodes.real, nodes.imag], axis=1) * spacing


def central_cells(z: np.ndarray, spacing: float) -> np.ndarray:
    """The rows of cells that lie about `spacing` apart: one amid each small island, and several along a large one."""
    squares = np.floor(z.astype(np.float64) * (SQUARES_PER_SPACING / spacing))
    _, square, counts = np.unique(squares[:, 0] + 1j * squares[:, 1], return_inverse=True, return_counts=True)
    places = np.stack([np.bincount(square, axis) / counts for axis in z.T], axis=1)
    tree, free, chosen = KDTree(places), np.ones(len(places), dtype=bool), []
    around = np.array([counts[near].sum() for near in tree.query_ball_point(places, spacing / DENSITY_RADIUS_DIVISOR)])
    for place in np.argsort(-around, kind="stable"):
        if free[place] and around[place] >= min(FEWEST_CELLS, np.median(around[square])):
            chosen.append(place)
            free[tree.query_ball_point(places[place], spacing)] = False
    # Those chosen last lie at the edges. A few steps of k-means move each to the middle of its cells.
    centres = places[chosen]
    for _ in range(KMEANS_STEPS):
        distance, owner = KDTree(centres).query(places)
        weights = np.sqrt(counts) * (distance < spacing)
        totals = np.bincount(owner, weights)
        sums = np.stack([np.bincount(owner, weights * axis) for axis in places.T], axis=1)
        centres = sums[totals > 0] / totals[totals > 0, None]
    return np.unique(KDTree(z).query(centres)[1])


def nodes_in_hull(z: np.ndarray, spacing: float) -> np.ndarray:
    """The nodes of the same grid inside the convex hull, as the paper draws them."""
    low, high = np.floor(z.min(0) / spacing), np.ceil(z.max(0) / spacing)
    if np.prod(high - low + 1) > MOST_HULL_NODES:
        raise ValueError("The map's hull is almost empty, so it would hold too many ellipses. Use hull=False.")
    nodes = np.stack(np.meshgrid(*map(np.arange, low, high + 1)), axis=-1).reshape(-1, 2) * spacing
    corners = z[ConvexHull(z).vertices]
    return nodes[Delaunay(corners).find_simplex(nodes) >= 0]


def grid_spacing(z: np.ndarray) -> float:
    """A spacing that puts about `ELLIPSES` nodes on the cells, however much of the map is empty."""
    wanted = min(ELLIPSES, len(z) / CELLS_PER_NODE)
    low, high = np.quantile(z, EXTENT_QUANTILES, axis=0)
    spacing = widest = float((high - low).max() or np.ptp(z, axis=0).max()) / np.sqrt(wanted)
    for _ in range(SPACING_STEPS):
        spacing *= np.sqrt(max(len(nodes_on_cells(z, spacing)), 1) / wanted)
    # A finer grid would make the ellipses too small to read.
    return float(np.clip(spacing, widest / MOST_REFINEMENT, widest))
