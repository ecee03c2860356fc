"""Equations for one unknown a row, and for all rows together. Gradients flow through the solutions."""

from collections.abc import Callable

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from ..runtime.report import warn

BRACKET = 40.0  # how far a row's root may lie from its first guess
ANDERSON_HISTORY = 10  # the earlier iterates that Anderson acceleration combines
FLAT_SLOPE = 1e-12  # a row's function counts as flat up to this slope
NARROW_BRACKET = 1e-6  # a row is solved once its bracket is narrower than this
MAX_STEP = 3  # the longest Newton step
LEAST_SLOPE = 1e-6  # the gradient of a root is taken as if the function fell at least this steeply
GRADIENT_TOLERANCE = 10  # the tolerance of a fixed point's gradient, as a multiple of its own
TOLERANCE_DIVISOR = 3  # `iterate` goes on until its error is the tolerance over this
ACCELERATE_BELOW = 1.01  # it takes plain steps while the error is above this
RESTART_GROWTH = 3  # it restarts the acceleration if a step is this many times as long as the one before
# The ridge on Anderson's least-squares problem, as shares of its diagonal and of the last step's squared length.
DIAGONAL_RIDGE, STEP_RIDGE = 1e-5, 1e-8


def solve_rows(
    excess: Callable[[Tensor], tuple[Tensor, Tensor]], start: Tensor, tolerance: float, max_iter: int = 60
) -> tuple[Tensor, Tensor]:
    """For each row, the root of a falling function that returns its value and slope, and the value left there.

    Newton's method in a bracket. A row without a root, as when its distances are equal, stops where it is flat.
    """
    guess, low, high = start.detach(), start.detach() - BRACKET, start.detach() + BRACKET
    with_grad = torch.is_grad_enabled()
    with torch.no_grad():
        for iteration in range(max_iter + 1):
            value, slope = excess(guess)
            flat = (slope.abs() <= FLAT_SLOPE) & ((guess - start).abs() >= BRACKET / 2)
            done = (value.abs() <= tolerance) | flat | (high - low < NARROW_BRACKET)
            if done.all() or iteration == max_iter:
                break
            low, high = guess.where(value > 0, low), guess.where(value <= 0, high)
            step = guess + (value / (1e-20 - slope)).clamp_(-MAX_STEP, MAX_STEP)
            guess = guess.where(done, step.where((low < step) & (step < high), (low + high) / 2))
    if with_grad:
        # A Newton step of length zero has the root's gradient.
        moved = excess(guess)[0]
        guess = guess - (moved - moved.detach()) / slope.clamp(max=-LEAST_SLOPE)
    return guess, value


Update = Callable[[Tensor], tuple[Tensor, Tensor]]


def fixed_point(update: Update, start: Tensor, tolerance: float, max_iter: int, label: str) -> Tensor:
    """Iterate `x, error = update(x)` until the error is within `tolerance`, or warn in the name of `label`."""
    solution, error = iterate(update, start.detach(), tolerance, max_iter)
    if error > tolerance:
        warn_unconverged(label, error, tolerance, max_iter)
    return with_gradient(update, solution, tolerance, max_iter, label)


def with_gradient(update: Update, solution: Tensor, tolerance: float, max_iter: int, label: str) -> Tensor:
    """A fixed point of `update`, through which gradients reach whatever else `update` depends on."""
    if not torch.is_grad_enabled():
        return solution
    # The implicit function theorem: a gradient g passes through the solution as (1 - Jᵀ)⁻¹ g.
    point = solution.clone().requires_grad_()
    image = update(point)[0]

    def through_solution(gradient: Tensor) -> Tensor:
        def adjoint(v: Tensor) -> tuple[Tensor, Tensor]:
            following = gradient + torch.autograd.grad(image, point, v, retain_graph=True)[0]
            return following, (following - v).abs().max() / (gradient.abs().max() + 1e-30)

        passed, error = iterate(adjoint, gradient, GRADIENT_TOLERANCE * tolerance, max_iter)
        if error > GRADIENT_TOLERANCE * tolerance:
            warn_unconverged(f"The gradient of {label}", error, GRADIENT_TOLERANCE * tolerance, max_iter)
        return passed

    moved = update(solution)[0]
    result = solution + (moved - moved.detach())
    if result.requires_grad:
        result.register_hook(through_solution)
    return result


@torch.no_grad()
def iterate(update: Update, x: Tensor, tolerance: float, max_iter: int) -> tuple[Tensor, float]:
    """Anderson acceleration, with plain steps while the error is over 1 and wherever it makes things much worse.

    Returns the best point, and its error.
    """
    images: list[Tensor] = []
    steps: list[Tensor] = []
    best, least = x, torch.inf
    for _ in range(max_iter):
        image, error = update(x)
        if error < least:
            best, least = x, float(error)
        if least <= tolerance / TOLERANCE_DIVISOR:
            break
        if error > ACCELERATE_BELOW:
            x, images, steps = images[-1] if len(steps) > 1 else image, [], []
            continue
        if len(steps) > 1 and not (image - x).norm() < RESTART_GROWTH * steps[-1].norm():
            x, images, steps = images[-1], [], []
            continue
        images, steps = [*images[-ANDERSON_HISTORY:], image], [*steps[-ANDERSON_HISTORY:], (image - x).flatten()]
        x = image
        if len(steps) > 1:
            changes = torch.stack(steps).diff(dim=0)
            gram, target = (changes @ changes.T).cpu().double(), (changes @ steps[-1]).cpu().double()
            gram.diagonal().mul_(1 + DIAGONAL_RIDGE).add_(STEP_RIDGE * float(steps[-1].square().sum()) + 1e-60)
            x = image - torch.tensordot(torch.linalg.solve(gram, target).to(image), torch.stack(images).diff(dim=0), 1)
    return best, least


def warn_unconverged(label: str, error: float, tolerance: float, max_iter: int) -> None:
    warn(
        f"{label} did not converge in {max_iter} iterations: its error is {error:.3g}, above tol={tolerance:g}. "
        "Raise max_iter; or, if outliers or the data's units make the kernel narrow, widen it or pass float64.",
        ConvergenceWarning,
    )
