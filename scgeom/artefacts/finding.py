"""What a check reports."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

PLOTTED_VALUES = 50_000  # a histogram of a matrix is drawn from about this many of its values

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
    "non_gene_features",
    "scaled_genes",
    "batch_effect",
    "over_integrated",
    "depth_effect",
    "dying_cells",
    "cell_cycle",
    "doublets",
    "regular_structure",
    "distorted_map",
]
NORMAL_IQR = 1.349  # the interquartile range of a normal distribution, in standard deviations


class Measure(NamedTuple):
    """The numbers behind a finding, one for each cell or feature, to draw as a histogram."""

    name: str
    values: np.ndarray
    log: bool = False
    flagged: np.ndarray | None = None
    """The values to highlight, if not those of the finding's cells."""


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
    """Whether the fault is in the layer of counts, so that processing it again would not fix it."""
    in_selection: bool = False
    """Whether the fault is in the choice of variable genes, and not in the matrix."""
    column: str | None = None
    """The `obs` column of the samples that lie apart."""
    covariates: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What the representation follows, for each cell."""
    component: int | None = None
    """The column of the representation that is at fault."""
    even_depth: int | None = None
    """The depth that nearly all cells reach, where only downsampling to it would correct their sizes."""
    features: np.ndarray | None = None
    """The features to drop."""

    def mask(self, n_cells: int) -> np.ndarray:
        return np.ones(n_cells, dtype=bool) if self.cells is None else self.cells


CAUSES: tuple[Kind, ...] = ("batch_effect", "over_integrated", "depth_effect", "dying_cells", "cell_cycle", "doublets")
MAP_KINDS: tuple[Kind, ...] = ("regular_structure", "distorted_map")


def nonzero_values(sample: sparse.csr_matrix, *, log: bool) -> Measure:
    return Measure("non-zero values", sample.data[:: max(1, sample.nnz // PLOTTED_VALUES)], log)


def obsm_name(key: str) -> str:
    return f'obsm["{key}"]'


def one_statement_per_line(fix: str) -> str:
    """The code of a fix, broken at each semicolon that is not in a string or a comment."""
    return re.sub(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|#.*)|; """, lambda match: match[1] or "\n", fix)


def robust_spread(values: np.ndarray) -> float:
    """The standard deviation, from the quartiles."""
    return float(np.ptp(np.quantile(values, [0.25, 0.75])) / NORMAL_IQR)
