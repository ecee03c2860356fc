import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.keys import find_slot, key_of, read_coordinates
from .._adata.maps import StoredMap, read_map, read_record
from .._adata.options import tool
from .._adata.origin import recorded_source, report_earlier_input
from .._adata.populations import GroupBy, read_groups
from .._adata.representation import choose
from .._adata.scaled import mention_scaled_genes
from ..geometry.areas import cell_areas, group_shares
from ..geometry.manifold import Manifold
from ..ops.arrays.matrix import take_rows
from ..ops.runtime.report import logger
from ..ops.runtime.threads import one_thread
from ..ops.validation.checks import RandomState, check_size, make_rng
from ..populations.measure import compare_sizes
from ..spectral.components import column_moments
from ._tables import SizeTable

MEASURES = ("shown", "size", "decoded", "ratio")


@tool
def areas(
    adata: AnnData,
    groupby: GroupBy,
    basis: str = "geom_ae",
    *,
    split_by: str | None = None,
    use_rep: str | None = None,
    layer: str | None = None,
    n_pcs: int | None = None,
    random_state: RandomState = 0,
) -> pd.DataFrame:
    """Compare each group's size on a map with its size in the data: is this cluster really that large?

    A group's size is the typical area of a triangle between three of its cells, leaving out the outermost tenth of
    the cells. It does not depend on the number of cells, nor on other groups that overlap it. A group with separate
    parts is measured part by part. Sizes do depend on the representation and on sequencing depth; to compare
    conditions free of both, use :func:`heterogeneity`. :func:`scgeom.pl.areas` plots the result.

    Parameters
    ----------
    groupby
        The `obs` column of the groups, such as cell types, or a list of columns.
    basis
        The 2-D map: `obsm[basis]`, else `obsm["X_" + basis]`. It needs no :func:`geometry`.
    split_by
        Another `obs` column, such as the condition. Each group then gets a row for each of its levels.
    use_rep
        The data in which sizes are measured: a key of `obsm`, or "X". The default is what the map was made from.
    random_state
        The seed for the confidence intervals, and for subsampling groups of over 10,000 cells.

    Returns
    -------
    A :class:`pandas.DataFrame` with a row for each group, and a row "NA" for unlabelled cells. Groups of under 10
    cells get NaN. `attrs["space"]` names the data, and `adata` is not changed. The columns are:

    `cells`, `shown`, `size`
        The group's share of the cells, of the size on the map, and of the size in the data. Each sums to 1.
    `ratio`
        `shown` over `size`, relative to the average cell. Above 1, the map draws the group too large.
    `decoded`
        The group's share of the area on the decoder's surface; NaN if the map has no geometry. This is the true
        area only where the data is a thin sheet. In noisy data it grows with the number of cells and differs
        between maps, and its interval holds only for this decoder.
    `variance_explained`
        The share of the group's variance that the decoder explains. Near 1, the data is a thin sheet there.
    `{column}_low`, `{column}_high`
        95% confidence intervals, for other cells of the same samples on the same map.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> table = scgeom.tl.areas(adata, "bulk_labels", "umap")
    >>> too_large = table[table["ratio_low"] > 1]
    """
    slot, groups, rng = find_slot(adata, basis), read_groups(adata, groupby, split_by), make_rng(random_state)
    fitted = "summary" in (read_record(adata, slot) or {}) or f"{key_of(slot)}_logdet" in adata.obs
    stored, z = read_map(adata, basis) if fitted else None, read_coordinates(adata, slot)
    if z.shape[1] != 2:
        raise ValueError(f'Areas need a 2-D map, but "{key_of(slot)}" is {z.shape[1]}-D. Use scgeom.pl.det_heatmap.')
    check_size(z.shape, "The map")
    if stored is not None and use_rep is None and layer is None and stored.fingerprint.read_input(adata) is None:
        logger.warning(f"{stored.source} is gone or has lost genes, so sizes in the data are unknown. Pass use_rep=.")
        x, source = None, stored.source
    else:
        data = choose(adata, use_rep=use_rep, layer=layer, n_pcs=n_pcs, recorded=recorded_source(adata, slot))
        x, source = data.matrix, data.source
        mention_scaled_genes(adata, source)
        if stored is None:
            report_earlier_input(adata, slot, data)
    with one_thread():
        columns = compare_sizes(z, x, groups.codes, rng)
        columns |= _decoded(adata, stored if stored and stored.source == source else None, groups.codes, rng)
    order = [measure + end for end in ("", "_low", "_high") for measure in MEASURES]
    table = SizeTable({"cells": np.bincount(groups.codes) / len(z)}, index=groups.index)
    table[[*order, "variance_explained"]] = np.column_stack([columns[name] for name in (*order, "variance_explained")])
    table.attrs = {"space": str(source), "basis": key_of(slot)}
    return table


def _decoded(
    adata: AnnData, stored: StoredMap | None, codes: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    shares, explained = np.full((3, codes.max() + 1), np.nan), np.full(codes.max() + 1, np.nan)
    if stored is not None:
        shares = group_shares(cell_areas(Manifold(stored.decoder, stored.coordinates), codes), codes, rng)
        x = stored.unchanged_input(adata)
        for code in np.flatnonzero(np.bincount(codes) > 2) if x is not None else ():
            rows = np.flatnonzero(codes == code)
            if variance := column_moments(take_rows(x, rows))[1].sum():
                explained[code] = max(0, 1 - np.mean(stored.columns["residual"][rows].astype(float) ** 2) / variance)
    return dict(zip(("decoded", "decoded_low", "decoded_high"), shares)) | {"variance_explained": explained}
