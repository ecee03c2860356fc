"""What a check reports."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Measure(NamedTuple):
    """The numbers behind a finding, one for each cell or feature, to draw as a histogram."""

    name: str
    values: np.ndarray
    log: bool = False


@dataclass(frozen=True)
class Finding:
    kind: str
    evidence: str
    measure: Measure
    cells: np.ndarray | None = None
    """The affected cells; None for all."""
    problem: bool = True


def robust_spread(values: np.ndarray) -> float:
    """The standard deviation, from the quartiles."""
    return float(np.ptp(np.quantile(values, [0.25, 0.75])) / 1.349)
