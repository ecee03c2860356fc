from collections.abc import Sequence

import pandas as pd
from anndata import AnnData

from .._adata.keys import claim_slot, find_slot, key_of, read_coordinates
from .._adata.maps import read_fingerprint, replace_map
from .._adata.options import check_writable, obs_column, tool, writable
from .._adata.origin import read_origin, read_pca
from .._adata.query import read_query
from .._adata.stored_models import stored_encoder
from .._adata.writer import claim, free_column, put, put_column
from ..neighbor.novelty import POOL, Novelty
from ..neighbor.reference import Placed
from ..neighbor.shift import NOTABLE_SHIFT, Shift, directions
from ..ops.arrays.matrix import to_tensor
from ..ops.runtime.device import DeviceLike, resolve_device
from ..ops.runtime.report import logger, warn
from ..ops.search.knn import METRICS


@tool
def ingest(
    adata: AnnData,
    adata_ref: AnnData,
    *,
    basis: str = "geom_ae",
    obs: str | Sequence[str] | None = None,
    use_rep: str | None = None,
    layer: str | None = None,
    integrate: bool = False,
    uncorrected: bool = False,
    key_added: str | None = None,
    device: DeviceLike = "auto",
    copy: bool = False,
) -> AnnData | None:
    """Place new cells on a reference's map, transfer its labels, and find the cells that it has no type for.

    An autoencoder encodes each cell; on any other map a cell goes to where its nearest reference cells crowd.
    Unless `integrate` is set, a cell's place and label do not depend on the other new cells. Novelty and confidence
    do: they allow for a shift that the new populations share, as those of another study do.
    The reference is not changed.

    Parameters
    ----------
    adata
        The new cells, or query. Pass each batch on its own if their shifts differ.
    adata_ref
        The reference, which has the map.
    basis
        The reference's map.
    obs
        Columns of the reference to transfer.
    use_rep
        The query's `obsm` key in the same space as the map's input, as from one scVI model. Without it, the query
        is taken through the reference's steps: normalising, log, scaling and PCA. Genes are matched by name, and if
        the query lacks some, the reference is cut alike.
    layer
        Where the query's counts or expression are. The default is the layer that the reference was made from;
        after the recipe, else `layers["counts"]`; else `X`.
    integrate
        Remove the shift between the query and the reference before placing and labelling. It needs over 30 cells.
        A shift may be biology, such as a treatment, and is removed all the same.
    uncorrected
        For a map that was made after Harmony or scVI: find the neighbours in the reference's `X_pca`, from before
        the correction. This suits new cells that are like some batch of the reference.
    key_added
        The places go to `obsm[key_added]`, as they must if the query has a map of its own under the usual name.
    device
        Where the neighbours are searched for.
    copy
        Return a copy of the query with the results, instead of writing to it.

    Returns
    -------
    `None`, or the copy. It replaces only its own earlier results, and sets:

    `obsm["X_{key}"]`
        The places.
    `obs["{key}_novelty"]`
        Above 1 for a cell that no type of the reference fits, and for 5 to 10% of the others.
    `obs[label]`, `uns["{label}_colors"]`
        Each label, and its colours if the reference has any. If the query has that column already, the name is
        `{label}_transferred`.
    `obs["{label}_confidence"]`
        The share of the neighbours that agree, lowered towards 0 for a novel cell.

    Examples
    --------
    >>> cells = sc.datasets.pbmc68k_reduced()
    >>> reference, query = cells[:500].copy(), cells[500:].copy()
    >>> del query.obsm["X_umap"]
    >>> scgeom.tl.ingest(query, reference, basis="umap", obs="bulk_labels", use_rep="X_pca", integrate=True)
    >>> scgeom.pl.embedding(query, "umap", color="bulk_labels_transferred", reference=reference)
    """
    check_writable(adata, copy=copy)
    if not isinstance(adata_ref, AnnData) or adata_ref is adata:
        raise TypeError("adata_ref must be another AnnData: the one that has the map.")
    where, slot = resolve_device(device), find_slot(adata_ref, basis)
    labels = {
        name: pd.Categorical(obs_column(adata_ref, name)) for name in ([obs] if isinstance(obs, str) else obs or [])
    }
    if uncorrected and use_rep is not None:
        raise ValueError("Pass use_rep= for a space that both data sets share, or uncorrected=True; not both.")
    target, by = claim_slot(adata, slot, key_added, None), f"ingest {key_added}" if key_added else "ingest"
    claim(adata, "obsm", target, by, f'Pass key_added, such as key_added="X_{key_of(slot)}_placed".')
    data, record = (read_pca(adata_ref), {}) if uncorrected else read_origin(adata_ref, slot, use_rep)
    features = read_fingerprint(record).features if record else None
    alike, genes = read_query(adata, adata_ref, data, features, use_rep, layer)
    if integrate and adata.n_obs <= POOL:
        raise ValueError(f"integrate=True needs over {POOL} new cells to find their shift, not {adata.n_obs}. Omit it.")
    metric = record.get("params", {}).get("metric")
    metric = metric if metric in METRICS else "euclidean"
    cells, reference = to_tensor(alike.query), to_tensor(alike.reference)
    shift = Shift.between(cells, reference, where) if len(cells) > POOL else None
    unshifted, shared = (shift.remove(cells, reference), shift.shared) if shift else (cells, 0.0)
    placed = Placed.among(cells, reference, where, metric)
    novelty = Novelty.of(placed, shared, unshifted, reference, genes)
    if integrate:
        placed = Placed.among(*directions(unshifted, reference), where)

    known, encoder = read_coordinates(adata_ref, slot), stored_encoder(record)
    if encoder and encoder.gives(data.matrix, known):
        x = to_tensor(alike.embedded)
        z = encoder(shift.remove(x, to_tensor(data.matrix)) if shift and integrate else x, where)
    else:
        z = placed.position(known)
    votes = {name: placed.vote(label.codes) for name, label in labels.items()}
    if len(cells) >= 10 and (share := (novelty.score > 1).mean()) > 0.5:
        warn(
            f"{share:.0%} of the new cells are unlike the reference. They are of other types, or too few or too much "
            "of one type for a batch effect to be told from that. Their places and labels are unreliable."
        )
    elif shared > NOTABLE_SHIFT and not integrate:
        logger.warning(
            "The new cells share a shift from the reference, such as a batch effect. integrate=True removes it."
        )

    adata = writable(adata, copy=copy)
    replace_map(adata, target, z, by)
    put_column(adata, f"{key_of(target)}_novelty", novelty.score, by, of_map=key_of(target))
    for name, (codes, agreement) in votes.items():
        column = free_column(adata, by, name, f"{name}_transferred")
        put(adata, "obs", column, pd.Categorical.from_codes(codes, dtype=labels[name].dtype), by)
        beside = free_column(adata, by, f"{name}_confidence", f"{column}_confidence")
        put(adata, "obs", beside, (agreement * novelty.fit).astype("float32"), by)
        if f"{name}_colors" in adata_ref.uns:
            adata.uns[f"{column}_colors"] = list(adata_ref.uns[f"{name}_colors"])
    return adata if copy else None
