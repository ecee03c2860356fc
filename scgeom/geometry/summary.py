"""Statistics of a whole fit, kept so that plots of subsets share one centre and one scale."""

from typing import NamedTuple

import numpy as np

from ..ops.arrays.graph import distinct_rows
from ..ops.arrays.matrix import Matrix, spread_rows
from ..populations.explained import explained_within
from .decoder import CellGeometry
from .indicatrix import grid_spacing

# In grid steps: the largest long semi-axis of nine indicatrices in ten, and the largest radius of the median one.
LONG_AXIS, MEDIAN_RADIUS = 0.48, 0.3
LOGDET_QUANTILES = [0.05, 0.95]  # the quantiles that give `logdet_low` and `logdet_high`
SPACING_SAMPLE = 20_000  # the most cells from which the grid's spacing is chosen
LONG_AXIS_QUANTILE = 0.9  # the share of the indicatrices that stay within LONG_AXIS


class Summary(NamedTuple):
    variance_explained: float
    logdet_mean: float
    logdet_low: float
    logdet_high: float
    """The 5% and 95% quantiles."""
    grid_spacing: float
    ellipse_scale: float
    """The factor that lets the indicatrices of nine cells in ten fit between the grid's nodes."""
    variance_explained_within: float
    """Within populations. With distinct types, nearly all variance lies between them, and is easily explained."""

    @classmethod
    def of(cls, z: np.ndarray, x: Matrix, cells: CellGeometry) -> "Summary":
        kept = distinct_rows(z)[0]  # duplicate points count once
        z, logdet = z[kept], cells.logdet[kept].astype(np.float64)
        low, high = np.quantile(logdet, LOGDET_QUANTILES).tolist()
        spacing = scale = 0.0
        if z.shape[1] == 2:
            spacing = grid_spacing(z[spread_rows(len(z), SPACING_SAMPLE)])
            long_axis = np.exp(-logdet / 4) * np.sqrt(cells.anisotropy[kept])
            scale = spacing * min(
                LONG_AXIS / np.quantile(long_axis, LONG_AXIS_QUANTILE), MEDIAN_RADIUS / np.exp(-np.median(logdet) / 4)
            )
        within = explained_within(x, cells.residual)
        return cls(cells.variance_explained, float(logdet.mean()), low, high, spacing, float(scale), within)

    @property
    def explained(self) -> str:
        """The variance explained, in words. Records of format 1 lack the share within populations."""
        total, within = f"{max(self.variance_explained, 0):.0%} of the variance", self.variance_explained_within
        return total if np.isnan(within) else f"{total}, {max(within, 0):.0%} within populations"
