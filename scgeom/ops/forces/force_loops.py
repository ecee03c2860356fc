"""The CPU's loops for the forces of `pair_forces`. Maps are (dimensions, cells), and a cell writes only its own column.

Cells go in strips that fit the first cache, with one simple pass after another, which compilers turn into vector
instructions. Indices are unsigned, so that numba does not test each one for being negative.
"""

import numpy as np
from numpy import float32, ndarray, uint64

from ..runtime.compiled import compiled, inlined
from .table import slot

STRIP = 512  # cells that are processed together


@compiled
def along_edges(
    z: ndarray, first: ndarray, partners: ndarray, weights: ndarray, table: ndarray, out: ndarray, start: int, stop: int
) -> None:
    """The attraction along a graph's edges, for 2-D maps only."""
    for cell in range(start, stop):
        x, y, along, across = z[0, cell], z[1, cell], float32(0), float32(0)
        for edge in range(uint64(first[cell]), uint64(first[cell + 1])):
            other = np.uint32(partners[edge])
            dx, dy = z[0, other] - x, z[1, other] - y
            factor = weights[edge] * table[slot(dx * dx + dy * dy)]
            along += factor * dx
            across += factor * dy
        out[0, cell], out[1, cell] = along, across


@inlined
def _gather(z: ndarray, index: ndarray, start: int, size: int, others: ndarray) -> None:
    for axis in range(len(z)):
        for i in range(size):
            others[axis, i] = z[axis, np.uint32(index[uint64(start + i)])]


@inlined
def _factors(z: ndarray, start: int, others: ndarray, shift: int, size: int, table: ndarray, out: ndarray) -> None:
    """The table's value for each cell `start + i` and its partner `shift + i`."""
    for i in range(size):
        out[i] = 0
    for axis in range(len(z)):
        for i in range(size):
            offset = z[axis, uint64(start) + uint64(i)] - others[axis, uint64(shift) + uint64(i)]
            out[i] += offset * offset
    for i in range(size):
        out[i] = table[slot(out[i])]


@compiled
def from_partners(
    z: ndarray, index: ndarray, width: int, table: ndarray, limit: float, out: ndarray, start: int, stop: int
) -> None:
    others, factor = np.empty((len(z), STRIP + width), float32), np.empty(STRIP, float32)
    most = float32(limit)
    for first in range(start, stop, STRIP):
        size = min(STRIP, stop - first)
        for axis in range(len(z)):
            for i in range(size):
                out[axis, uint64(first) + uint64(i)] = 0
        for row in range(len(index)):
            _gather(z, index[row], first - start, size + width - 1, others)
            for shift in range(width):
                _factors(z, first, others, shift, size, table, factor)
                for axis in range(len(z)):
                    for i in range(size):
                        cell = uint64(first) + uint64(i)
                        force = factor[i] * (z[axis, cell] - others[axis, uint64(shift) + uint64(i)])
                        force = force if force < most else most
                        out[axis, cell] += force if force > -most else -most


@compiled
def contrast(
    z: ndarray,
    window: ndarray,
    kernel: ndarray,
    negative_slope: ndarray,
    out: ndarray,
    reaction: ndarray,
    start: int,
    stop: int,
) -> None:
    size = stop - start
    others, factor = np.empty_like(reaction), np.empty(size, float32)
    total, width = np.zeros(size, float32), len(window) - size + 1
    _gather(z, window, 0, len(window), others)
    for shift in range(width):
        _factors(z, start, others, shift, size, kernel, factor)
        for i in range(size):
            total[i] += factor[i]
    for shift in range(width):
        _factors(z, start, others, shift, size, negative_slope, factor)
        for axis in range(len(z)):
            for i in range(size):
                cell, other = uint64(start) + uint64(i), uint64(shift) + uint64(i)
                force = factor[i] / (total[i] + float32(1e-20)) * (z[axis, cell] - others[axis, other])
                out[axis, cell] += force
                reaction[axis, other] += force


@compiled
def over_all(
    z: ndarray,
    weights: ndarray,
    kernel: ndarray,
    negative_slope: ndarray,
    sums: ndarray,
    slope: ndarray,
    start: int,
    stop: int,
) -> None:
    n = len(weights)
    factor = np.empty(n, float32)
    for cell in range(start, stop):
        for other in range(n):
            factor[other] = 0
        for axis in range(len(z)):
            own = z[axis, cell]
            for other in range(n):
                factor[other] += (z[axis, other] - own) * (z[axis, other] - own)
        total = float32(0)
        for other in range(n):
            at, weight = slot(factor[other]), weights[other] if other != cell else float32(0)
            total += weight * kernel[at]
            factor[other] = weight * negative_slope[at]
        sums[cell] = total
        for axis in range(len(z)):
            own, total = z[axis, cell], float32(0)
            for other in range(n):
                total += factor[other] * (z[axis, other] - own)
            slope[axis, cell] = 2 * total
