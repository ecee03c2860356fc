"""The covariates of the cells: from their counts, and from `obs`."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from scipy import sparse

from ..artefacts.expression import Expression
from ..artefacts.samples import Samples
from ..drivers.counts import DEPTH, DETECTED, MITO, Counts
from ..preprocessing.classify import with_most_genes
from .options import obs_column
from .writer import own_columns

MAX_LEVELS = 200  # a column with more categories is not used as a covariate by default
CELLS_PER_LEVEL = 5  # with fewer on average, a column identifies single cells rather than groups
MAX_INTEGER_LEVELS = 20  # up to this many distinct integers may number batches; more suggest a measurement
# The names of these columns in scanpy, Seurat and Signac.
QC_COLUMNS = {
    DEPTH: ("total_counts", "n_counts", "nCount_RNA", "nCount_ATAC", "nCount_peaks"),
    DETECTED: ("n_genes_by_counts", "n_genes", "nFeature_RNA"),
    MITO: ("pct_counts_mt", "pct_counts_mito", "percent.mt", "percent_mito", "percent.mito"),
}
SAMPLE_NAME = re.compile(
    r"(?i)batch|sample|donor|patient|subject|condition|treatment|data_?set|study|library|orig.ident|replicate"
)
# The values of a column cannot show whether it holds cell types or samples, so its name has to decide.
LABEL_NAME = re.compile(
    r"(?i)(^|[^a-z]|cell|sub)(type|class|state)|cluster|leiden|louvain|_res\.|annot|lineage|ontology|predicted|"
    r"(bulk|cell)_label|phase|doublet"
)


def most_complete_counts(matrices: Iterable[Expression | None]) -> Counts | None:
    """The counts of the matrix with the most genes that allows recovering them, or else of one that keeps its zeros."""
    given = list(filter(None, matrices))
    found = with_most_genes(given, _has_counts) or with_most_genes(given, lambda matrix: matrix.is_sequencing)
    if found is None or found.history is None:
        return None
    return Counts(found.unscaled, found.history, found.symbols, found.is_gene)


def _has_counts(matrix: Expression) -> bool:
    """Whether it holds counts, or those of most cells can be recovered."""
    return (
        matrix.is_sequencing and matrix.history is not None and (matrix.history.known_share > 0.5 or matrix.is_counts)
    )


def measured_covariates(adata: AnnData, counts: Counts | None) -> pd.DataFrame:
    """The covariates computed from the counts. A quality-control column in `obs` replaces any that cannot be."""
    table = pd.DataFrame(index=range(adata.n_obs)) if counts is None else counts.covariates(_score)
    for name, candidates in QC_COLUMNS.items():
        for column in adata.obs.select_dtypes("number").columns.intersection(candidates)[:1]:
            values = adata.obs[column].to_numpy(dtype=float, na_value=np.nan)
            if name not in table and np.isfinite(values).all() and values.min() >= 0 and values.any():
                percent = name == MITO and (column.startswith("pct") or values.max() > 1)
                table[name] = values / 100 if percent else values
    return table


def _score(logs: sparse.csr_matrix, in_set: np.ndarray) -> np.ndarray:
    cells, state = AnnData(logs), np.random.get_state()
    try:
        # All the controls are taken, so that none is drawn at random.
        sc.tl.score_genes(cells, list(cells.var_names[in_set]), ctrl_size=len(in_set), ctrl_as_ref=False)
    finally:
        np.random.set_state(state)  # scanpy seeds the global generator
    return cells.obs["score"].to_numpy()


def as_covariate(column: pd.Series) -> pd.Series:
    """Floats for a measurement, and categories for all else."""
    column = column.reset_index(drop=True)
    if column.dtype.kind in "iuf":
        return pd.Series(column.to_numpy(dtype=float, na_value=np.nan))
    if column.dtype.kind in "mM":
        return column.rank()
    names = column.astype(str).where(column.notna())
    if isinstance(column.dtype, pd.CategoricalDtype):  # keep the user's order
        return names.astype(
            pd.CategoricalDtype(column.cat.remove_unused_categories().cat.categories.astype(str).unique())
        )
    return names.astype("category")


def usable_columns(adata: AnnData) -> pd.DataFrame:
    """The user's `obs` columns that vary, apart from those that name single cells."""
    own, most = set(own_columns(adata)), min(MAX_LEVELS, max(2, adata.n_obs // CELLS_PER_LEVEL))
    columns = {str(name): as_covariate(column) for name, column in adata.obs.items() if name not in own}
    kept = {
        name: column
        for name, column in columns.items()
        if 1 < column.nunique() <= (adata.n_obs if column.dtype == float else most)
    }
    return pd.DataFrame(kept, index=range(adata.n_obs))


def possible_samples(adata: AnnData, batch_key: str | None) -> dict[str, Samples]:
    """The columns that may name samples. `batch_key` takes precedence over all others."""
    found = {}
    for name, column in usable_columns(adata).items():
        named = SAMPLE_NAME.search(name) is not None
        numbered = column.dtype == float and (named or column.nunique() <= MAX_INTEGER_LEVELS)
        if numbered and column.nunique() <= MAX_LEVELS and (column.dropna().round() == column.dropna()).all():
            column = column.astype("category")
        if column.dtype != float and not LABEL_NAME.search(name) and name in adata.obs:
            found[name] = Samples(column.cat.codes.to_numpy(dtype=int), named and batch_key is None)
    if batch_key is not None:
        found[batch_key] = Samples(pd.factorize(obs_column(adata, batch_key))[0], True)
    return found
