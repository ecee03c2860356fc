"""A matrix with genes as its rows and cells as its columns."""

import re
from collections.abc import Sequence

import numpy as np

from ..ops.arrays.matrix import Matrix, map_blocks, spread_rows
from ..preprocessing.values import as_csr, library_sizes
from .finding import Finding, Measure, robust_spread

CELL_NAME = re.compile(r"[ACGT]{12}|^(?i:cell)[-_ ]?\d+$")
GENE_NAME = re.compile(r"^(ENS[A-Z]*G|FBgn|WBGene|AT\dG)\d{5}|^(?i:gene[-_ ]?|g)\d+$")
# Nearly any list of gene symbols has a few of these, in any species' spelling.
COMMON_SYMBOL = re.compile(r"(?i)actb|gapdh|malat1|b2m|cd74|lyz2?|nkg7|rp[ls]-?\d\d?[ax]?|mt-[a-z]+\d|s100a\d+|hla-\w+")
FEWEST_SYMBOLS = 5  # names are genes if this many of them are common symbols
FEWEST_TO_COMPARE = 200  # rows and columns; the totals of fewer may be of a chosen panel
# The deviation of log totals: genes' differ by orders of magnitude, and cells' a few times.
GENE_SPREAD = 0.8
CELL_SPREAD = (0.05, 0.8)
LEAST_SPREAD_RATIO = 2  # the genes' deviation must also be this many times that of the cells
SAMPLED_NAMES = 200  # the names that are compared with a pattern


def named_as_transposed(rows: Sequence[str], columns: Sequence[str]) -> bool:
    """A test that is quick enough for every call: only the columns are named as cells are."""
    return _mostly(CELL_NAME, columns) and not _mostly(CELL_NAME, rows)


def transposed(x: Matrix, rows: Sequence[str], columns: Sequence[str]) -> Finding | None:
    """Told from the names of the rows and columns, or if those are uninformative, from their totals."""
    if _mostly(CELL_NAME, rows) or _are_genes(columns):
        return None
    reasons = []
    if _mostly(CELL_NAME, columns):
        reasons.append(f"the columns are named as cells are, such as {columns[0]!r}")
    if _are_genes(rows):
        reasons.append(f"the rows are named as genes are, such as {rows[0]!r}")
    if not reasons and min(x.shape) < FEWEST_TO_COMPARE:
        return None
    row_totals, column_totals = _totals(x)
    if not reasons and row_totals.any() and min(row_totals.min(), column_totals.min()) >= 0:
        of_rows, of_columns = (robust_spread(np.log(totals[totals > 0])) for totals in (row_totals, column_totals))
        if CELL_SPREAD[0] < of_columns < CELL_SPREAD[1] and of_rows > max(GENE_SPREAD, LEAST_SPREAD_RATIO * of_columns):
            reasons.append(
                f"the totals of rows typically differ {np.exp(of_rows):.1f}-fold, as those of genes do, and the "
                f"totals of columns only {np.exp(of_columns):.1f}-fold, as those of cells do"
            )
    if not reasons:
        return None
    measure = Measure("total of each row", row_totals, log=bool(row_totals.min() >= 0 and row_totals.any()))
    return Finding("transposed", f"the matrix is transposed: {', and '.join(reasons)}", measure)


def _mostly(pattern: re.Pattern[str], names: Sequence[str]) -> bool:
    return bool(
        np.mean([bool(pattern.search(str(names[row]))) for row in spread_rows(len(names), SAMPLED_NAMES)]) > 0.5
    )


def _are_genes(names: Sequence[str]) -> bool:
    return (
        _mostly(GENE_NAME, names) or sum(bool(COMMON_SYMBOL.fullmatch(str(name))) for name in names) >= FEWEST_SYMBOLS
    )


def _totals(x: Matrix) -> tuple[np.ndarray, np.ndarray]:
    def sums(block: Matrix, _: slice) -> tuple[np.ndarray, np.ndarray]:
        cells = as_csr(block)
        return library_sizes(cells), np.bincount(cells.indices, cells.data, cells.shape[1])

    rows, columns = zip(*map_blocks(sums, x, densifies=False))
    return np.concatenate(rows), np.sum(columns, axis=0)
