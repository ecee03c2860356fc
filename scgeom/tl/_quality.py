from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._adata.keys import find_slots, key_of, read_coordinates
from .._adata.options import check_writable, obs_groups, tool, writable
from .._adata.origin import current_geometry, report_earlier_input, shared_source
from .._adata.representation import choose
from .._adata.source import Source
from .._adata.writer import put_column
from ..ops.runtime.report import logger
from ..quality import mean_rank, score_maps


@tool
def quality(
    adata: AnnData,
    basis: str | Sequence[str] = "geom_ae",
    *,
    rows: Any = None,
    labels: Any = None,
    use_rep: str | None = None,
    layer: str | None = None,
    n_pcs: int | None = None,
) -> pd.DataFrame:
    """How faithful are these maps? All are measured against one representation.

    Sets `obs["{key}_recall"]`: the share of each cell's 15 nearest neighbours that the map keeps.

    Parameters
    ----------
    rows
        The cells whose pairs are measured, as positions or a mask. The default is a fixed random 10%, but at
        least 2,000 and at most 7,000. Scores depend on that number; time grows with its square.
    labels
        An `obs` column, or a label for each cell.
    use_rep, layer, n_pcs
        The data. The default is what the first map with a record was made from, else as in :func:`geom_ae`.

    Returns
    -------
    A row for each map. Higher is better: `knn` (recall of 10 to 200 neighbours among `rows`), `knn15` (of 15 among
    all cells), `trust`, `spearman` (of distances), and with labels `knn_accuracy`, `silhouette` and `ari` (of
    HDBSCAN). Lower is better: `kl_0.1` and `kl_100` (of densities), `stress`, `stress_fit` (after the best
    rescaling), `logdet_var` and the median `anisotropy` (NaN without a geometry for this data), and with several
    maps their `mean_rank` over the paper's six metrics.
    """
    check_writable(adata, copy=False)
    slots = find_slots(adata, basis)
    maps = [read_coordinates(adata, slot) for slot in slots]
    labels = obs_groups(adata, labels) if isinstance(labels, str) else labels
    labels = None if labels is None else pd.Series(labels).to_numpy(dtype=object, na_value=None)
    recorded = shared_source(adata, slots) if use_rep is None and layer is None else None
    data = choose(adata, use_rep=use_rep, layer=layer, n_pcs=n_pcs, recorded=recorded)
    for slot in slots:
        report_earlier_input(adata, slot, data)
    scored = score_maps(data.matrix, maps, rows, labels=labels)
    names = [basis] if isinstance(basis, str) else list(basis)
    records = [result.metrics | _evenness(adata, slot, data.source) for slot, result in zip(slots, scored)]
    table = pd.DataFrame(records, index=pd.Index(names, name="basis"))
    if len(slots) > 1:
        table["mean_rank"] = mean_rank(records)

    adata = writable(adata, copy=False)
    for slot, result in zip(slots, scored):
        put_column(adata, f"{key_of(slot)}_recall", result.recall, "quality", of_map=key_of(slot))
    data.store(adata)
    return table


def _evenness(adata: AnnData, slot: str, source: Source) -> dict[str, float]:
    stored, key = current_geometry(adata, slot), key_of(slot)
    if stored is None or stored.source != source:
        if f"{key}_logdet" in adata.obs:
            logger.warning(
                f'The geometry of "{key}" is of another map or other data. Make the map again, or run '
                f'scgeom.tl.geometry(adata, "{slot}").'
            )
        return {"logdet_var": np.nan, "anisotropy": np.nan}
    return {
        "logdet_var": float(adata.obs[f"{key}_logdet"].var()),
        "anisotropy": float(adata.obs[f"{key}_anisotropy"].median()),
    }
