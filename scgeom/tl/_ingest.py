from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.keys import claim_slot, find_slot, key_of, read_coordinates
from .._adata.maps import read_fingerprint, replace_map
from .._adata.options import check_writable, obs_column, tool, writable
from .._adata.origin import read_origin, read_pca
from .._adata.query import FittedStepError, read_query
from .._adata.stored_models import stored_encoder
from .._adata.whole_counts import find_counts
from .._adata.writer import claim, free_column, put, put_column
from ..neighbor.novelty import POOL, Novelty
from ..neighbor.reference import Placed
from ..neighbor.shift import NOTABLE_SHIFT, Shift, directions
from ..ops.arrays.matrix import take_rows, to_tensor
from ..ops.runtime.device import DeviceLike, resolve_device
from ..ops.runtime.report import logger, warn
from ..ops.search.knn import METRICS
from ..pp import recipe_pbmc

MIN_CELLS_TO_WARN = 10  # the warning that most cells are novel is not given for a smaller query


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
    """Place new cells on a reference's map, transfer its labels, and flag cells of types that the reference lacks.

    On a map from :func:`geom_ae`, the encoder places each cell. On any other map, a cell is placed where its nearest
    reference cells are densest. Unless `integrate` is set, a cell's position and label do not depend on the other
    new cells. Novelty and confidence do: they allow for a shift that all new populations share, such as the batch
    effect between two studies.

    Parameters
    ----------
    adata
        The new cells, or query. If batches differ from the reference in different ways, pass each separately.
    adata_ref
        The reference, which holds the map. It is not changed.
    basis
        The reference's map: `obsm[basis]`, else `obsm["X_" + basis]`.
    obs
        The reference's `obs` column or columns to transfer, such as cell types.
    use_rep
        A key of the query's `obsm` that is in the same space as the map's input, as from one scVI model. By default,
        the reference's normalisation, log, scaling and PCA are applied to the query. Genes are matched by name, and
        those that the query lacks are left out of both. After a step that cannot be repeated, such as
        `sc.pp.regress_out`, both are prepared anew from their counts.
    layer
        The layer of the query's counts or expression. The default is the layer that the reference was made from;
        else `layers["counts"]`, if the reference was made by the recipe; else `X`.
    integrate
        Remove the shift between the query and the reference before placing and labelling the cells. It needs over 30
        cells. The shift is removed even if it is biological, such as the effect of a treatment.
    uncorrected
        For a map that was made after Harmony or scVI: find neighbours in the reference's `X_pca`, from before the
        correction. This suits new cells that resemble one of the reference's batches.
    key_added
        Store the positions in `obsm[key_added]`. This is required if the query has its own map of the same name.
    copy
        Return a changed copy of the query, instead of changing it in place.

    Returns
    -------
    `None`, or the changed copy if `copy=True`. It replaces only its own earlier results, and sets in the query:

    `obsm["X_{basis}"]`
        The positions on the reference's map.
    `obs["{basis}_novelty"]`
        Above 1 for cells that match no type in the reference, and for 5 to 10% of the others.
    `obs[label]`, `uns["{label}_colors"]`
        Each transferred label, and its colours if the reference has them. If the query already has that column, the
        name is `{label}_transferred`.
    `obs["{label}_confidence"]`
        The share of the neighbours that have this label, lowered towards 0 for a novel cell.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> reference, query = adata[:500].copy(), adata[500:].copy()
    >>> del query.obsm["X_umap"]
    >>> scgeom.tl.ingest(query, reference, basis="umap", obs="bulk_labels", use_rep="X_pca")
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
    try:
        prepared, genes = read_query(adata, adata_ref, data, features, use_rep, layer)
    except FittedStepError:
        if (from_counts := _from_counts(adata_ref)) is None:
            raise
        data, record = read_pca(from_counts), {}
        prepared, genes = read_query(adata, from_counts, data, None, use_rep, layer)
    if integrate and adata.n_obs <= POOL:
        raise ValueError(f"integrate=True needs over {POOL} new cells to estimate a batch effect, not {adata.n_obs}.")
    metric = record.get("params", {}).get("metric")
    metric = metric if metric in METRICS else "euclidean"
    cells, reference = to_tensor(prepared.query), to_tensor(prepared.reference)
    shift = Shift.between(cells, reference, where) if len(cells) > POOL else None
    unshifted, shared = (shift.remove(cells, reference), shift.shared) if shift else (cells, 0.0)
    placed = Placed.among(cells, reference, where, metric)
    novelty = Novelty.of(placed, shared, unshifted, reference, genes)
    if integrate:
        placed = Placed.among(*directions(unshifted, reference), where)

    known, encoder = read_coordinates(adata_ref, slot), stored_encoder(record)
    if encoder and encoder.gives(data.matrix, known):
        x = to_tensor(prepared.embedded)
        z = encoder(shift.remove(x, to_tensor(data.matrix)) if shift and integrate else x, where)
    else:
        z = placed.position(known)
    votes = {name: placed.vote(label.codes) for name, label in labels.items()}
    if len(cells) >= MIN_CELLS_TO_WARN and (share := (novelty.score > 1).mean()) > 0.5:
        warn(
            f"{share:.0%} of the new cells are unlike the reference. Either they are other cell types, or the query "
            "has too few cells or cell types to estimate its batch effect. Their positions and labels are unreliable."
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
        confidence = free_column(adata, by, f"{name}_confidence", f"{column}_confidence")
        put(adata, "obs", confidence, (agreement * novelty.fit).astype("float32"), by)
        if f"{name}_colors" in adata_ref.uns:
            adata.uns[f"{column}_colors"] = list(adata_ref.uns[f"{name}_colors"])
    return adata if copy else None


def _from_counts(reference: AnnData) -> AnnData | None:
    """The reference's cells after the recipe, whose steps can be repeated on new cells. None if it has no counts."""
    if (counts := find_counts(reference, None)) is None:
        return None
    logger.info(f"The reference's steps cannot be repeated, so cells are matched in a new PCA of {counts.name}.")
    cells = AnnData(take_rows(counts.x, np.arange(reference.n_obs)), var=counts.var[[]])
    recipe_pbmc(cells)
    return cells
