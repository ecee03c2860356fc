from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from anndata import AnnData

from .._adata.keys import find_slot, key_of, read_coordinates
from .._adata.maps import read_map
from .._adata.options import tool
from .._adata.source import obsm_matrix
from ..ops.arrays.matrix import to_numpy
from ._cells import draw_map
from ._figure import Drawn


@tool
def embedding(
    adata: AnnData,
    basis: str = "geom_ae",
    *,
    color: str | Sequence[str] | None = None,
    split_by: str | None = None,
    mark_worst: float = 0,
    **kwargs: Any,
) -> Drawn:
    """Draw the cells of any map at equal aspect. Cells whose coordinates are NaN are left out, as in scanpy.

    Parameters
    ----------
    color
        `obs` columns or genes, a panel each.
    split_by
        An `obs` column: a panel for each of its groups, on the same axes and colour scale.
    mark_worst
        Cross out this share of the cells: those that the decoder explains worst.
    **kwargs
        The keywords of :func:`scanpy.pl.embedding`, such as `groups`, `mask_obs`, `palette`, `ax`, `show`
        and `return_fig`. `save` takes the path of the file to write.
    """
    slot, stored = find_slot(adata, basis), None
    if mark_worst:
        stored = read_map(adata, basis)
    elif f"{key_of(slot)}_logdet" in adata.obs:
        # The cells are drawn truly whatever became of the geometry; only its caption is left out.
        with suppress(KeyError, ValueError):
            stored = read_map(adata, basis, check_input=False)
    picks_axes = kwargs.get("components") or kwargs.get("dimensions") or kwargs.get("projection") == "3d"
    z = to_numpy(obsm_matrix(adata, slot)) if picks_axes else read_coordinates(adata, slot, allow_nan=True)
    return draw_map(adata, slot, z, stored, kwargs | {"color": color, "split_by": split_by, "mark_worst": mark_worst})
