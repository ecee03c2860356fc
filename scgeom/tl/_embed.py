from typing import Any

import numpy as np
from anndata import AnnData

from .._adata.keys import claim_slot, claim_uns
from .._adata.maps import Geometry, write_map
from .._adata.options import check_writable, plain, tool, writable
from .._adata.representation import Representation, choose
from ..autoencoder import GeometricAutoencoder
from ..base import DRModule
from ..geometry.fit import check_spans
from ..neighbor import TSNE, UMAP
from ..ops.checks import RandomState, check_count, check_finite
from ..ops.device import DeviceLike, resolve_device
from ..ops.matrix import to_numpy
from ._geometry import fit_geometry

SCANPY_PARAMS = {
    UMAP: ("a", "b", "random_state"),
    TSNE: ("perplexity", "early_exaggeration", "learning_rate", "metric"),
}


@tool
def embed(
    adata: AnnData,
    estimator: Any,
    *,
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
    """Map the cells with any object that has `fit_transform`, ours or another library's, and fit the geometry.

    Sets `obsm["X_{key}"]` and the slots of :func:`geometry`. The key is the estimator's class name in lower
    case, such as "pacmap". The estimator is fitted in place.

    Parameters
    ----------
    use_rep, layer, n_pcs, key_added
        As in :func:`geom_ae`.
    geometry
        False skips the decoder, and with it the diagnostic plots.
    random_state, device, progress
        For the decoder; the estimator has its own.
    """
    if isinstance(estimator, type) or not hasattr(estimator, "fit_transform"):
        raise TypeError(f"embed takes an estimator with fit_transform, such as scgeom.PaCMAP(), not {estimator!r}.")
    check_writable(adata, copy=copy)
    method = "geom_ae" if isinstance(estimator, GeometricAutoencoder) else type(estimator).__name__.lower()
    if method == "pca" and key_added is None and "X_pca" in adata.obsm:
        raise ValueError('The map would replace obsm["X_pca"]. Pass key_added, such as key_added="X_pca_map".')
    data = choose(adata, use_rep=use_rep, layer=layer, n_pcs=n_pcs)
    settings = {"random_state": random_state, "device": device, "progress": progress}
    return make_map(adata, estimator, data, method, key_added, geometry=geometry, copy=copy, settings=settings)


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
    where, slot = resolve_device(settings["device"]), claim_slot(adata, method, key_added, data.source)
    if type(model) in SCANPY_PARAMS:
        claim_uns(adata, key_added)
    own_decoder = isinstance(model, GeometricAutoencoder) and model.storable
    if geometry and not own_decoder:
        dims = getattr(model, "n_components", 2)
        check_spans(data.matrix, check_count("n_components", dims) if isinstance(dims, int) else 1)
    z = _fit(model, data, given)
    fitted, parts = None, {}
    if own_decoder:
        fitted = Geometry(model.decoder_, model.decoder_.to(where).examine(z, data.matrix), model.history_)
        parts = {"encoder": model.encoder_.to_arrays()}
    elif geometry:
        fitted = fit_geometry(z, data.matrix, settings["random_state"], where, settings["progress"])
    params = model.get_params(deep=False) if hasattr(model, "get_params") else {}
    params = {name: getattr(model, f"{name}_", value) for name, value in params.items()}

    adata = writable(adata, copy=copy)
    write_map(adata, slot, z, method=method, params=params, source=data.source, geometry=fitted, model=parts)
    if type(model) in SCANPY_PARAMS:
        entry: dict[str, Any] = {"params": plain({name: params[name] for name in SCANPY_PARAMS[type(model)]})}
        if isinstance(model, TSNE):
            entry = {"params": entry["params"] | data.source.to_record(), "kl_divergence": model.kl_divergence_}
        adata.uns[key_added or method] = entry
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
