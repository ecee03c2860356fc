from collections.abc import Sequence

import pandas as pd
from anndata import AnnData

from .._adata.keys import find_slot, key_of, read_coordinates
from .._adata.maps import clear_map
from .._adata.options import check_writable, obs_column, tool, writable
from .._adata.origin import read_origin, read_pca
from .._adata.query import query_matrix
from .._adata.stored_models import autoencoder
from ..neighbor.reference import Placed
from ..ops.device import DeviceLike, resolve_device
from ..ops.knn import METRICS
from ..ops.matrix import to_tensor
from ..ops.report import logger, warn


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
    device: DeviceLike = "auto",
    copy: bool = False,
) -> AnnData | None:
    """Place new cells on a reference's map, and transfer its labels. This corrects no batch effect.

    An autoencoder encodes each cell; on any other map a cell goes to where its nearest reference cells crowd.
    A cell's place does not depend on the other new cells, and the reference is not changed.

    Sets `obsm["X_{key}"]`, and `obs["{key}_novelty"]`, which is above 1 for a cell that is stranger than 95% of the
    reference's own; in a batch of over 30 cells it also draws on the new cells most like it.
    For each label it sets `obs[label]`, or `obs["{label}_transferred"]` if the query has that column already,
    and `obs["{label}_confidence"]`, the share of the neighbours that agree.

    Parameters
    ----------
    obs
        Columns of the reference to transfer.
    use_rep
        The query's `obsm` key in the same space as the map's input, as from one scVI model. Without it, the query
        is taken to the reference's PCA: from counts if that came from :func:`scgeom.pp.recipe_pbmc`, and
        otherwise from `X`, if it can be shown to be processed alike. Genes are matched by name.
    layer
        Where the query's counts or expression are. For counts, the default is `layers["counts"]` if there is one.
    uncorrected
        For a map that was made after Harmony or scVI: find the neighbours in the reference's `X_pca`, from before
        the correction. This suits new cells that are like some batch of the reference; others come out as novel.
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
    data, record = (read_pca(adata_ref), {}) if uncorrected else read_origin(adata_ref, slot, use_rep)
    x, reference = query_matrix(adata, adata_ref, data.source, use_rep, layer), to_tensor(data.matrix)
    if x.shape[1] != reference.shape[1]:
        raise ValueError(
            f"The map was made from {reference.shape[1]} columns of {data.source}, but the query has {x.shape[1]}."
        )
    metric = record.get("params", {}).get("metric")
    placed = Placed.among(to_tensor(x), reference, where, metric if metric in METRICS else "euclidean")
    if "encoder" in record:
        z = autoencoder(adata_ref, slot).set_params(device=where).transform(x)
    else:
        z = placed.position(read_coordinates(adata_ref, slot))
    columns = {f"{key_of(slot)}_novelty": (novelty := placed.novelty())}
    for name, label in labels.items():
        codes, confidence = placed.vote(label.codes)
        # A column that an earlier call transferred is replaced; the user's own is kept.
        own = name in adata.obs and (f"{name}_confidence" not in adata.obs or f"{name}_transferred" in adata.obs)
        columns[f"{name}_transferred" if own else name] = pd.Categorical.from_codes(codes, dtype=label.dtype)
        columns[f"{name}_confidence"] = confidence.astype("float32")
    logger.info("Placing new cells corrects no batch effect.")
    if len(x) >= 10 and (share := (novelty > 1).mean()) > 0.5:
        warn(
            f"{share:.0%} of the new cells are unlike the reference: they are of other types, or differ by a batch "
            "effect, which ingest does not correct. Their places and labels are unreliable."
        )

    adata = writable(adata, copy=copy)
    clear_map(adata, slot)
    adata.obsm[slot] = z
    for name, values in columns.items():
        adata.obs[name] = values
    return adata if copy else None
