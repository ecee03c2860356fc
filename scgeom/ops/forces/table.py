"""A function of the squared distance as a table, so that one compiled loop serves every kernel."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..runtime.compiled import inlined

# A slot is the exponent of a float32 and the first eight bits of its fraction: d² is then known to 0.2%.
DROPPED_BITS, LAST_SLOT = 15, 2**16 - 1
SQUARED_RANGE = (1e-12, 1e12)  # a table is constant beyond these squared distances


def tabulated(function: Callable[[Tensor], Tensor], device: torch.device) -> Tensor:
    """`function` at the middle of each slot. Where it overflows, its last finite value is used."""
    middles = (np.arange(LAST_SLOT + 1, dtype=np.uint32) << DROPPED_BITS) | 2 ** (DROPPED_BITS - 1)
    squared = np.nan_to_num(middles.view(np.float32), nan=np.inf).clip(*SQUARED_RANGE).astype(float)
    values = function(torch.from_numpy(squared)).float().numpy()
    last_finite = np.maximum.accumulate(np.isfinite(values) * np.arange(len(values)))
    return torch.from_numpy(values[last_finite]).to(device)


def looked_up(table: Tensor, squared: Tensor) -> Tensor:
    slots = (squared.view(torch.int32) >> DROPPED_BITS) & LAST_SLOT
    return table.index_select(0, slots.flatten()).view_as(squared)


@inlined
def slot(squared: float) -> np.uint32:
    return np.uint32((np.float32(squared).view(np.uint32) >> DROPPED_BITS) & LAST_SLOT)
