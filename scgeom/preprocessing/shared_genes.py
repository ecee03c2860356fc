"""Two data sets on the genes that vary in either, whether or not a PCA of one of them used those."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits

from ..ops.arrays.matrix import Matrix, map_blocks, spread_rows, take_rows
from .genes import mean_and_dispersion
from .normalize import Normalization
from .steps import Cells, match_names
from .values import as_csr, library_sizes

N_DISPERSED = 2000  # the most dispersed genes are the candidates
N_GENES = 800  # the most expressed of those; the mean of a few dozen cells says little about the others
MIN_CELLS = 5  # a gene that fewer cells show is dispersed by chance
N_RESIDUAL_PCS = 5  # the components of the residuals; enough for a few types that the reference lacks
MOST_COORDINATES = 50  # that the genes are regressed on; more would explain a small query's genes by chance
SAMPLE = 1500  # cells of each data set, by which the genes are chosen
LEAST_SINGULAR_RATIO = 1e-3  # singular values are raised to this share of the largest before dividing by them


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

    def logs(self, reference_rows: np.ndarray) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
        """All new cells and some of the reference, normalised and logged alike, on the most dispersed genes."""
        old = as_csr(take_rows(self.reference, reference_rows))
        samples = [as_csr(take_rows(x, spread_rows(x.shape[0], SAMPLE))) for x in (self.query, old)]
        normalize = Normalization(float(np.median(library_sizes(samples[1]))), 2)
        mean, dispersion = np.maximum(*(_mean_and_relative_dispersion(normalize(sample)) for sample in samples))
        genes = np.argsort(-dispersion, kind="stable")[:N_DISPERSED]
        genes = np.sort(genes[np.argsort(-mean[genes], kind="stable")[:N_GENES]])
        new = map_blocks(lambda block, _: normalize(block, genes), self.query)
        return sparse.vstack(list(new), format="csr"), normalize(old, genes)


@threadpool_limits.wrap(limits=1, user_api="blas")  # threads only slow down these thin matrices
def residual_components(coordinates: np.ndarray, logs: sparse.csr_matrix, rows: np.ndarray) -> np.ndarray:
    """Principal components of the residuals of `logs` after a regression on `coordinates`, fitted to the `rows`.

    Without these, a type that the reference's components do not capture would be pooled with another.
    """
    known, sample = coordinates[:, :MOST_COORDINATES], logs[rows].toarray()
    known, mean = known - known[rows].mean(0), sample.mean(0)
    sample -= mean
    left, values, right = np.linalg.svd(known[rows], full_matrices=False)
    values = values.clip(LEAST_SINGULAR_RATIO * values[0] + 1e-30)
    slopes = (right.T / values) @ (left.T @ sample)
    _, strengths, axes = randomized_svd(sample - known[rows] @ slopes, N_RESIDUAL_PCS, n_iter=2, random_state=0)
    scores = logs @ axes.T - mean @ axes.T - known @ (slopes @ axes.T)
    # The weakest axis of either set is mostly noise, and so gives them a common unit.
    return scores * (values[-1] / max(strengths[-1], LEAST_SINGULAR_RATIO * strengths[0], 1e-30))


def _mean_and_relative_dispersion(logs: sparse.csr_matrix) -> np.ndarray:
    """Dispersion depends on the depth, so it is divided by that of the median gene."""
    mean, dispersion = mean_and_dispersion(logs, MIN_CELLS)
    usual = 1 if np.isnan(dispersion).all() else np.nanmedian(dispersion)
    return np.stack([mean, np.nan_to_num(dispersion) / max(usual, 1e-30)])
