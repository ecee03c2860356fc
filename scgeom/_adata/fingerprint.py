"""Which data a graph, map or model was made from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from ..ops.arrays.hashing import all_among, row_hashes
from ..ops.arrays.matrix import Matrix, to_numpy
from ..preprocessing.steps import match_names
from .source import Source, columns


@dataclass(frozen=True)
class Fingerprint:
    """For each cell, a hash of its row of the input, paired with its row of the result.

    Pairs are looked up in any order, so cells may be dropped, reordered or renamed. Any changed value is noticed.
    """

    source: Source
    inputs: np.ndarray
    results: np.ndarray
    """A few numbers for each cell, such as its coordinates; none if only the input matters."""
    features: pd.Index | None
    """The genes, if the input is an expression matrix. They may be reordered too."""

    @classmethod
    def of(cls, adata: AnnData, source: Source, x: Matrix, results: np.ndarray | None = None) -> Self:
        features = adata.var_names[: x.shape[1]] if source.use_rep == "X" else None
        results = np.zeros((x.shape[0], 0), np.float32) if results is None else to_numpy(results).copy()
        return cls(source, _short_hashes(x), results, features)

    def read_input(self, adata: AnnData) -> Matrix | None:
        """The current input, with its genes in the recorded order. None if it, or some of its genes, are gone."""
        whole = self.source.whole
        if not whole.exists_in(adata):
            return None
        x = whole.read(adata)
        if self.features is not None and (position := match_names(self.features, adata.var_names)).min() >= 0:
            return columns(x, position, len(position), always=not np.array_equal(position, np.arange(adata.n_vars)))
        if self.features is not None and adata.n_vars < len(self.features):
            return None
        width = min(self.source.n_pcs or x.shape[1], x.shape[1])
        return columns(x, slice(0, width), width)

    def has_results(self, results: np.ndarray) -> bool:
        same_width = results.shape[1] == self.results.shape[1]
        return same_width and all_among(row_hashes(results), row_hashes(self.results))

    def matches(self, x: Matrix, results: np.ndarray | None = None) -> bool:
        """Whether every row of `x` is one of the input's, and gave that row of the `results`."""
        if results is None:
            return all_among(_short_hashes(x), self.inputs)
        return all_among(_short_hashes(x) + row_hashes(results), self.inputs + row_hashes(self.results))

    def earlier_results(self, x: Matrix) -> np.ndarray | None:
        """The result that each row of `x` had, if all are rows of the input."""
        hashes, order = _short_hashes(x), self.inputs.argsort()
        rows = order[np.searchsorted(self.inputs, hashes, sorter=order).clip(max=len(order) - 1)]
        return self.results[rows] if np.array_equal(self.inputs[rows], hashes) else None

    def to_record(self) -> dict[str, Any]:
        arrays: dict[str, Any] = {"inputs": self.inputs}
        arrays |= {"results": self.results} if self.results.size else {}
        return arrays | ({} if self.features is None else {"features": self.features.to_numpy(dtype=object)})

    @classmethod
    def from_record(cls, source: Source, record: Mapping[str, Any]) -> Self:
        inputs = np.asarray(record["inputs"], dtype=np.uint32)
        results = to_numpy(record["results"]) if "results" in record else np.zeros((len(inputs), 0), np.float32)
        if inputs.ndim != 1 or results.ndim != 2 or len(inputs) != len(results):
            raise ValueError("its inputs and results do not have a row for each cell")
        return cls(source, inputs, results, pd.Index(record["features"]) if "features" in record else None)


def _short_hashes(x: Matrix) -> np.ndarray:
    """32 bits, which readers in R can open too."""
    return row_hashes(x).astype(np.uint32)
