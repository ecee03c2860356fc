"""Sums of a smooth kernel over all pairs of points in the plane, by interpolation on a grid and one FFT convolution."""

import math
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from .threads import block_values, spans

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
        n, low, mean = z.shape[1], z.amin(1, keepdim=True), 1 if weights is None else weights.mean()
        # A map that has outgrown its grid since `lay_out` is taken as slightly smaller, and never cut off.
        step = ((z.amax(1) - low[:, 0]) / self.room).amax().clamp_(min=self.layout[0])
        blocks = spans(n, block_values(z.device) // 12)
        splines = [self._splines((z[:, rows] - low).div_(step)) for rows in blocks]

        def masses() -> Iterator[tuple[Tensor, Tensor]]:
            for rows, (corner, along, across, _) in zip(blocks, splines):
                shares = along if weights is None else along * (weights[rows] / mean)
                yield (corner + self.stencil).view(-1), (shares[:, None] * across).view(-1)

        potential = self._convolved(add_at(masses(), self.layout[1] * self.layout[2], z))
        sums, slope = z.new_empty(n), torch.empty_like(z)
        for rows, (corner, along, across, right) in zip(blocks, splines):
            near = potential.index_select(0, (corner + self.stencil).view(-1)).view(3, 3, -1)
            lines = (near * across).sum(1), (near * along[:, None]).sum(0)
            torch.sum(lines[0] * along, 0, out=sums[rows])
            for line, share, out in zip(lines, right, slope):
                torch.lerp(line[1] - line[0], line[2] - line[1], share, out=out[rows])
        sums, slope = sums.add_((1 + self.floor) * n), slope.div_(step)
        return (sums - 1, slope) if weights is None else (sums * mean - weights, slope * mean)

    def _splines(self, position: Tensor) -> tuple[Tensor, ...]:
        """Each point's first node, its shares of three nodes along each axis, and its offsets among them."""
        corner = position.add_(MARGIN / 2 - 1).round()
        offset = position.sub_(corner)
        left, right = 0.5 - offset, 0.5 + offset
        along, across = torch.stack([left * left / 2, left * right + 0.5, right * right / 2], dim=1)
        corner = corner.nan_to_num_(0, 0, 0).long()
        return torch.add(corner[1], corner[0], alpha=self.layout[2]), along, across, right

    def _convolved(self, mass: Tensor) -> Tensor:
        _, height, width = self.layout
        # The padding's rows are never transformed along their length.
        spectrum = torch.fft.fft(torch.fft.rfft(mass.view(height, width), 2 * width).T.contiguous(), 2 * height)
        torch.view_as_real(spectrum).view(width + 1, -1).mul_(self.spectrum)
        return torch.fft.irfft(torch.fft.ifft(spectrum)[:, :height].T.contiguous())[:, :width].flatten()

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


def add_at(parts: Iterable[tuple[Tensor, Tensor]], size: int, like: Tensor) -> Tensor:
    """Values of order 1, summed at their indices. CUDA adds in any order, which only integers are indifferent to."""
    total = like.new_zeros(size, dtype=torch.long if like.is_cuda else like.dtype)
    for index, values in parts:
        total.scatter_add_(0, index, (values * 2**30).long() if like.is_cuda else values)
    return total.to(like.dtype) / 2**30 if like.is_cuda else total
