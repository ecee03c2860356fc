"""The genes of a page."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._adata.genes import gene_names, symbol_hint
from ..._adata.options import unknown
from ..._adata.source import columns, expression
from ...ops.arrays.matrix import HELD_VALUES, Matrix, spread_rows, take_rows, to_numpy
from .._lookup import reads_raw
from .document import pack

MOST_GENES, MOST_BYTES = 2000, 20_000_000  # by default; such a file can still be mailed, and opens in seconds
RANKED_ON = 2000  # cells, which are enough to order the genes by variance
MISSING = 255  # a gene takes one byte a cell; the values below this one are even steps from its lowest to its highest


class GeneSource(NamedTuple):
    x: Matrix
    var: pd.DataFrame
    names: pd.Index
    variable: np.ndarray

    def check(self, wanted: Sequence[str], what: str, besides: Collection[str] = ()) -> None:
        for name in wanted:
            if name not in self.names and name not in besides:
                raise KeyError(unknown(what, name, [*besides, *self.names]) + symbol_hint(self.var, name))


def gene_source(adata: AnnData, layer: str | None, use_raw: bool | None, gene_symbols: str | None) -> GeneSource:
    use_raw = reads_raw(adata, layer, use_raw, gene_symbols)
    if not use_raw and layer is None and adata.X is None:
        return GeneSource(None, pd.DataFrame(), pd.Index([]), np.zeros(0, dtype=bool))
    x, var = (adata.raw.X, adata.raw.var) if use_raw else (expression(adata, layer), adata.var)
    variable = np.ones(len(var), dtype=bool)
    if "highly_variable" in adata.var:
        variable = adata.var["highly_variable"].isin([True]).to_numpy()
        variable = var.index.isin(adata.var_names[variable]) if use_raw else variable
    return GeneSource(x, var, gene_names(var, gene_symbols), variable)


def describe_genes(
    source: GeneSource, genes: Sequence[str] | None, colors: Sequence[str], rows: np.ndarray
) -> dict[str, Any]:
    """`colors` and `genes` are all kept. Without `genes`, the variable ones are added while there is room."""
    source.check(genes or [], "gene")
    named = source.names.isin([*colors, *(genes or [])])
    optional = np.flatnonzero(source.variable & ~named & (genes is None))
    chosen = np.r_[np.flatnonzero(named), _by_variance(source.x, optional, rows)[:MOST_GENES]]
    described: list[dict[str, Any]] = []
    repeats, size = pd.Series(source.names).groupby(source.names.to_numpy()).cumcount().to_numpy(), 0
    for position, values in zip(chosen, _read(source.x, chosen, rows)):
        name = str(source.names[position]) + (f" ({repeats[position] + 1})" if repeats[position] else "")
        gene: dict[str, Any] = {"name": name} | _as_bytes(values)
        size += len(gene["values"]["data"])
        if size > MOST_BYTES and not named[position]:
            break
        described.append(gene)
    return {"genes": described, "genesLeftOut": int(named.sum()) + len(optional) - len(described)}


def _read(x: Matrix, genes: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """One gene after the other, without making all of them dense at once."""
    step = max(1, HELD_VALUES // len(rows))
    for start in range(0, len(genes), step):
        block = genes[start : start + step]
        yield from to_numpy(take_rows(columns(x, block, len(block), always=True), rows).T)


def _by_variance(x: Matrix, genes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if not len(genes):
        return genes
    few = take_rows(x, rows[spread_rows(len(rows), RANKED_ON)])
    variances = [
        np.where(np.isfinite(values), values, 0).var() for values in _read(few, genes, np.arange(few.shape[0]))
    ]
    return genes[np.argsort(np.negative(variances), kind="stable")]


def _as_bytes(values: np.ndarray) -> dict[str, Any]:
    finite = np.isfinite(values)
    known = values[finite] if finite.any() else np.zeros(1)
    low, step = float(known.min()), float(np.ptp(known)) / (MISSING - 1) or 1.0
    return {
        "low": low,
        "step": step,
        "values": pack(np.where(finite, np.rint((values - low) / step), MISSING), "uint8"),
    }
