"""The pullback metric of any differentiable decoder. Everything here is differentiable in turn."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from ..ops.runtime.docstrings import explained
from ..ops.runtime.entry import public_call

Function = Callable[[Tensor], Tensor]
OutputMetric = Tensor | Function | None


@public_call
def jacobian(decoder: Function, z: Tensor) -> Tensor:
    """The Jacobian of a decoder at each point of a map.

    Parameters
    ----------
    decoder
        A differentiable torch function from map points (n, n_components) to the data (n, n_features) that treats each
        row on its own, such as a :class:`torch.nn.Module` or a :class:`scgeom.geometry.Decoder`.
    z
        Points on the map, a tensor of shape (n, n_components).

    Returns
    -------
    A tensor of shape (n, n_features, n_components). Gradients flow through it.

    Examples
    --------
    >>> import scgeom
    >>> import torch
    >>> def paraboloid(z):
    ...     return torch.cat([z, z.square().sum(1, keepdim=True) / 2], dim=1)
    >>> scgeom.geometry.jacobian(paraboloid, torch.zeros(5, 2)).shape
    torch.Size([5, 3, 2])
    """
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
@explained(jacobian)
def pullback_metric(decoder: Function, z: Tensor, output_metric: OutputMetric = None) -> Tensor:
    """The pullback metric g = JᵀJ, where J is the decoder's Jacobian.

    A small step v on the map has the length √(vᵀgv) in the data.

    Parameters
    ----------
    output_metric
        A metric A on the data, so that g = JᵀAJ: a (n_features, n_features) tensor, or a function from decoded points
        to one such matrix for each. The default is the Euclidean metric.

    Returns
    -------
    A tensor of shape (n, n_components, n_components). Gradients flow through it.

    Examples
    --------
    >>> import scgeom
    >>> import torch
    >>> def paraboloid(z):
    ...     return torch.cat([z, z.square().sum(1, keepdim=True) / 2], dim=1)
    >>> scgeom.geometry.pullback_metric(paraboloid, torch.tensor([[1.0, 0.0]])).tolist()
    [[[2.0, 0.0], [0.0, 1.0]]]
    """
    return decode_with_metric(decoder, z, output_metric)[1]


@public_call
def logdet(metric: Tensor) -> Tensor:
    """The natural logarithm of each metric's determinant.

    One unit of map area stands for exp(logdet / 2) units of area in the data, so the map shrinks the data where the
    value is high. A singular metric gives a very low value instead of -inf, so that a loss stays finite.

    Parameters
    ----------
    metric
        A tensor of shape (n, n_components, n_components), as from :func:`scgeom.geometry.pullback_metric`.

    Returns
    -------
    A tensor of shape (n,).

    Examples
    --------
    >>> import scgeom
    >>> import torch
    >>> metric = torch.tensor([[[4.0, 0.0], [0.0, 1.0]]])
    >>> (scgeom.geometry.logdet(metric) / 2).exp()
    tensor([2.])
    """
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
@explained(logdet)
def anisotropy(metric: Tensor) -> Tensor:
    """How much more the map stretches one direction than another: the square root of the metric's condition number.

    This is the ratio of the long to the short axis of the indicatrix.

    Returns
    -------
    A tensor of shape (n,). It is 1 where the map keeps angles, and larger elsewhere.

    Examples
    --------
    >>> import scgeom
    >>> import torch
    >>> scgeom.geometry.anisotropy(torch.tensor([[[4.0, 0.0], [0.0, 1.0]]]))
    tensor([2.])
    """
    values = eigenvalues(metric)
    return (values[..., -1] / values[..., 0]).sqrt()
