"""The pullback metric of any differentiable decoder. Everything here is differentiable in turn."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from ..ops.runtime.entry import public_call

Function = Callable[[Tensor], Tensor]
OutputMetric = Tensor | Function | None


@public_call
def jacobian(decoder: Function, z: Tensor) -> Tensor:
    """Jacobians (n, d, l) at the points `z` (n, l), of a decoder that maps each row on its own."""
    if hasattr(decoder, "with_jacobian"):
        return decoder.with_jacobian(z)[1]
    z = z.contiguous()
    directions = torch.eye(z.shape[1], dtype=z.dtype, device=z.device)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".torch.jit.script. is deprecated")  # torch's own use, as forward mode loads
        columns = [torch.func.jvp(decoder, (z,), (direction.repeat(len(z), 1),))[1] for direction in directions]
    return torch.stack([column.reshape(len(z), -1) for column in columns], dim=2)


def metric_from_jacobian(jac: Tensor, decoded: Tensor | None = None, output_metric: OutputMetric = None) -> Tensor:
    """JᵀJ, or JᵀAJ where A is a matrix or a function of the `decoded` points."""
    if output_metric is None:
        return jac.mT @ jac
    if callable(output_metric):
        assert decoded is not None
        output_metric = output_metric(decoded)
    return jac.mT @ output_metric.to(jac) @ jac


def decode_with_metric(decoder: Function, z: Tensor, output_metric: OutputMetric = None) -> tuple[Tensor, Tensor]:
    """The decoded points (n, d) and the metrics there, in one pass where the decoder offers it."""
    if hasattr(decoder, "with_metric") and output_metric is None:
        return decoder.with_metric(z)
    decoded = decoder(z).flatten(1)
    return decoded, metric_from_jacobian(jacobian(decoder, z), decoded, output_metric)


@public_call
def pullback_metric(decoder: Function, z: Tensor, output_metric: OutputMetric = None) -> Tensor:
    """The metrics g = JᵀJ, (n, l, l), at the points `z`.

    `output_metric` measures the decoder's output by A, so g = JᵀAJ: a (d, d) matrix, or a function
    from decoded points to (n, d, d) matrices.
    """
    return decode_with_metric(decoder, z, output_metric)[1]


@public_call
def logdet(metric: Tensor) -> Tensor:
    """Natural log det g. A singular metric gives a very low value, never -inf: training must survive it."""
    info = torch.finfo(metric.dtype)
    if metric.shape[-1] == 2:
        a, b, _, c = metric.flatten(-2).unbind(-1)
        diagonal = a * c
        return torch.maximum(diagonal - b * b, diagonal * info.eps + info.tiny).log()
    ridge = metric.diagonal(dim1=-2, dim2=-1) * (4 * info.eps) + info.tiny
    return torch.linalg.slogdet(metric + torch.diag_embed(ridge))[1]


def eigenvalues(metric: Tensor) -> Tensor:
    """Eigenvalues of g, ascending and above zero."""
    info = torch.finfo(metric.dtype)
    if metric.shape[-1] == 2:
        a, b, _, c = metric.flatten(-2).unbind(-1)
        large = (a + c) / 2 + (((a - c) / 2).square() + b * b + info.tiny).sqrt()
        values = torch.stack([(a * c - b * b) / large, large], dim=-1)
    else:
        values = torch.linalg.eigvalsh(metric)
    return torch.maximum(values, values[..., -1:] * info.eps + info.tiny)


@public_call
def anisotropy(metric: Tensor) -> Tensor:
    """Long axis over short axis of the indicatrix: the root of g's condition number."""
    values = eigenvalues(metric)
    return (values[..., -1] / values[..., 0]).sqrt()
