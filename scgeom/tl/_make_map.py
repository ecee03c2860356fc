"""What all mapping tools do: fit an estimator, compute its map's geometry, and write both."""

from typing import Any

import numpy as np
from anndata import AnnData

from .._adata.keys import claim_slot, claim_uns
from .._adata.maps import claim_geometry, map_record, replace_map, write_record
from .._adata.options import plain, writable
from .._adata.representation import Representation
from .._adata.scaled import mention_scaled_genes
from ..autoencoder import GeometricAutoencoder
from ..base import DRModule
from ..geometry.fit import check_spans
from ..neighbor import TSNE, UMAP
from ..ops.arrays.matrix import to_numpy
from ..ops.runtime.device import resolve_device
from ..ops.validation.checks import check_count, check_finite
from ._geometry import examine, fit_geometry

SCANPY_PARAMS = {
    UMAP: ("a", "b", "random_state"),
    TSNE: ("perplexity", "early_exaggeration", "learning_rate", "metric"),
}


def make_map(
    adata: AnnData,
    model: Any,
    data: Representation,
    method: str,
    key_added: str | None,
    *,
    geometry: bool,
    copy: bool,
    settings: dict[str, Any] | None = None,
    **given: Any,
) -> AnnData | None:
    """Fit `model`, then write its map. `settings` are the decoder's, and by default the model's own."""
    settings = settings or model.get_params()
    where, slot = resolve_device(settings["device"]), claim_slot(adata, f"X_{method}", key_added, data.source)
    if type(model) in SCANPY_PARAMS:
        claim_uns(adata, key_added or method)
    if geometry:
        claim_geometry(adata, slot, "Pass another key_added, or rename that column.")
    own_decoder = isinstance(model, GeometricAutoencoder) and model.storable
    if geometry and not own_decoder:
        dims = getattr(model, "n_components", 2)
        check_spans(data.matrix, check_count("n_components", dims) if isinstance(dims, int) else 1)
    if geometry or own_decoder:
        mention_scaled_genes(adata, data.source)
    z = _fit(model, data, given)
    fitted, parts = None, {}
    if own_decoder:
        fitted = examine(model.decoder_, model.history_, z, data.matrix, where, settings["progress"])
        parts = {"encoder": model.encoder_.to_arrays()}
    elif geometry:
        fitted = fit_geometry(z, data.matrix, settings["random_state"], where, settings["progress"])
    params = model.get_params(deep=False) if hasattr(model, "get_params") else {}
    params = {name: getattr(model, f"{name}_", value) for name, value in params.items()}
    record = map_record(adata, slot, z, data, fitted, {"method": method, "params": params} | parts)

    adata = writable(adata, copy=copy)
    replace_map(adata, slot, z, "map")
    write_record(adata, record, fitted)
    if type(model) in SCANPY_PARAMS:
        entry: dict[str, Any] = {"params": plain({name: params[name] for name in SCANPY_PARAMS[type(model)]})}
        if isinstance(model, TSNE):
            entry = {"params": entry["params"] | data.source.to_record(), "kl_divergence": model.kl_divergence_}
        adata.uns[key_added or method] = entry
    if geometry or given.get("graph") is None:  # with a given graph, the PCs served only for the initialisation
        data.store(adata)
    return adata if copy else None


def _fit(model: Any, data: Representation, given: dict[str, Any]) -> np.ndarray:
    # Another library gets a plain copy, which it may change.
    x = data.matrix if isinstance(model, DRModule) else to_numpy(data.matrix).copy()
    z, name = to_numpy(model.fit_transform(x, **given)).copy(), f"The result of {type(model).__name__}"
    if z.ndim != 2 or len(z) != x.shape[0]:
        raise ValueError(f"{name} has shape {z.shape}, not one row for each of the {x.shape[0]} cells.")
    check_finite(z, name)
    return z
