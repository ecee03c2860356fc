"""Spreading points onto a grid with quadratic splines, and reading a grid back at them.

Each has a compiled loop for the CPU, and torch's operations for other devices. A position is (2, points), in nodes,
and at least half a node inside the grid's first node and one and a half inside its last.
"""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..runtime.compiled import compiled, inlined, loop_suits

FIXED_POINT_SCALE = 2**30  # on CUDA, values are multiplied by this and summed as integers


def _shares(right: Any) -> tuple[Any, Any, Any]:
    """Of three nodes, for a point `right` of a node past the midpoint of the first two."""
    left = 1 - right
    return left * left * 0.5, left * right + 0.5, right * right * 0.5


def _value_and_slope(first: Any, second: Any, third: Any, right: Any) -> tuple[Any, Any]:
    """The spline through three nodes' weights."""
    rise, bend = second - first, third - second - second + first
    return (first + second + right * (rise + rise + right * bend)) * 0.5, rise + right * bend


_shares_of_one, _value_and_slope_of_one = inlined(_shares), inlined(_value_and_slope)


def spread(position: Tensor, weights: Tensor, height: int, width: int) -> Tensor:
    """The grid of masses, for weights of order 1."""
    if loop_suits(position):
        mass = position.new_zeros(height, width)
        _spread_loop(position.numpy(), weights.numpy(), mass.numpy())
        return mass
    nodes, right = _stencil(position, height, width)
    along, across = torch.stack(_shares(right), dim=1)
    return add_at(nodes.flatten(), ((along * weights)[:, None] * across).flatten(), height * width).view(height, width)


def read(position: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    """The grid's value at each point, and its gradient."""
    if loop_suits(position):
        values, slope = torch.empty_like(position[0]), torch.empty_like(position)
        _read_loop(position.numpy(), grid.numpy(), values.numpy(), slope.numpy())
        return values, slope
    nodes, (down, over) = _stencil(position, *grid.shape)
    near = grid.flatten().index_select(0, nodes.flatten()).view(3, 3, -1)
    lines, slopes = _value_and_slope(near[:, 0], near[:, 1], near[:, 2], over)
    values, along = _value_and_slope(lines[0], lines[1], lines[2], down)
    return values, torch.stack([along, _value_and_slope(slopes[0], slopes[1], slopes[2], down)[0]])


def _stencil(position: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    corner = (position - 0.5).floor().nan_to_num_(0, 0, 0)
    row, column = corner[0].long().clamp_(0, height - 3), corner[1].long().clamp_(0, width - 3)
    steps = torch.arange(3, device=position.device)
    return (steps[:, None] * width + steps).view(9, 1) + (row * width + column), position - 0.5 - corner


def add_at(index: Tensor, values: Tensor, size: int) -> Tensor:
    """Values of order 1, summed at their indices. CUDA adds in any order, which only integers are indifferent to."""
    if not values.is_cuda:
        return values.new_zeros(size).scatter_add_(0, index, values)
    sums = index.new_zeros(size).scatter_add_(0, index, (values * FIXED_POINT_SCALE).long())
    return sums.to(values.dtype) / FIXED_POINT_SCALE


@inlined
def _corner(position: float, nodes: int) -> tuple[int, float]:
    """A position that is NaN or out of range gets the first node, so that nothing outside the grid is touched."""
    corner = int(position - 0.5) if 0.5 <= position < nodes - 1.5 else 0
    return corner, position - 0.5 - corner


@compiled
def _spread_loop(position: ndarray, weights: ndarray, mass: ndarray) -> None:
    for point in range(len(weights)):
        (row, down), (column, over) = _corner(position[0, point], len(mass)), _corner(position[1, point], mass.shape[1])
        along, across = _shares_of_one(down), _shares_of_one(over)
        for i in range(3):
            for j in range(3):
                mass[np.uint64(row + i), np.uint64(column + j)] += np.float32(weights[point] * along[i] * across[j])


@inlined
def _line(grid: ndarray, row: int, column: int, over: float) -> tuple[float, float]:
    i, j, one = np.uint64(row), np.uint64(column), np.uint64(1)
    return _value_and_slope_of_one(grid[i, j], grid[i, j + one], grid[i, j + one + one], over)


@compiled
def _read_loop(position: ndarray, grid: ndarray, values: ndarray, slope: ndarray) -> None:
    for point in range(len(values)):
        (row, down), (column, over) = _corner(position[0, point], len(grid)), _corner(position[1, point], grid.shape[1])
        a, b, c = _line(grid, row, column, over), _line(grid, row + 1, column, over), _line(grid, row + 2, column, over)
        values[point], slope[0, point] = _value_and_slope_of_one(a[0], b[0], c[0], down)
        slope[1, point] = _value_and_slope_of_one(a[1], b[1], c[1], down)[0]
