"""Two data sets on the genes that vary in either, whether or not a PCA of one of them used those."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from ..ops.arrays.matrix import Matrix, spread_rows, take_rows
from .normalize import Normalization
from .steps import Cells, match_names
from .values import as_csr, library_sizes

N_DISPERSED = 2000
N_GENES = 800  # the most expressed of those; the mean of a few dozen cells says little about the others
MIN_CELLS = 5  # a gene that fewer cells show is dispersed by chance
SAMPLE = 1500  # cells of each data set, by which the genes are chosen


@dataclass(frozen=True)
class SharedGenes:
    """The counts of the genes that both have, each cell's times some factor."""

    query: Matrix
    reference: Matrix

    @classmethod
    def of(cls, query: Cells, reference: Cells) -> Self:
        position = match_names(reference.features, query.features)
        shared = np.flatnonzero(position >= 0)
        return cls(query.undone(position[shared]), reference.undone(shared))

    def logs(self, query_rows: np.ndarray, reference_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those cells, normalised and logged alike, on the genes that are most dispersed in either set."""
        counts = as_csr(take_rows(self.query, query_rows)), as_csr(take_rows(self.reference, reference_rows))
        samples = [x[spread_rows(x.shape[0], SAMPLE)] for x in counts]
        normalize = Normalization(float(np.median(library_sizes(samples[1]))), 2)
        mean, dispersion = np.maximum(*(_mean_and_dispersion(normalize(sample)) for sample in samples))
        genes = np.argsort(-dispersion, kind="stable")[:N_DISPERSED]
        genes = np.sort(genes[np.argsort(-mean[genes], kind="stable")[:N_GENES]])
        return normalize(counts[0], genes).toarray(), normalize(counts[1], genes).toarray()


def _mean_and_dispersion(logs: sparse.csr_matrix) -> np.ndarray:
    """Dispersion is variance over mean, relative to that of the median gene, which depends on the depth."""
    (n, width), genes, values = logs.shape, logs.indices.astype(np.intp), logs.data.astype(np.float64)
    seen, total, squares = (np.bincount(genes, weights, width) for weights in (None, values, values**2))
    dispersion, usable = squares / total.clip(1e-30) - total / n, seen >= MIN_CELLS
    usual = np.median(dispersion[usable]) if usable.any() else 1
    return np.stack([total / n, dispersion * usable / max(usual, 1e-30)])
