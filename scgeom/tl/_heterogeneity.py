from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.genes import gene_names
from .._adata.options import obs_groups, tool, unknown
from .._adata.representation import choose
from .._adata.whole_counts import find_counts
from ..ops.arrays.matrix import Matrix
from ..ops.runtime.report import listing, logger
from ..ops.validation.checks import RandomState, check_count, check_size, make_rng
from ..populations.heterogeneity import MIN_CELLS, Design, Measured, compare, measure, middle

COLUMNS = ["ratio", "ratio_low", "ratio_high", "variance", "n_cells", "n_samples", "depth", "genes", "genes_share"]
MOST_MARKERS = 100  # more features are genes from sequencing, and not a panel of markers
UNCORRECTED = "sequencing depth and counting noise"


@tool
def heterogeneity(
    adata: AnnData,
    groupby: str,
    *,
    split_by: str | None = None,
    reference: Hashable | None = None,
    sample_key: str | None = None,
    layer: str | None = None,
    use_rep: str | None = None,
    n_pcs: int | None = None,
    n_genes: int = 10,
    gene_symbols: str | None = None,
    random_state: RandomState = 0,
) -> pd.DataFrame:
    """Test whether a group of cells varies more than another, or more under one condition.

    Cells are downsampled to the same sequencing depth, and their counts are split into two halves. The variance that
    the halves share is free of counting noise. No map is needed. :doc:`/heterogeneity` describes the method and its
    limits, and :func:`scgeom.pl.heterogeneity` plots the result.

    Parameters
    ----------
    groupby
        The `obs` column of the groups, such as cell types. Unlabelled cells are left out.
    split_by
        An `obs` column, such as the condition, whose levels are compared within each group.
    reference
        The level of `split_by` to compare with; by default the first. Without `split_by`, the group to compare with;
        by default the one with the median variance.
    sample_key
        The `obs` column of the donors or replicates. Variance is then measured within each, and the intervals are
        over samples. A name that occurs on both sides of a ratio is treated as the same donor. Without it, the
        intervals are over cells, and say nothing about other donors.
    layer
        The layer of counts. The default is whichever of `layers["counts"]`, `X` and `raw` gives the counts of the most
        genes. If need be, they are recovered from normalised, logged or scaled values.
    use_rep
        Measure this key of `obsm`, or "X", in place of the counts. Depth and counting noise are then not corrected.
        That is the default only for data without genes, such as cytometry.
    n_pcs
        Measure this many of the first columns of the representation, in place of the counts.
    n_genes
        The number of genes to report for each difference.
    random_state
        The seed for subsampling the cells and assigning them to folds.

    Returns
    -------
    A :class:`pandas.DataFrame` with a row for each group, or each group and level. Groups of under 20 cells get NaN.
    `adata` is not changed. The columns are:

    `ratio`, `ratio_low`, `ratio_high`
        The group's variance over that of the reference, and its 95% confidence interval.
    `variance`, `n_cells`, `n_samples`, `depth`
        The variance; the cells and (with `sample_key`) samples that it was measured in; and the counts per cell.
    `genes`
        The genes that add most to the difference, if the interval excludes 1. When groups are compared with the
        median group, those below it get none.
    `genes_share`
        Those genes' share of the difference. It exceeds 1 if other genes change in the opposite direction.
    `interval_over`
        "cells" or "samples".

    `attrs` holds the `source` of the data, the `reference`, `interval_over`, and what was left `uncorrected`.

    Examples
    --------
    Simulate counts in which 20 genes vary from cell to cell, but only after a treatment:

    >>> import numpy as np
    >>> import scanpy as sc
    >>> import scgeom
    >>> rng = np.random.default_rng(0)
    >>> rates = np.full((400, 200), 3.0)
    >>> rates[200:, :20] *= rng.gamma(2, 0.5, (200, 1))
    >>> adata = sc.AnnData(rng.poisson(rates).astype("float32"))
    >>> adata.obs["cell_type"] = "T cell"
    >>> adata.obs["condition"] = ["control"] * 200 + ["treated"] * 200
    >>> table = scgeom.tl.heterogeneity(adata, "cell_type", split_by="condition", reference="control")
    >>> print(table[["ratio", "ratio_low", "ratio_high", "genes"]])
    """
    check_size((adata.n_obs, 1), "adata")
    check_count("n_genes", n_genes, 0)
    keys = groupby, split_by, sample_key
    if len(given := [key for key in keys if key is not None]) > len(set(given)):
        raise ValueError(f"groupby, split_by and sample_key must be different columns, not {listing(given)}.")
    groups = _labels(adata, groupby)
    levels, samples = (None if key is None else _labels(adata, key) for key in (split_by, sample_key))
    compared = groups if levels is None else levels
    position = _position(reference, compared.categories, split_by or groupby, default=None if levels is None else 0)
    x, totals, names, source = _read(adata, layer, use_rep, n_pcs, gene_symbols)
    design = Design(groups.codes, *(None if labels is None else labels.codes for labels in (levels, samples)))
    found = measure(x, totals, design, make_rng(random_state))

    if levels is None:
        index = pd.Index(groups.categories, name=groupby)
    else:
        index = pd.MultiIndex.from_product([groups.categories, levels.categories], names=[groupby, split_by])
    typical, rows = middle(list(found.values())), []
    for group, level in np.ndindex(len(groups.categories), len(index) // len(groups.categories)):
        own = None if position is None else found.get((position, 0) if levels is None else (group, position))
        baseline = typical if position is None else [] if own is None else [own]
        one = found.get((group, level))
        rows.append(_row(one, baseline, names, n_genes, is_reference=one is own))
    table = pd.DataFrame(rows, index=index, columns=COLUMNS)
    if position is None:
        # For a group that varies less than the median group, the genes would only describe that arbitrary group.
        table.loc[table["ratio"] < 1, ["genes", "genes_share"]] = "", np.nan
    table["interval_over"] = over = "cells" if samples is None else "samples"
    _warn_about_missing_values(table, sample_key)
    table = table.drop(columns="n_samples") if samples is None else table
    table.attrs = {
        "source": source,
        "reference": None if position is None else compared.categories.tolist()[position],
        "interval_over": over,
        "uncorrected": UNCORRECTED if totals is None else "",
    }
    return table


def _labels(adata: AnnData, key: str) -> pd.Categorical:
    labels = pd.Categorical(obs_groups(adata, key)).remove_unused_categories()
    if not len(labels.categories):
        raise ValueError(f'obs["{key}"] has no labels: all its values are missing.')
    return labels


def _position(reference: Hashable | None, names: pd.Index, key: str, default: int | None) -> int | None:
    if reference is None:
        return default
    for position, name in enumerate(names):
        if name == reference or str(name) == str(reference):
            return position
    raise KeyError(unknown(f'reference in obs["{key}"] named', reference, names))


def _read(
    adata: AnnData, layer: str | None, use_rep: str | None, n_pcs: int | None, gene_symbols: str | None
) -> tuple[Matrix, np.ndarray | None, pd.Index | None, str]:
    """The matrix, its totals if it holds counts, its genes if its columns are genes, and the name of its slot."""
    asked = use_rep is not None or n_pcs is not None
    if not asked and (counts := find_counts(adata, layer)) is not None:
        logger.info(f"Using the counts in {counts.name}.")
        return counts.x, counts.totals, gene_names(counts.var, gene_symbols), counts.name
    if not asked and any(matrix is not None and matrix.shape[1] > MOST_MARKERS for matrix in (adata.X, adata.raw)):
        raise ValueError(
            "There are no counts, and they cannot be recovered from X or raw. Pass the layer that holds them. Or "
            f'compare a representation, as with use_rep="X_pca"; its {UNCORRECTED} can even reverse the answer.'
        )
    data = choose(adata, use_rep=use_rep, layer=layer, n_pcs=n_pcs)
    logger.warning(
        f"{'Using' if asked else 'Found no counts, so using'} {data.source}: {UNCORRECTED} are not corrected, and "
        "shallower cells can seem more varied. To correct them, pass counts with layer=."
    )
    names = gene_names(adata.var, gene_symbols) if data.source.use_rep == "X" else None
    return data.matrix, None, names, str(data.source)


def _row(
    one: Measured | None, baseline: list[Measured], names: pd.Index | None, n_genes: int, *, is_reference: bool
) -> dict[str, Any]:
    row: dict[str, Any] = {"n_cells": 0, "n_samples": 0, "genes": ""}
    if one is None:
        return row
    row |= {"variance": max(one.variance.value, 0), "n_cells": one.n_cells, "depth": float(one.depth)}
    row["n_samples"] = len(one.variance.replicates)
    if is_reference:
        row |= {"ratio": 1.0, "ratio_low": 1.0, "ratio_high": 1.0}
    elif baseline:
        found = compare(one, baseline, n_genes)
        row |= {"ratio": found.ratio, "ratio_low": found.low, "ratio_high": found.high}
        if names is not None:
            row |= {"genes": ", ".join(map(str, names[found.genes])), "genes_share": found.genes_share}
    return row


def _warn_about_missing_values(table: pd.DataFrame, sample_key: str | None) -> None:
    if (small := table["n_cells"] == 0).any():
        logger.warning(
            f"Too few cells to measure, or to serve as a reference ({MIN_CELLS} are needed): "
            f"{listing(table.index[small], 5)}."
        )
    if (single := table["n_samples"] == 1).any():
        logger.warning(
            f'An interval needs two samples of obs["{sample_key}"] on each side, and there is only one in '
            f"{listing(table.index[single], 5)}. Without sample_key, intervals are over cells."
        )
