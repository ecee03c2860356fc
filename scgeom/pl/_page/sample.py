"""Which cells a page shows when there are too many."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

KEPT_OF_A_GROUP = 200  # enough to show a type's shape
# A rare type that has no label is often a small island, so each square of a grid on the map keeps some cells too.
KEPT_OF_A_SQUARE, SQUARES = 20, 32


def sample_cells(z: np.ndarray, columns: Sequence[pd.Series], most: int, rng: np.random.Generator) -> np.ndarray:
    """Ascending row numbers. Up to half of them go to groups and squares in turn; the others are drawn evenly."""
    if len(z) <= most:
        return np.arange(len(z))
    order = rng.permutation(len(z))

    def rank_in_group(groups: np.ndarray, kept: int) -> np.ndarray:
        """Below 1 for the first `kept` cells of each group, in the random order."""
        return pd.Series(order).groupby(groups[order]).cumcount().to_numpy() / kept

    square = np.floor((np.nan_to_num(z) + 1) / 2 * SQUARES) @ [SQUARES + 1, 1]
    first = rank_in_group(square, KEPT_OF_A_SQUARE)
    for column in columns:
        if column.dtype.kind != "f":
            first = np.minimum(first, rank_in_group(pd.factorize(column)[0], KEPT_OF_A_GROUP))
    reserved = np.zeros(len(z), dtype=bool)
    reserved[np.argsort(first, kind="stable")[: min((first < 1).sum(), most // 2)]] = True
    return np.sort(order[np.argsort(~reserved, kind="stable")[:most]])
