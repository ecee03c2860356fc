"""Cells that are more similar than independent measurements can be: duplicates, and smoothed data."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..ops.arrays.graph import first_duplicates
from ..ops.arrays.matrix import Matrix, map_blocks, spread_rows, take_rows, to_numpy, to_tensor
from ..ops.runtime.threads import spans
from ..ops.search.knn import knn
from ..preprocessing.values import as_csr, sample_cells
from .finding import Finding, Measure

NEIGHBOURS = 30  # that are found for each cell
INDEPENDENT_NEIGHBOUR = 9  # the index of the neighbour that is taken as an independent cell of the same kind
FEWEST_GENES = 30  # cells with fewer detected genes can be equal by chance
FEWEST_MISSED = 15  # genes that an independent cell lacks; of fewer, another may lack none by chance
FEWEST_FEATURES = 10  # of a narrow matrix; fewer that are above their minimum can be equal by chance

# Duplicates.
SUSPECT_RATIO = 0.9  # genes are compared if the nearest cell's distance over the independent one's is below this
FALSE_DUPLICATES = 1e-3  # without genes: the number of cells that chance should flag
DIMENSION_FACTOR = 1.5  # without genes: the estimated dimension is divided by this, and again in the threshold
LEAST_GENES_RATIO = 0.6  # of two copies, the one with fewer detected genes has at least this share of the other's
MOST_MISSED_SHARE = 0.1  # a copy lacks under this share of a cell's genes, and an independent cell should lack more
MOST_MISSED_RATIO = 0.25  # a copy also lacks under this share of the genes that the independent cell lacks
SAME_VALUES_RATIO = 0.2  # a copy's squared distance is under this share of the independent cell's
COUNTS_CELLS = 100  # the cells that are read to tell whether the values are counts
COMPARED_AT_ONCE = 4096  # cells
# Duplicates are a problem from this number of cells, and this share of all.
FEWEST_DUPLICATES = 3
LEAST_DUPLICATE_SHARE = 0.002

# Smoothing.
SMOOTHING_FEWEST_CELLS = 100
SMOOTHING_FEWEST_GENES = 100  # of those that vary
SMOOTHING_CELLS = 400  # the cells that are measured
FEWEST_VARYING_CELLS = 10  # a gene varies if this many of them differ from its median
# In unsmoothed data, the squared distance to a close neighbour exceeds these shares of that to the last neighbour, and
# of that to a random cell.
CLOSE_OVER_LAST = 0.8
CLOSE_OVER_RANDOM = 0.25


class Neighbours(NamedTuple):
    distances: np.ndarray
    indices: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray) -> "Neighbours":
        return cls(*(part.numpy() for part in knn(to_tensor(points), min(NEIGHBOURS, len(points) - 1))))


def has_enough_values(x: Matrix) -> np.ndarray:
    """The cells with enough values not to be equal by chance, in a matrix that may have been scaled. Scaling moves
    an undetected gene from zero to the lowest value of its column."""
    lowest = np.min(list(map_blocks(lambda block, _: to_numpy(block).min(0), x)), axis=0)
    above = np.concatenate(list(map_blocks(lambda block, _: (to_numpy(block) > lowest).sum(1), x)))
    return above >= min(x.shape[1], np.clip(x.shape[1] // 2, FEWEST_FEATURES, FEWEST_GENES))


def duplicate_cells(
    points: np.ndarray, neighbours: Neighbours, genes: Matrix | None, informative: np.ndarray
) -> Finding | None:
    """All but the first of each set of copies. `informative` cells have too many genes to be equal by chance."""
    n, far = len(points), min(INDEPENDENT_NEIGHBOUR, neighbours.indices.shape[1] - 1)
    originals = first_duplicates(points)
    exact = informative & (originals != np.arange(n))
    if genes is not None:
        # Cells that differ only in genes which the representation leaves out are equal in it.
        suspects = np.flatnonzero(exact)
        exact[suspects] = _are_duplicates(genes, suspects, np.c_[originals[suspects], neighbours.indices[suspects, -1]])
    ratio = neighbours.distances[:, 0] / np.maximum(neighbours.distances[:, far], 1e-30)
    earlier = neighbours.indices[:, 0] < np.arange(n)
    near = np.zeros(n, dtype=bool)
    if far == INDEPENDENT_NEIGHBOUR and genes is not None:
        suspects = np.flatnonzero(informative & earlier & ~exact & (ratio < SUSPECT_RATIO))
        near[suspects] = _are_duplicates(genes, suspects, neighbours.indices[suspects][:, [0, far]])
    elif far == INDEPENDENT_NEIGHBOUR:
        # In m dimensions, the first of k neighbours lies within t times the k-th's distance with a chance near k t^m.
        spread = np.log(neighbours.distances[:, far, None] / np.maximum(neighbours.distances[:, 2:far], 1e-30) + 1e-30)
        dimension = 1 / max(np.median(spread.mean(1)) * DIMENSION_FACTOR, 1e-3)
        near = informative & earlier & (ratio < (FALSE_DUPLICATES / (n * far)) ** (DIMENSION_FACTOR / dimension))
    cells = exact | near
    if not cells.any():
        return None
    evidence = (
        f"{exact.sum():,} cells are exact copies of an earlier cell, and {(near & ~exact).sum():,} are more similar "
        "to one than sampling noise allows"
    )
    measure = Measure(f"distance to the nearest cell, over that to the {far + 1}th", np.where(exact, 0, ratio))
    return Finding(
        "duplicate_cells",
        evidence,
        measure,
        cells,
        problem=bool(cells.sum() >= max(FEWEST_DUPLICATES, LEAST_DUPLICATE_SHARE * n)),
    )


def _rows(x: Matrix, rows: np.ndarray) -> sparse.csr_matrix:
    unique, position = np.unique(rows, return_inverse=True)
    return as_csr(take_rows(x, unique))[position]


def _are_duplicates(genes: Matrix, cells: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """Which genes are detected in a cell is mostly chance. A duplicate has the same ones, or the same values."""
    verdicts, values = [np.zeros(0, dtype=bool)], sample_cells(genes, COUNTS_CELLS).data
    counts = (values == np.abs(np.rint(values))).all()
    for part in spans(len(cells), COMPARED_AT_ONCE) if len(cells) else ():
        own, suspect, other = (_rows(genes, rows) for rows in (cells[part], *partners[part].T))
        if counts:
            # Square roots give each gene a similar share of the noise, which would otherwise be that of the top few.
            own, suspect, other = own.sqrt(), suspect.sqrt(), other.sqrt()
        gaps = [np.asarray((own - partner).power(2).sum(1)).ravel() for partner in (suspect, other)]
        if counts:
            # The other cell may be far only in depth. The roots of two Poisson draws have a mean squared gap of 1/2.
            gaps[1] = np.minimum(gaps[1], 0.5 * own.getnnz(axis=1))
        seen = [(rows != 0) for rows in (own, suspect, other)]
        sizes = [rows.getnnz(axis=1) for rows in seen]
        missed = [1 - seen[0].multiply(seen[i]).getnnz(axis=1) / np.minimum(sizes[0], sizes[i]).clip(1) for i in (1, 2)]
        # A shallow cell's few genes are all in any very deep one, so copies must be of similar depth.
        alike = np.minimum(sizes[0], sizes[1]) >= np.maximum(
            FEWEST_GENES, LEAST_GENES_RATIO * np.maximum(sizes[0], sizes[1])
        )
        same_genes = alike & (missed[0] < np.minimum(MOST_MISSED_SHARE, MOST_MISSED_RATIO * missed[1]))
        # Deep cells show most genes of a small panel, and then share them without being copies.
        by_chance = (np.maximum(sizes[0], sizes[1]) > genes.shape[1] / 2) | (missed[1] * sizes[0] < FEWEST_MISSED)
        same_values = gaps[0] < SAME_VALUES_RATIO * gaps[1]
        verdicts.append(
            (gaps[0] == 0)
            | np.where(missed[1] > MOST_MISSED_SHARE, same_genes & (same_values | ~by_chance), same_values)
        )
    return np.concatenate(verdicts)


def smoothed(genes: Matrix, neighbours: Neighbours, cells: np.ndarray) -> Finding | None:
    """Over hundreds of genes, noise keeps a cell about as far from its 2nd neighbour as from its 30th, and both a
    good share of the way to a random cell. Averaging or a low-rank fit takes that noise away."""
    if neighbours.indices.shape[1] < NEIGHBOURS or cells.sum() < SMOOTHING_FEWEST_CELLS:
        return None
    rows = np.flatnonzero(cells)[spread_rows(cells.sum(), SMOOTHING_CELLS)]
    own = to_numpy(_rows(genes, rows))
    spread = own.std(0)
    # Every gene counts alike, apart from those seen too rarely to measure.
    weights = np.where((own != np.median(own, axis=0)).sum(0) >= FEWEST_VARYING_CELLS, 1 / np.maximum(spread, 1e-30), 0)
    if np.count_nonzero(weights) < SMOOTHING_FEWEST_GENES:
        return None
    partners = (neighbours.indices[rows, 1], neighbours.indices[rows, -1], np.random.default_rng(0).permutation(rows))
    near, far, to_random = (
        np.square((own - to_numpy(_rows(genes, others))) * weights).sum(1) + 1e-30 for others in partners
    )
    over_last, over_random = np.median(near / far), np.median(near) / np.median(to_random)
    if over_last > CLOSE_OVER_LAST and over_random > CLOSE_OVER_RANDOM:
        return None
    evidence = (
        f"gene by gene, a cell's squared distance to a close neighbour is {over_random:.0%} of that to a random cell "
        f"and {over_last:.0%} of that to its {NEIGHBOURS}th; in unsmoothed data, these are above "
        f"{CLOSE_OVER_RANDOM:.0%} and {CLOSE_OVER_LAST:.0%}"
    )
    return Finding(
        "smoothed",
        evidence,
        Measure("squared distance to a close neighbour, over that to a random cell", near / np.median(to_random)),
    )
