import pandas as pd
from anndata import AnnData

from .._adata.keys import claim_slot, find_slot, key_of, read_coordinates
from .._adata.maps import claim_geometry, map_record, replace_map, write_record
from .._adata.options import check_writable, tool, writable
from .._adata.origin import recorded_source, report_earlier_input
from .._adata.populations import GroupBy, read_groups
from .._adata.representation import choose
from .._adata.scaled import mention_scaled_genes
from ..ops.runtime.device import DeviceLike, resolve_device
from ..ops.validation.checks import RandomState, make_rng
from ..resize import resize_map
from ._geometry import fit_geometry


@tool
def resize(
    adata: AnnData,
    basis: str = "umap",
    *,
    groupby: GroupBy | None = None,
    use_rep: str | None = None,
    layer: str | None = None,
    n_pcs: int | None = None,
    geometry: bool = True,
    key_added: str | None = None,
    random_state: RandomState = 0,
    device: DeviceLike = "auto",
    progress: bool = True,
    copy: bool = False,
) -> AnnData | None:
    """Redraw a UMAP or t-SNE so that each population has its size in the data, keeping the arrangement.

    Sizes are those of :func:`areas`. Each island (a separate patch of the map) is deformed smoothly until its
    populations have their sizes, and the islands are then moved so that they do not overlap. Populations that lie on
    top of each other cannot be given different sizes. Distances between islands mean no more than they did before.

    Parameters
    ----------
    basis
        The 2-D map: `obsm[basis]`, else `obsm["X_" + basis]`. It is not changed.
    groupby
        The `obs` column of the populations, or a list of columns. By default they are found by clustering the data.
    use_rep
        The data in which sizes are measured: a key of `obsm`, or "X". The default is what the map was made from.
    geometry
        Also run :func:`geometry` on the new map, which the plots of distortion need.
    random_state
        The seed for subsampling the cells, and for fitting the decoder.
    device
        Where :func:`geometry` computes the distortion at each cell: "auto", "cpu", "cuda", "cuda:N" or "mps". The
        resizing itself runs on the CPU.
    progress
        Show a progress bar if computing that distortion takes over three seconds.

    Returns
    -------
    `None`, or the changed copy if `copy=True`. Sets `obsm["X_{basis}_resized"]`, and the slots of :func:`geometry`.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.resize(adata, "umap", groupby="bulk_labels")
    >>> scgeom.pl.embedding(adata, "umap_resized", color="bulk_labels")
    """
    check_writable(adata, copy=copy)
    where, original = resolve_device(device), find_slot(adata, basis)
    z = read_coordinates(adata, original)
    if z.shape[1] != 2:
        raise ValueError(f'Resizing needs a 2-D map, but "{key_of(original)}" is {z.shape[1]}-D.')
    labels = None if groupby is None else read_groups(adata, groupby).named_codes
    data = choose(adata, use_rep=use_rep, layer=layer, n_pcs=n_pcs, recorded=recorded_source(adata, original))
    slot = claim_slot(adata, f"X_{key_of(original)}_resized", key_added, data.source)
    if slot == original:
        raise ValueError(f'The resized map would replace obsm["{original}"]. Pass another key_added.')
    if geometry:
        claim_geometry(adata, slot, "Pass another key_added, or rename that column.")
    report_earlier_input(adata, original, data)
    mention_scaled_genes(adata, data.source)
    z = resize_map(z, data.matrix, labels, make_rng(random_state))
    fitted = fit_geometry(z, data.matrix, random_state, where, progress) if geometry else None
    params = {
        "basis": original,
        "groupby": ", ".join(pd.Series(groupby, dtype=str)) or None,
        "random_state": random_state,
    }
    record = map_record(adata, slot, z, data, fitted, {"method": "resize", "params": params})

    adata = writable(adata, copy=copy)
    replace_map(adata, slot, z, "map")
    write_record(adata, record, fitted)
    data.store(adata)
    return adata if copy else None
