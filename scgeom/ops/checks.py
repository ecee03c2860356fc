"""Checks of data and parameters, with errors that name the cause."""

from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from .matrix import Matrix, map_blocks, to_numpy
from .report import listing, logger

RandomState = int | np.random.Generator | np.random.RandomState | None


def check_finite(x: Matrix, name: str = "X", cells: Sequence[str] | None = None) -> None:
    def bad_rows(block: Matrix, rows: slice) -> np.ndarray:
        if sparse.issparse(block):
            entries = np.flatnonzero(~np.isfinite(to_numpy(block.data)))
            return rows.start + np.unique(np.searchsorted(block.indptr, entries, side="right") - 1)
        finite = np.isfinite(to_numpy(block))
        return rows.start + np.flatnonzero([] if finite.all() else ~finite.all(axis=1))

    bad = np.concatenate(list(map_blocks(bad_rows, x, densifies=False)))
    if len(bad):
        first = f"row {bad[0]}" if cells is None else f"{cells[bad[0]]!r} (row {bad[0]})"
        raise ValueError(
            f"{name} holds NaN or infinity in {len(bad)} cell{'s' * (len(bad) > 1)}; the first is {first}. "
            "Remove them, as in `adata = adata[keep].copy()`, or redo the step that made them."
        )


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
        value = min(30, max((n - 1) / 3, 1.5))
        if value < 30:
            logger.warning(f"There are only {n} cells: using perplexity={value:.3g} instead of 30.")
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
