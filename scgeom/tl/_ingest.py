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
from ..neighbor.reference import Placed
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
    uncorrected: bool = False,
    key_added: str | None = None,
    device: DeviceLike = "auto",
    copy: bool = False,
) -> AnnData | None:
    """Place new cells on a reference's map, and transfer its labels. This corrects no batch effect.

    An autoencoder encodes each cell; on any other map a cell goes to where its nearest reference cells crowd.
    A cell's place does not depend on the other new cells, and the reference is not changed.

    Sets `obsm["X_{key}"]`, and `obs["{key}_novelty"]`, which is above 1 for a cell that is stranger than 95% of the
    reference's own; in a batch of over 30 cells it also draws on the new cells most like it.
    For each label it sets `obs[label]`, or `obs["{label}_transferred"]` if the query has that column already,
    and `obs["{label}_confidence"]`, the share of the neighbours that agree. It replaces only its own earlier results.

    Parameters
    ----------
    obs
        Columns of the reference to transfer.
    use_rep
        The query's `obsm` key in the same space as the map's input, as from one scVI model. Without it, the query
        is taken through the reference's steps: normalising, log, scaling and PCA. Genes are matched by name, and if
        the query lacks some, the reference is cut alike.
    layer
        Where the query's counts or expression are. The default is the layer that the reference was made from;
        after the recipe, else `layers["counts"]`; else `X`.
    uncorrected
        For a map that was made after Harmony or scVI: find the neighbours in the reference's `X_pca`, from before
        the correction. This suits new cells that are like some batch of the reference; others come out as novel.
    key_added
        The places go to `obsm[key_added]`, as they must if the query has a map of its own under the usual name.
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
    x, cells, reference = read_query(adata, adata_ref, data, features, use_rep, layer)
    metric = record.get("params", {}).get("metric")
    placed = Placed.among(to_tensor(cells), to_tensor(reference), where, metric if metric in METRICS else "euclidean")
    known, encoder = read_coordinates(adata_ref, slot), stored_encoder(record)
    z = encoder(x, where) if encoder and encoder.gives(data.matrix, known) else placed.position(known)
    novelty, votes = placed.novelty(), {name: placed.vote(label.codes) for name, label in labels.items()}
    logger.info("Placing new cells corrects no batch effect.")
    if len(x) >= 10 and (share := (novelty > 1).mean()) > 0.5:
        warn(
            f"{share:.0%} of the new cells are unlike the reference: they are of other types, or differ by a batch "
            "effect, which ingest does not correct. Their places and labels are unreliable."
        )

    adata = writable(adata, copy=copy)
    replace_map(adata, target, z, by)
    put_column(adata, f"{key_of(target)}_novelty", novelty, by, of_map=key_of(target))
    for name, (codes, confidence) in votes.items():
        column = free_column(adata, by, name, f"{name}_transferred")
        put(adata, "obs", column, pd.Categorical.from_codes(codes, dtype=labels[name].dtype), by)
        beside = free_column(adata, by, f"{name}_confidence", f"{column}_confidence")
        put(adata, "obs", beside, confidence.astype("float32"), by)
    return adata if copy else None
