"""Sums of a smooth kernel over all pairs of points in the plane, by interpolation on a grid and one FFT convolution."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

FEWEST_NODES = 48
MOST_NODES = 1536
MARGIN = 4


class KernelGrid:
    """Smooth particle-mesh summation (Essmann et al. 1995) with quadratic splines.

    `drop(d²)` is the kernel less 1, its value at 0, which keeps its digits when all points are close together.
    """

    def __init__(self, drop: Callable[[Tensor], Tensor], spacing: float) -> None:
        self.drop, self.spacing = drop, spacing
        self.layout, self.version = (0.0, 0, 0), 0

    def __call__(self, z: Tensor, weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """At each of the points `z` (2, n), the weighted sum of the kernel over the others, and its gradient."""
        if not self.version:
            self.lay_out(z)
        n, (_, height, width), position = z.shape[1], self.layout, z - z.amin(1, keepdim=True)
        # A map that has outgrown its grid since `lay_out` is taken as slightly smaller, and never cut off.
        step = (position.amax(1) / self.room).amax().clamp_(min=self.layout[0])
        corner = position.div_(step).add_(MARGIN / 2 - 1).round()
        offset = position.sub_(corner)
        left, right = 0.5 - offset, 0.5 + offset
        along, across = torch.stack([left * left / 2, left * right + 0.5, right * right / 2], dim=1)
        corner = corner.nan_to_num_(0, 0, 0).long()
        nodes = (corner[1].add_(corner[0], alpha=width) + self.stencil).view(-1)
        shares = along if weights is None else along * (weights / weights.mean())
        mass = add_at(nodes, (shares[:, None] * across).view(-1), height * width).view(height, width)

        # The padding's rows are never transformed along their length.
        spectrum = torch.fft.fft(torch.fft.rfft(mass, 2 * width).T.contiguous(), 2 * height)
        torch.view_as_real(spectrum).view(width + 1, -1).mul_(self.spectrum)
        potential = torch.fft.irfft(torch.fft.ifft(spectrum)[:, :height].T.contiguous())[:, :width].contiguous()

        near = potential.view(-1).index_select(0, nodes).view(3, 3, n)
        lines = (near * across).sum(1), (near * along[:, None]).sum(0)
        slopes = [torch.lerp(line[1] - line[0], line[2] - line[1], share) for line, share in zip(lines, right)]
        sums, slope = (lines[0] * along).sum(0).add_((1 + self.floor) * n), torch.stack(slopes).div_(step)
        return (sums - 1, slope) if weights is None else (sums * weights.mean() - weights, slope * weights.mean())

    def lay_out(self, like: Tensor) -> None:
        """Fit the grid to the points. It changes in jumps, so that the kernel's spectrum is seldom computed."""
        extents = (1.02 * (like.amax(1) - like.amin(1))).tolist()
        extent = max(*extents, 1e-12) if math.isfinite(sum(extents)) else math.nan
        if not extent < 1e9:
            raise ValueError("The layout diverged. Lower `learning_rate`, or use the defaults.")
        step = min(self.spacing, 2 ** (math.floor(2 * math.log2(extent / FEWEST_NODES)) / 2))
        step = max(step, 2 ** (math.ceil(4 * math.log2(extent / (MOST_NODES - MARGIN))) / 4))
        height, width = (_quick_size(side / step + MARGIN + 1) for side in extents)
        if self.layout != (step, height, width):
            self.layout, self.version = (step, height, width), self.version + 1
            self.room = like.new_tensor([height, width]) - MARGIN
            down, over = (torch.fft.fftfreq(2 * size, dtype=like.dtype, device=like.device) for size in (height, width))
            kernel = self.drop((2 * width * step * over[:, None]).square() + (2 * height * step * down).square())
            self.floor = float(kernel.min())
            # Dividing by the splines' own spectrum undoes the blur of spreading and of reading back.
            blur = (over[: width + 1, None].sinc() * down.sinc()) ** 6
            self.spectrum = (torch.fft.rfft2(kernel.T - self.floor).real.T / blur).repeat_interleave(2, dim=1)
            steps = torch.arange(3, device=like.device)
            self.stencil = (steps[:, None] * width + steps).view(9, 1)


def _quick_size(least: float) -> int:
    power = 2 ** max(1, int(math.log2(least)) - 3)
    return next(power * factor for factor in (4, 8, 9, 10, 12, 14, 15, 16) if power * factor >= least)


def add_at(index: Tensor, values: Tensor, size: int) -> Tensor:
    """`values`, of order 1, summed at `index`. CUDA adds in any order, which only integers are indifferent to."""
    if not values.is_cuda:
        return values.new_zeros(size).scatter_add_(0, index, values)
    return index.new_zeros(size).scatter_add_(0, index, (values * 2**30).long()).to(values.dtype) / 2**30
