"""Checks of data and parameters, with errors that name the cause."""

from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from ..arrays.matrix import Matrix, map_blocks, to_numpy
from ..runtime.report import listing, logger

RandomState = int | np.random.Generator | np.random.RandomState | None

# NaN in the same gene of this many cells comes from the gene, or from a sample that lacks it, and not from the cells.
SHARED_BY = 5
FEW_CELLS = 0.02  # the largest share of the cells that an error advises removing
DEFAULT_PERPLEXITY = 30  # if there are enough cells
CELLS_PER_PERPLEXITY = 3  # else it is the number of other cells over this
LEAST_PERPLEXITY = 1.5  # but at least this


def check_finite(x: Matrix, name: str = "X", cells: Sequence[str] | None = None) -> None:
    """Refuse NaN and infinity, with advice that depends on whether they lie in genes or in cells."""
    n, d = x.shape

    def find_bad_values(block: Matrix, rows: slice) -> tuple[np.ndarray, Any]:
        """The rows that are not finite, and each column's count of NaN among those rows that have any value."""
        values = to_numpy(block.data if sparse.issparse(block) else block)
        if np.isfinite(values).all():
            return np.empty(0, np.int64), 0
        if sparse.issparse(block):
            entries = np.flatnonzero(~np.isfinite(values))
            row = np.searchsorted(block.indptr, entries, side="right") - 1
            partly = np.isnan(values[entries]) & (np.bincount(row) < np.diff(block.indptr)[: row[-1] + 1])[row]
            return rows.start + np.unique(row), np.bincount(block.indices[entries[partly]], minlength=d)
        finite = np.isfinite(values)
        return rows.start + np.flatnonzero(~finite.all(1)), np.isnan(values[finite.any(1)]).sum(0)

    bad_rows, missing = [], np.zeros(d, np.int64)
    for rows, counts in map_blocks(find_bad_values, x, densifies=False):
        bad_rows.append(rows)
        missing += counts
    if not len(bad := np.concatenate(bad_rows)):
        return
    first = f"row {bad[0]}" if cells is None else f"{cells[bad[0]]!r} (row {bad[0]})"
    found = f"{name} holds NaN or infinity in {len(bad)} cell{'s' * (len(bad) > 1)}; the first is {first}."
    genes, few = np.flatnonzero(missing >= min(SHARED_BY, max(n, 2))), len(bad) <= max(1, FEW_CELLS * n)
    # A small sample of an outer join is few cells too, but lacks many genes.
    if len(genes) > (1 if few else 0):
        advice = (
            f"The cause is {len(genes)} of the {d} genes or features (the first is column {genes[0]}), and not the "
            "cells. An outer join leaves NaN for genes that a sample lacks: join with "
            '`anndata.concat(..., join="inner")`, or with `fill_value=0` if those genes had no counts. Otherwise keep '
            "the complete columns, as in `adata[:, np.isfinite(np.ravel(adata.X.sum(0)))].copy()`."
        )
    elif few:
        advice = "Remove them, as in `adata = adata[keep].copy()`, or redo the step that made them."
    else:
        advice = (
            "Redo the step that made it, on all cells: an outer join leaves NaN where a sample lacks a layer or an "
            "obsm entry. If it is meant for only some cells, pass those alone, as in `part = adata[keep].copy()`."
        )
    raise ValueError(f"{found} {advice}")


def check_size(shape: tuple[int, ...], name: str = "X") -> None:
    if shape[0] < 3:
        raise ValueError(f"{name} has {shape[0]} cells (n_samples={shape[0]}); at least 3 are needed.")
    if shape[1] < 1:
        raise ValueError(f"{name} has 0 genes or features; at least 1 is needed.")


def check_count(name: str, value: Any, low: int = 1, high: float = np.inf) -> int:
    """`value`, if it is a whole number from `low` to `high`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or not low <= int(value) <= high:
        span = f"of at least {low}" if high == np.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be a whole number {span} here, not {value!r}.")
    return int(value)


def count_or_default(name: str, value: int | None, default: int, low: int, high: int) -> int:
    """An explicit `value` must be possible; the default adapts, and says so."""
    if value is not None:
        return check_count(name, value, low, high)
    if high < default:
        logger.warning(f"The data only allows {name}={high}: using that instead of {default}.")
    return min(default, high)


def perplexity_or_default(value: float | None, n: int) -> float:
    if value is None:
        value = min(DEFAULT_PERPLEXITY, max((n - 1) / CELLS_PER_PERPLEXITY, LEAST_PERPLEXITY))
        if value < DEFAULT_PERPLEXITY:
            logger.warning(f"There are only {n} cells: using perplexity={value:.3g} instead of {DEFAULT_PERPLEXITY}.")
    if not 1 <= check_number("perplexity", value) <= n - 1:
        raise ValueError(f"perplexity must be from 1 to {n - 1} for {n} cells, not {value!r}.")
    return float(value)


def check_number(name: str, value: Any, *, positive: bool = False) -> float:
    """`value`, if it is finite and at least zero (or above zero)."""
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf or (positive and value == 0):
        raise ValueError(f"{name} must be a number {'above' if positive else 'of at least'} 0, not {value!r}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise ValueError(f"{name}={value!r} is not known. Choose from: {listing(choices)}.")


def make_rng(random_state: RandomState) -> np.random.Generator:
    """All randomness comes from here, so global generators stay untouched and devices draw the same numbers."""
    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    return np.random.default_rng(random_state)
