"""Sums of a smooth kernel over all pairs of points in the plane, by interpolation on a grid and one FFT convolution."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from .splines import read, spread

FEWEST_NODES = 48  # across the map's longer side, however small the map is
MOST_NODES = 1536  # along a side; a larger map gets a coarser grid
MARGIN = 4  # extra nodes along each axis, so that the outermost points' splines stay inside the grid
HEADROOM = 1.02  # the grid is fitted to the map's extent times this
DIVERGED_EXTENT = 1e9  # a map of this extent has diverged
FEWEST_CUDA_NODES = 256  # along each side of a grid on CUDA


class KernelGrid:
    """Smooth particle-mesh summation (Essmann et al. 1995) with quadratic splines.

    The kernel is given as `kernel_minus_one(d²)`, which keeps its digits when all points are close together.
    """

    def __init__(self, kernel_minus_one: Callable[[Tensor], Tensor], spacing: float) -> None:
        self.kernel_minus_one, self.spacing = kernel_minus_one, spacing
        self.step, self.shape = 0.0, (0, 0)

    def __call__(self, z: Tensor, weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """At each of the points `z` (2, n), the weighted sum of the kernel over the others, and its gradient."""
        if not self.step:
            self.lay_out(z)
        low, (least_step, floor) = z.amin(1, keepdim=True), self.step_and_floor
        # A map that has outgrown its grid since `lay_out` is taken as slightly smaller, and never cut off.
        step = torch.maximum(((z.amax(1) - low[:, 0]) / self.usable_nodes).amax(), least_step)
        position = (z - low).div_(step).add_(MARGIN / 2)
        mass = spread(position, self.ones if weights is None else weights / weights.mean(), *self.shape)
        sums, slope = read(position, self._convolved(mass))
        sums, slope = sums.add_((1 + floor) * z.shape[1]), slope.div_(step)
        return (sums.sub_(1), slope) if weights is None else (sums * weights.mean() - weights, slope * weights.mean())

    def _convolved(self, mass: Tensor) -> Tensor:
        height, width = self.shape
        # The padding's rows are never transformed along their length.
        spectrum = torch.fft.fft(torch.fft.rfft(mass, 2 * width).T.contiguous(), 2 * height)
        torch.view_as_real(spectrum).view(width + 1, -1).mul_(self.spectrum)
        return torch.fft.irfft(torch.fft.ifft(spectrum)[:, :height].T.contiguous())[:, :width].contiguous()

    def lay_out(self, like: Tensor) -> None:
        """Fit the grid to the points. It changes in jumps, so that the kernel's spectrum is seldom computed.

        While its shape stays, so do its tensors, and a captured step goes on working.
        """
        extents = (HEADROOM * (like.amax(1) - like.amin(1))).tolist()
        extent = max(*extents, 1e-12) if math.isfinite(sum(extents)) else math.nan
        if not extent < DIVERGED_EXTENT:
            raise ValueError("The layout diverged. Lower `learning_rate`, or use the defaults.")
        # A small map's step is rounded down to a power of √2, and a large map's up to a power of the root of that.
        step = min(self.spacing, 2 ** (math.floor(2 * math.log2(extent / FEWEST_NODES)) / 2))
        step = max(step, 2 ** (math.ceil(4 * math.log2(extent / (MOST_NODES - MARGIN))) / 4))
        height, width = (_quick_size(side / step + MARGIN + 1) for side in extents)
        if like.is_cuda:  # a new shape costs a capture, and a larger grid next to nothing
            height = width = max(FEWEST_CUDA_NODES, 2 ** math.ceil(math.log2(max(height, width))), *self.shape)
        if (step, (height, width)) == (self.step, self.shape):
            return
        if self.shape != (height, width):
            self.usable_nodes, self.step_and_floor = like.new_tensor([height, width]) - MARGIN - 0.5, like.new_empty(2)
            self.spectrum, self.ones = like.new_empty(width + 1, 4 * height), torch.ones_like(like[0])
        self.step, self.shape = step, (height, width)
        down, over = np.fft.fftfreq(2 * height), np.fft.fftfreq(2 * width)
        # The kernel is even, so a quarter of the grid gives all its values.
        rows, columns = (np.square(step * np.arange(size + 1)) for size in (height, width))
        kernel = self.kernel_minus_one(torch.from_numpy(rows[:, None] + columns)).float()
        kernel = torch.cat([kernel, kernel[1:-1].flip(0)])
        kernel = torch.cat([kernel, kernel[:, 1:-1].flip(1)], dim=1)
        # Dividing by the splines' own spectrum undoes the blur of spreading and of reading back.
        blur = torch.from_numpy(np.outer(np.sinc(over[: width + 1]) ** 6, np.sinc(down) ** 6))
        self.spectrum.copy_((torch.fft.rfft2(kernel - kernel.min()).real.T / blur.float()).repeat_interleave(2, dim=1))
        self.step_and_floor.copy_(kernel.new_tensor([step, float(kernel.min())]))


def _quick_size(least: float) -> int:
    """A size of at least `least` with small prime factors only, for which an FFT is quick."""
    power = 2 ** max(1, int(math.log2(least)) - 3)
    return next(power * factor for factor in (4, 8, 9, 10, 12, 14, 15, 16) if power * factor >= least)
