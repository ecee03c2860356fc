"""Where the indicatrices of a map lie and how large they are, for the figures and the interactive page."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._adata.maps import StoredMap
from ..geometry import indicatrix
from ..ops.validation.checks import check_number

SPACING = 2.6  # the distance between ellipses, in steps of the fit's grid: about 30 then cover the cells
# The radius of an undistorted one, as a share of that distance: a smaller one is hard to see, and larger ones touch.
SMALLEST, LARGEST = 0.26, 0.3


@dataclass(frozen=True)
class EllipseLayout:
    """The `spacing` of the ellipses and the `radius` of an undistorted one on the map, and its radius in the data."""

    stored: StoredMap
    spacing: float
    radius: float
    data_radius: float

    @classmethod
    def of(cls, stored: StoredMap, density: float = 1.0, ellipse_scale: float = 1.0) -> Self:
        summary = stored.summary
        spacing = SPACING * summary.grid_spacing / check_number("density", density, positive=True)
        average = np.exp(-summary.logdet_mean / 4)  # the radius on the map of a unit circle in the data
        radius = spacing * np.clip(summary.ellipse_scale * average / summary.grid_spacing, SMALLEST, LARGEST)
        radius *= check_number("ellipse_scale", ellipse_scale, positive=True)
        return cls(stored, spacing, radius, radius / average)

    def over(self, cells: np.ndarray, *, hull: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The centres, long and short semi-axes, and angles in radians of the ellipses over these points of the map."""
        if hull and len(cells) > 2:
            centres = indicatrix.nodes_in_hull(cells, self.spacing)
        else:
            centres = cells[indicatrix.central_cells(cells, self.spacing)]
        long, short, angle = (part.numpy() for part in indicatrix.indicatrices(self.stored.decoder.metric(centres)))
        return centres, self.data_radius * long, self.data_radius * short, angle
