"""Loss terms. Each takes a batch that has passed through the autoencoder, and returns a number."""

from dataclasses import dataclass
from functools import cached_property

import torch.nn.functional as F
from torch import Tensor

from ..geometry.metric import logdet


@dataclass
class Batch:
    """Cells `x`, their codes `z`, the decoded `y`, and the decoder's metric at some of the codes."""

    x: Tensor
    z: Tensor
    y: Tensor
    metric: Tensor

    @cached_property
    def logdet(self) -> Tensor:
        return logdet(self.metric)


def mean_squared_error(batch: Batch) -> Tensor:
    return F.mse_loss(batch.y, batch.x)


def uneven_area(batch: Batch) -> Tensor:
    """Var[log det g]: zero if the map magnifies all areas alike."""
    return batch.logdet.var()


def uneven_shape(batch: Batch) -> Tensor:
    """Log of the arithmetic over the geometric mean of g's eigenvalues: zero if indicatrices are round."""
    mean_eigenvalue = batch.metric.diagonal(dim1=1, dim2=2).mean(1)
    return ((mean_eigenvalue + 1e-20).log() - batch.logdet / batch.z.shape[1]).mean()
