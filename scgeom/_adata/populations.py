"""Groups of cells that one `obs` column names, or several together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .options import obs_groups

GroupBy = str | Sequence[str]


class NamedGroups(NamedTuple):
    """The combinations that occur, and each cell's. A missing label is called "NA"."""

    index: pd.Index
    codes: np.ndarray
    unlabelled: np.ndarray

    @property
    def named_codes(self) -> np.ndarray:
        """With -1 for cells that lack a label."""
        return np.where(self.unlabelled, -1, self.codes)


def read_groups(adata: AnnData, groupby: GroupBy, split_by: str | None = None) -> NamedGroups:
    names = [*([groupby] if isinstance(groupby, str) else groupby), *[split_by] * (split_by is not None)]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"Name one obs column or more, each once, not {names}.")
    columns = [pd.Categorical(obs_groups(adata, str(name))) for name in names]
    each = [np.where(column.codes < 0, len(column.categories), column.codes) for column in columns]
    shape = [len(column.categories) + 1 for column in columns]
    found, codes = np.unique(np.ravel_multi_index(each, shape), return_inverse=True)
    labels = [
        np.array([*column.categories, "NA"], dtype=object)[rows]
        for column, rows in zip(columns, np.unravel_index(found, shape))
    ]
    index = (
        pd.MultiIndex.from_arrays(labels, names=names) if len(names) > 1 else pd.Index(list(labels[0]), name=names[0])
    )
    return NamedGroups(index, codes, np.any([column.codes < 0 for column in columns], axis=0))
