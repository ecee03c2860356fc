"""Optimisers on one flat buffer of all parameters, so that a step is a handful of operations."""

from collections.abc import Iterable, Sequence
from itertools import groupby

import torch
from torch import Tensor

EPSILON = 1e-8  # added to the root of Adam's second moment, as in `torch.optim.Adam`
SOAP_BETAS = (0.9, 0.97)  # the decay of SOAP's first and second moments
EARLY_STEPS = 10  # up to this step, SOAP observes every gradient and computes eigenvectors exactly
EARLY_REFRESHES = (3, 10)  # the early steps at which it updates the eigenvectors
COVARIANCE_DECAY = 0.92  # the factor on a gradient covariance at each of its updates


class Adam:
    """Adam with L2 weight decay, as `torch.optim.Adam`."""

    def __init__(
        self, parameters: Iterable[Tensor], *, betas: tuple[float, float] = (0.9, 0.999), weight_decay: float = 0.0
    ) -> None:
        self.parameters = sorted(parameters, key=lambda p: tuple(p.shape))
        self.flat = torch.cat([p.detach().reshape(-1) for p in self.parameters])
        for parameter, part in zip(self.parameters, self.flat.split([p.numel() for p in self.parameters])):
            parameter.data = part.view(parameter.shape)
        self.betas, self.weight_decay = betas, weight_decay
        self.gradient, self.mean, self.square, self.update = (torch.zeros_like(self.flat) for _ in range(4))
        self.rate, self.floor = self.flat.new_zeros(()), self.flat.new_zeros(())

    def prepare(self, step: int, rate: float) -> None:
        """Set the bias-corrected rate for step number `step` (from 1), so that the update depends on tensors alone."""
        correction = (1 - self.betas[1] ** step) ** 0.5
        self.rate.fill_(rate * correction / (1 - self.betas[0] ** step))
        self.floor.fill_(EPSILON * correction)

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        torch.cat([g.reshape(-1) for g in gradients], out=self.gradient)
        self._find_update()
        self.flat.addcmul_(self.update, self.rate, value=-1)

    def _find_update(self) -> None:
        self._normalise(self.gradient.add_(self.flat, alpha=self.weight_decay))

    def _normalise(self, gradient: Tensor) -> None:
        self.mean.lerp_(gradient, 1 - self.betas[0])
        self.square.lerp_(gradient * gradient, 1 - self.betas[1])
        # rsqrt is several times quicker than sqrt on CPUs.
        root = (self.square + 1e-30).rsqrt_().reciprocal_()
        torch.div(self.mean, root.add_(self.floor), out=self.update)


class Soap(Adam):
    """Adam in the eigenbasis of each weight matrix's gradient covariance (Vyas et al. 2024), with clipped gradients.

    It needs about a tenth of Adam's steps on our small networks. Matrices of one shape are rotated together.
    """

    OBSERVE_EVERY = 3  # steps between updates of the gradient covariances
    REFRESH_EVERY = 30  # steps between updates of their eigenvectors

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__(parameters, betas=SOAP_BETAS)
        self.rotated = torch.zeros_like(self.flat)
        self.stacks, start = [], 0
        for shape, same in groupby(self.parameters, key=lambda p: p.shape):
            span = slice(start, start + sum(p.numel() for p in same))
            if len(shape) == 2:
                buffers = (self.gradient, self.rotated, self.mean, self.update)
                self.stacks.append(_Stack(*(buffer[span].view(-1, *shape) for buffer in buffers)))
            start = span.stop

    def prepare(self, step: int, rate: float) -> None:
        super().prepare(step, rate)
        for stack in self.stacks:
            if step <= EARLY_STEPS or step % self.OBSERVE_EVERY == 0:
                stack.observe()
            if step in EARLY_REFRESHES or step % self.REFRESH_EVERY == 0:
                stack.refresh(exact=step <= EARLY_STEPS)

    def _find_update(self) -> None:
        self.rotated.copy_(self.gradient.div_(self.gradient.norm().clamp_(min=1)))
        for stack in self.stacks:
            stack.rotate(stack.rotated)
        self._normalise(self.rotated)
        for stack in self.stacks:
            stack.rotate(stack.update, back=True)


class _Stack:
    """Views of equally shaped matrices in the optimiser's buffers, with a basis for their rows and columns."""

    WIDEST = 256  # a wider side is left unrotated: its basis would cost more than the layer

    def __init__(self, gradient: Tensor, rotated: Tensor, mean: Tensor, update: Tensor) -> None:
        self.gradient, self.rotated, self.mean, self.update = gradient, rotated, mean, update
        sides = {side: gradient.shape[side] for side in (1, 2) if gradient.shape[side] <= self.WIDEST}
        self.covariance = {side: gradient.new_zeros(len(gradient), size, size) for side, size in sides.items()}
        self.basis = {side: torch.diag_embed(torch.ones_like(c[:, 0])) for side, c in self.covariance.items()}

    def rotate(self, matrices: Tensor, *, back: bool = False) -> None:
        result = matrices
        for side, basis in self.basis.items():
            turn = basis.mT if back == (side == 2) else basis
            result = torch.bmm(turn, result) if side == 1 else torch.bmm(result, turn)
        matrices.copy_(result)

    def observe(self) -> None:
        for side, covariance in self.covariance.items():
            g = self.gradient if side == 1 else self.gradient.mT
            covariance.baddbmm_(g, g.mT, beta=COVARIANCE_DECAY)

    def refresh(self, *, exact: bool) -> None:
        """One power iteration tracks the eigenvectors. On the CPU: GPUs are slow at factorising small matrices."""
        self.rotate(self.mean, back=True)
        for side, basis in self.basis.items():
            covariance = self.covariance[side].nan_to_num(0, 0, 0)
            if exact:
                basis.copy_(torch.linalg.eigh(covariance.cpu().double())[1].flip(2).float())
            else:
                basis.copy_(torch.linalg.qr((covariance @ basis).cpu())[0])
        self.rotate(self.mean)
