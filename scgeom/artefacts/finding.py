"""What a check reports."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

Kind = Literal[
    "transposed",
    "not_normalized",
    "not_logged",
    "logged_twice",
    "mixed_scales",
    "quantized",
    "empty_cells",
    "too_few_genes",
    "duplicate_cells",
    "smoothed",
    "dominant_features",
    "regular_structure",
    "distorted_map",
]


class Measure(NamedTuple):
    """The numbers behind a finding, one for each cell or feature, to draw as a histogram."""

    name: str
    values: np.ndarray
    log: bool = False


@dataclass(frozen=True)
class Finding:
    kind: Kind
    evidence: str
    """For people to read. Whatever code needs to know is a field."""
    measure: Measure
    cells: np.ndarray | None = None
    """The affected cells; None for all."""
    problem: bool = True
    obsm_key: str | None = None
    """The representation or map that the finding is about; None for an expression matrix."""
    in_counts: bool = False
    """Whether the fault is in the layer of counts, so that processing it again would not mend it."""
    in_selection: bool = False
    """Whether the fault is in the choice of variable genes, and not in the matrix."""


MAP_KINDS: tuple[Kind, ...] = ("regular_structure", "distorted_map")


def obsm_name(key: str) -> str:
    return f'obsm["{key}"]'


def robust_spread(values: np.ndarray) -> float:
    """The standard deviation, from the quartiles."""
    return float(np.ptp(np.quantile(values, [0.25, 0.75])) / 1.349)
