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
    """Your own UMAP or t-SNE, with the same arrangement and neighbours, and each population at its size in the data.

    A population's size is that of :func:`areas`. Each island flows smoothly until its populations have their sizes,
    and the islands are then placed so that they do not meet. Populations that lie on top of each other cannot be
    given different sizes. Distances between islands mean no more than they did.

    Parameters
    ----------
    basis
        The 2-D map: `obsm[basis]`, else `obsm["X_" + basis]`. It stays as it is.
    groupby
        The `obs` column of the populations, or a list of columns. By default they are found in the data.
    use_rep, layer, n_pcs
        The data that sizes refer to. The default is what the map was made from.
    geometry
        False skips the decoder, and with it the diagnostic plots.
    key_added
        The map goes to `obsm[key_added]`, and the other slots take that name.
    random_state
        For the samples of cells that are measured.
    device, progress
        Where the decoder examines the cells, and whether a bar shows if that takes long.
    copy
        Return a changed copy instead of working in place.

    Returns
    -------
    None, or the copy. Sets `obsm["X_{key}_resized"]`, and the slots of :func:`geometry` for it.

    Examples
    --------
    >>> scgeom.tl.resize(adata, "umap", groupby="cell_type")
    >>> scgeom.pl.embedding(adata, "umap_resized", color="cell_type")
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
