"""How much the cells of one group vary, as a share for each cell and for each gene."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..ops.arrays.matrix import Matrix, to_numpy
from .halves import expected_halves

N_GENES = 1500  # a group's most expressed genes; rarer ones are seldom seen in both halves of a cell
N_AXES = 30  # as many as an analysis usually keeps; further axes add more sampling error than variance
N_FOLDS = 4  # axes are learnt from three quarters of the cells; more folds cost time and add few cells
POWER_STEPS = 3  # any axes give a fair comparison, so they need not have converged


class Moments(NamedTuple):
    """Cells x `genes`. A cell's second moments without noise are v vᵀ + c cᵀ + diag(d)."""

    genes: np.ndarray
    values: np.ndarray
    """v"""
    competition: np.ndarray
    """c. Genes compete for a cell's fixed total, which makes their counting noise slightly anticorrelated."""
    diagonal: np.ndarray
    """d, which takes out each gene's own counting noise."""

    @classmethod
    def of_counts(cls, counts: sparse.csr_matrix, depth: int, weights: np.ndarray) -> "Moments":
        totals = np.asarray(counts.sum(1)).ravel()
        shares = counts.T @ (weights / totals)
        genes = _highest(shares)
        counts = counts[:, genes[shares[genes] > 0]]
        values, products = expected_halves(counts, totals, depth)
        # The slope of log1p times the expected count, over the root of the total.
        competition = -np.expm1(-values) / np.repeat(np.sqrt(totals, dtype=np.float32), np.diff(counts.indptr))
        parts = values, competition, products - values**2 - competition**2
        dense = (sparse.csr_matrix((part, counts.indices, counts.indptr), counts.shape).toarray() for part in parts)
        return cls(genes[shares[genes] > 0], *dense)

    @classmethod
    def of_values(cls, x: Matrix) -> "Moments":
        """Of a representation, whose noise is not known."""
        variance = x.power(2).mean(0) - np.square(x.mean(0)) if sparse.issparse(x) else x.var(0, dtype=float)
        columns = _highest(np.asarray(variance).ravel())
        values = to_numpy(x[:, columns], np.float64)
        return cls(columns, values, np.zeros_like(values), np.zeros_like(values))


def _highest(scores: np.ndarray) -> np.ndarray:
    return np.sort(np.argsort(-scores, kind="stable")[:N_GENES])


def total_variance(moments: Moments, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's estimate of the variance within its unit, and each unit's variance by gene.

    `units` ascend from 0. A unit is the cells of one level, or of one sample in a level.
    """
    squares = _centred(moments.values, units) ** 2 * _bessel(units)[:, None] + moments.competition**2 + moments.diagonal
    return squares.sum(1, dtype=float), _means(squares, units)


def leading_variance(
    moments: Moments, units: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """As `total_variance`, along the leading axes of variation that all units share.

    A cell is measured on axes that were learnt without it, since axes follow the noise of the cells that they see.
    """
    by_cell, by_gene = np.zeros(len(units)), np.zeros((units[-1] + 1, len(moments.genes)))
    centred, bessel, sizes = _centred(moments.values, units), _bessel(units), np.bincount(units)
    for held in _folds(units, rng):
        axes = _leading_axes(moments, units, weights, ~held, rng)
        leverage, values, competition = (axes**2).sum(1), centred[held], moments.competition[held]
        # Each gene's term of the quadratic form, so that cells and genes add up to the same variance.
        terms = values * (values @ axes @ axes.T) * bessel[held, None] + competition * (competition @ axes @ axes.T)
        terms += moments.diagonal[held] * leverage
        by_cell[held] = terms.sum(1, dtype=float)
        by_gene += _means(terms, units[held]) * (np.bincount(units[held]) / sizes)[:, None]
    return by_cell, by_gene


def _folds(units: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Random folds, each with its share of every unit."""
    fold = np.empty(len(units), dtype=int)
    fold[np.lexsort((rng.random(len(units)), units))] = np.arange(len(units)) % N_FOLDS
    return (fold == index for index in range(N_FOLDS))


def _leading_axes(
    moments: Moments, units: np.ndarray, weights: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    weights = weights[rows].astype(np.float32)
    values = _centred(moments.values[rows], units[rows]) * np.sqrt(weights)[:, None]
    diagonal = weights @ moments.diagonal[rows]
    axes = rng.standard_normal((values.shape[1], min(N_AXES, values.shape[1])), dtype=np.float32)
    for _ in range(POWER_STEPS):
        axes = np.linalg.qr(values.T @ (values @ axes) + diagonal[:, None] * axes)[0]
    return axes


def _means(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    shares = (1 / np.bincount(units)).astype(values.dtype)[units]
    return sparse.csr_matrix((shares, (units, np.arange(len(units))))) @ values


def _centred(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    return values - _means(values, units)[units]


def _bessel(units: np.ndarray) -> np.ndarray:
    sizes = np.bincount(units).astype(np.float32)[units]
    return sizes / (sizes - 1)
