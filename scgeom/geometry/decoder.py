"""A fitted decoder in the user's units, and the diagnostics read off it."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from ..base.module import like
from ..ops.arrays.matrix import Matrix, map_blocks, to_numpy, to_tensor
from ..ops.runtime.entry import public_call
from ..ops.runtime.report import progress_bar
from ..ops.runtime.threads import blocks, in_blocks, in_parallel, one_thread
from .local import LocalExperts
from .metric import OutputMetric, anisotropy, jacobian, logdet, pullback_metric
from .network import Network
from .scaler import RobustScaler


class CellGeometry(NamedTuple):
    """What a decoder says about each cell."""

    logdet: np.ndarray
    anisotropy: np.ndarray
    residual: np.ndarray
    variance_explained: float


@dataclass(frozen=True)
class Decoder:
    """A fitted function from the map to the data, in the units of both.

    You get one from :func:`scgeom.get.model` after :func:`scgeom.tl.geometry`, or as the `decoder_` of a
    :class:`scgeom.GeometricAutoencoder`. It can be passed to the functions of `scgeom.geometry`: called on a tensor of
    map points `z`, it returns `frame.inverse_transform(network(chart.transform(z)))`.

    Parameters
    ----------
    network
        The torch module that takes scaled map points to scaled data.
    frame
        The scaler of the data. Its `transform` centres cells and brings them to the unit scale of the network's output,
        with outliers clipped and wide gaps shortened. Its `inverse_transform` leads back to the data's units.
    chart
        The scaler of the map, which does the same between map coordinates and the network's input.
    output_metric
        A metric A on the data, so that :meth:`metric` gives g = JᵀAJ: a (n_features, n_features) tensor, or a function
        from decoded points to one such matrix for each. `None` is the Euclidean metric.

    Examples
    --------
    >>> import scgeom
    >>> adata = scgeom.datasets.surface(500)
    >>> scgeom.tl.geometry(adata, "warped")
    >>> decoder = scgeom.get.model(adata, "warped")
    >>> points = adata.obsm["X_warped"][:5]
    >>> decoder.inverse_transform(points).shape
    (5, 20)
    >>> scgeom.geometry.logdet(decoder.metric(points)).shape
    torch.Size([5])
    """

    network: nn.Module
    frame: RobustScaler
    chart: RobustScaler
    output_metric: OutputMetric = None

    @public_call
    def __call__(self, z: Tensor) -> Tensor:
        return self.frame.inverse_transform(self.network(self.chart.transform(z)).flatten(1))

    def with_jacobian(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The decoded points (n, n_features) and the Jacobians (n, n_features, n_components) at the map points `z`."""
        return self(z), jacobian(self.network, self.chart.transform(z)) * (self.frame.scale / self.chart.scale)

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return self.chart.centres.device

    @property
    def n_components(self) -> int:
        """The number of dimensions of the map."""
        return self.chart.centres.shape[1]

    @property
    def n_features(self) -> int:
        """The number of features of the data."""
        return self.frame.centres.shape[1]

    @property
    def inner_metric(self) -> OutputMetric:
        """`output_metric`, adapted to take the network's scaled output."""
        measure = self.output_metric
        return (lambda y: measure(self.frame.inverse_transform(y))) if callable(measure) else measure

    def to(self, device: torch.device) -> Self:
        """This decoder on `device`. It is copied unless it is there already."""
        if device == self.device:
            return self
        network = deepcopy(self.network).to(device)
        measure = self.output_metric.to(device) if isinstance(self.output_metric, Tensor) else self.output_metric
        return replace(
            self, output_metric=measure, network=network, frame=self.frame.to(device), chart=self.chart.to(device)
        )

    def checked(self, z: Matrix) -> Tensor:
        """The map points `z` as a tensor on the decoder's device. Raises if they are misshapen or not finite."""
        points = to_tensor(z, self.device)
        if points.ndim != 2 or points.shape[1] != self.n_components:
            raise ValueError(f"Expected map points of shape (n, {self.n_components}), not {tuple(points.shape)}.")
        if not points.isfinite().all():
            raise ValueError("The map points hold NaN or infinity.")
        return points

    @public_call
    @torch.no_grad()
    def inverse_transform(self, Z: Matrix) -> Any:
        """The data that the map points `Z` stand for, in the units of the input."""
        with one_thread():
            return like(to_numpy(in_blocks(self, self.checked(Z))), Z)

    @public_call
    @torch.no_grad()
    def metric(self, z: Matrix) -> Tensor:
        """The pullback metrics (n, n_components, n_components) at the map points `z`.

        The result is a float64 tensor on the CPU, so that very large or small units do not overflow.
        """
        points, measure = self.checked(z), self.inner_metric
        with one_thread():
            # torch.func, which other networks need, is not safe in threads.
            run = partial(in_parallel, device=self.device) if isinstance(self.network, Network | LocalExperts) else map
            parts = list(
                run(lambda part: pullback_metric(self.network, self.chart.transform(part), measure), blocks(points))
            )
        return torch.cat(parts).cpu().double() * (self.frame.scale / self.chart.scale) ** 2

    @public_call
    @torch.no_grad()
    def examine(self, z: Matrix, x: Matrix, *, progress: bool = False) -> CellGeometry:
        """Measure the decoder at the cells `x`, which lie at `z` on the map.

        Returns a named tuple of each cell's `logdet`, `anisotropy` and `residual` (its distance from its decoded
        position), and the total `variance_explained`.
        """
        points = self.checked(z)

        def compare(cells: Tensor, at: Tensor) -> tuple[Tensor, Tensor]:
            decoded = self.network(self.chart.transform(at)).flatten(1)
            # Variance is measured on scaled data, so that an outlier or a gap does not dominate it.
            scaled = self.frame.transform(cells)
            sums = torch.stack([scaled.sum(0), scaled.square().sum(0), (scaled - decoded).square().sum(0)])
            return ((cells - self.frame.inverse_transform(decoded)) / self.frame.scale).norm(dim=1), sums

        def of_block(block: Matrix, rows: slice) -> tuple[Tensor, Tensor]:
            parts = zip(blocks(to_tensor(block, points.device)), blocks(points[rows]))
            residuals, sums = zip(*in_parallel(lambda part: compare(*part), parts, points.device))
            return torch.cat(residuals).cpu(), torch.stack(sums).cpu().double().sum(0)

        with one_thread():
            residuals, sums = zip(*progress_bar(map_blocks(of_block, x), "Examining the cells", show=progress))
            total, squares, errors = torch.stack(sums).sum(0)
            variance = (squares - total.square() / len(points)).sum()
            residual = (torch.cat(residuals).double() * self.frame.scale).clamp(max=torch.finfo(torch.float32).max)
            metric = self.metric(points)
            explained = float(1 - errors.sum() / variance)
            return CellGeometry(to_numpy(logdet(metric)), to_numpy(anisotropy(metric)), to_numpy(residual), explained)

    def to_arrays(self) -> dict[str, Any]:
        """The decoder as nested dictionaries of arrays, numbers and strings, which `uns` can store."""
        assert isinstance(self.network, Network | LocalExperts)
        kind = "network" if isinstance(self.network, Network) else "experts"
        parts = {kind: self.network.to_arrays(), "frame": self.frame.to_arrays(), "chart": self.chart.to_arrays()}
        return parts if self.output_metric is None else parts | {"output_metric": to_numpy(self.output_metric)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        """The decoder that :meth:`to_arrays` described."""
        frame, local = RobustScaler.from_arrays(arrays["frame"]), "experts" in arrays
        network = LocalExperts.from_arrays(arrays["experts"]) if local else Network.from_arrays(arrays["network"])
        measure = to_tensor(arrays["output_metric"]) if "output_metric" in arrays else None
        return cls(network, frame, RobustScaler.from_arrays(arrays["chart"]), measure)
