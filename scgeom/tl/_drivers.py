from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata import inspection
from .._adata.covariates import as_covariate, measured_covariates, most_complete_counts, usable_columns
from .._adata.keys import find_slot, key_of, read_coordinates
from .._adata.options import check_writable, tool, unknown, writable
from .._adata.origin import recorded_source
from .._adata.populations import GroupBy, read_groups
from .._adata.representation import choose
from .._adata.writer import put_column
from ..drivers.counts import LOG_NORMALIZE, Counts
from ..drivers.layout import MOST_CELLS, Layout
from ..drivers.shares import map_shares
from ..drivers.splits import choose_partners, describe_splits, find_regions
from ..ops.arrays.matrix import random_rows, take_rows, to_numpy
from ..ops.runtime.threads import one_thread
from ..ops.validation.checks import RandomState, check_size, make_rng
from ..resize.islands import find_islands
from ._tables import DriverTable


class Drivers(NamedTuple):
    """The table, and the covariates and region of every cell."""

    table: DriverTable
    covariates: pd.DataFrame
    regions: pd.Categorical


@tool
def drivers(
    adata: AnnData,
    basis: str = "geom_ae",
    *,
    covariates: str | Sequence[str] | None = None,
    groupby: GroupBy | None = None,
    use_rep: str | None = None,
    layer: str | None = None,
    gene_symbols: str | None = None,
    random_state: RandomState = 0,
) -> pd.DataFrame:
    """Find what shapes a map: how much of it each covariate explains, and what distinguishes its regions.

    A covariate that follows the map need not be its cause: cell types differ in sequencing depth, for example. Look
    closer at one that follows the map *within* populations, or that alone separates two regions. Up to 5,000 cells
    are measured. :func:`scgeom.pl.drivers` plots the result.

    Parameters
    ----------
    basis
        The map: `obsm[basis]`, else `obsm["X_" + basis]`. It needs no :func:`geometry`.
    covariates
        `obs` columns, or any of "depth", "detected_genes", "mito_share", "ribo_share", "S_score" and "G2M_score",
        which are computed from the counts (the last four need human or mouse genes). The default is all of these,
        and each of your `obs` columns that varies and has at most 200 categories.
    groupby
        The `obs` column of the populations, such as cell types. By default they are found by clustering the data.
    use_rep
        The data in which populations are found and compared. The default is what the map was made from.
    layer
        The layer of expression values. The default is whichever of `raw`, the counts and `X` has the most genes.
    gene_symbols
        The `var` column of gene symbols. By default it is detected.
    random_state
        The seed for subsampling the cells, and for the permutations.

    Returns
    -------
    A :class:`pandas.DataFrame` with a row for each covariate, the strongest first:

    `explained`, `between`, `within`
        The share of the map's variance that the covariate explains: in total, between the populations' centres,
        and within populations.
    `chance`, `chance_between`, `chance_within`
        The values that a permuted covariate exceeds once in 20 times.
    `neighbors`
        How well neighbours on the map agree in the covariate: 0 by chance, and 1 at most.

    Sets `obs["{basis}_region"]`. A region is a population, or one of its separate patches on the map.
    The table's attribute `splits` has a row for each region:

    `n_cells`, `versus`
        Its number of cells, and the region that it is compared with: the same population in another patch, or else
        the most similar region. The largest region of an island is compared with another island.
    `covariate`, `separation`, `here`, `there`
        The covariate that separates the two, how well (0 to 1), and its typical value in each.
    `genes_up`, `genes_down`
        The genes that are higher and lower in this region.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> table = scgeom.tl.drivers(adata, "umap", covariates=["n_counts", "percent_mito", "phase"])
    >>> print(table)
    """
    check_writable(adata, copy=False)
    slot = find_slot(adata, basis)
    found = find_drivers(adata, slot, covariates, groupby, use_rep, layer, gene_symbols, random_state)
    put_column(writable(adata, copy=False), f"{key_of(slot)}_region", found.regions, "drivers", of_map=key_of(slot))
    return found.table


def find_drivers(
    adata: AnnData,
    slot: str,
    names: str | Sequence[str] | None,
    groupby: GroupBy | None,
    use_rep: str | None,
    layer: str | None,
    gene_symbols: str | None,
    random_state: RandomState,
) -> Drivers:
    z, rng = read_coordinates(adata, slot), make_rng(random_state)
    check_size(z.shape, "The map")
    groups = None if groupby is None else read_groups(adata, groupby).codes
    data = choose(adata, use_rep=use_rep, layer=None, n_pcs=None, recorded=recorded_source(adata, slot))
    rows = random_rows(len(z), MOST_CELLS, rng)
    with one_thread():
        counts = _read_counts(adata, layer, gene_symbols)
        covariates = _read_covariates(adata, counts, [names] if isinstance(names, str) else names)
        on_map, in_data = Layout(z[rows]), Layout(to_numpy(take_rows(data.matrix, rows)))
        populations = in_data.populations if groups is None else np.unique(groups[rows], return_inverse=True)[1]
        table = DriverTable(map_shares(on_map, populations, covariates.iloc[rows], rng))
        islands = find_islands(z)[rows] if z.shape[1] == 2 else np.zeros(len(rows), dtype=int)
        regions = find_regions(on_map.points, islands, populations)
        logs, genes = (None, np.zeros(0)) if counts is None else (LOG_NORMALIZE(counts.of_rows(rows)), counts.symbols)
        partners = choose_partners(regions, islands, populations, in_data.points)
        splits = describe_splits(regions, partners, covariates.iloc[rows], logs, genes, rng)
        regions = regions if len(rows) == len(z) else regions[on_map.closest(z)]
    splits.insert(0, "n_cells", np.bincount(regions, minlength=len(splits))[: len(splits)])
    # Plain lists: pandas compares and copies `attrs` in many operations.
    table.attrs = {"basis": key_of(slot), "splits": splits.reset_index().to_dict("list")}
    return Drivers(table, covariates, pd.Categorical.from_codes(regions, list(splits.index) or ["0"]))


def _read_counts(adata: AnnData, layer: str | None, gene_symbols: str | None) -> Counts | None:
    layers = [layer] if layer is not None else dict.fromkeys([inspection.counts_layer(adata), None])
    matrices = [inspection.read_expression(adata, name, use_raw=False, gene_symbols=gene_symbols) for name in layers]
    return most_complete_counts([*matrices, None if layer else inspection.read_all_genes(adata, gene_symbols)])


def _read_covariates(adata: AnnData, counts: Counts | None, names: Sequence[str] | None) -> pd.DataFrame:
    """An `obs` column takes precedence over a computed covariate of the same name."""
    if names is None:
        computed = measured_covariates(adata, counts)
        return computed.loc[:, computed.nunique() > 1].assign(**usable_columns(adata))
    if not len(names):
        raise ValueError("Name at least one covariate, or leave out covariates= for all.")
    computed = pd.DataFrame() if set(names) <= set(adata.obs) else measured_covariates(adata, counts)
    for name in names:
        if name not in adata.obs and name not in computed:
            raise KeyError(unknown("covariate", name, [*computed, *adata.obs]))
    return pd.DataFrame(
        {name: as_covariate(adata.obs[name]) if name in adata.obs else computed[name] for name in names}
    )
