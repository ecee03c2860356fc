"""Finding the counts for a recipe, and keeping them safe."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..ops.checks import check_finite, check_size
from ..ops.matrix import Matrix, by_rows, in_memory, map_blocks, take_rows
from ..preprocessing.genes import CountSummary
from ..preprocessing.values import as_csr, kind_of_values, sample_cells
from .options import obs_column, unknown
from .representation import BEFORE_RECIPE, NewPCA, Source, default_source, expression, layer_names

RECIPE = "scgeom_recipe"
RECIPE_VERSION = 1


def read_counts(adata: AnnData, layer: str | None, batch_key: str | None) -> tuple[Matrix, CountSummary]:
    """The counts and their summary, or an error if they are not counts."""
    counts, name = by_rows(expression(adata, layer)), str(Source(layer=layer))
    check_size(counts.shape, name)
    batch = None
    if batch_key is not None:
        batch = pd.factorize(obs_column(adata, batch_key), use_na_sentinel=False)[0]
    summary = CountSummary.of(counts, batch)
    if not np.isfinite(summary.library_sizes).all():
        check_finite(counts, name, adata.obs_names)
    kind = "scaled" if summary.lowest < 0 else kind_of_values(sample_cells(counts))
    if kind == "fractional counts" and layer is None and RECIPE in adata.uns and "log1p" in adata.uns:
        kind = "logged"
    if kind in ("logged", "scaled"):
        found = "negative or scaled" if kind == "scaled" else kind
        example = "counts" if "counts" in adata.layers and layer != "counts" else "<name>"
        raise ValueError(
            f'{name} holds {found} values, not counts. Pass the counts with layer="{example}"; '
            f"the layers are {layer_names(adata)}. Data that is already processed needs no recipe."
        )
    if not summary.library_sizes.any():
        raise ValueError(f"{name} has no counts at all. Check the input, or pass layer=.")
    return counts, summary


def gene_mask(adata: AnnData, mask_var: Any) -> np.ndarray:
    if mask_var is None:
        return np.ones(adata.n_vars, dtype=bool)
    if isinstance(mask_var, str) and mask_var not in adata.var:
        raise KeyError(unknown("var column", mask_var, adata.var.columns))
    mask = np.asarray(adata.var[mask_var] if isinstance(mask_var, str) else mask_var)
    if mask.dtype != bool or mask.shape != (adata.n_vars,):
        raise ValueError(f"mask_var must be {adata.n_vars} booleans, or name a var column of them.")
    return mask


def same_values(a: Matrix, b: Matrix) -> bool:
    def same(block: Matrix, rows: slice) -> bool:
        return not (as_csr(block) != as_csr(take_rows(b, np.arange(rows.start, rows.stop)))).nnz

    b = by_rows(b)
    return a is b or all(map_blocks(same, a))


def counts_to_keep(adata: AnnData, layer: str | None) -> Matrix | None:
    """What must go to `layers["counts"]` before X is overwritten; an error if counts would be lost."""
    if adata.isbacked:
        return None
    x = None if adata.X is None else expression(adata, None)
    x_is_counts = x is not None and (layer is None or "counts" in kind_of_values(sample_cells(x)))
    if x_is_counts and layer is not None and RECIPE in adata.uns:
        x_is_counts = kind_of_values(sample_cells(x)) == "counts"
    if "counts" not in adata.layers:
        return x if x_is_counts else expression(adata, layer).copy()
    if x_is_counts and not any(same_values(x, expression(adata, name)) for name in layer_names(adata)):
        raise ValueError(
            'X and layers["counts"] hold different counts, and those in X would be lost. Keep them with '
            '`adata.layers["other"] = adata.X`, then choose with layer="other" or layer="counts".'
        )
    return None


def write_recipe(adata: AnnData, pca: NewPCA, *, kept: Matrix | None, logged: Matrix | None, target: float) -> None:
    """`logged` is None where X stays on disk."""
    if kept is not None:
        adata.layers["counts"] = kept
    if logged is not None:
        adata.X = logged
        adata.uns["log1p"] = {"base": 2}
    adata.var["highly_variable"] = np.isin(np.arange(adata.n_vars), pca.genes)
    pca.store(adata)
    if (inherited := default_source(adata)) and inherited.use_rep != "X_pca":
        adata.uns["neighbors"] = {**adata.uns["neighbors"], BEFORE_RECIPE: True}
    # Whole in uns, so that it survives when genes are cut from adata.
    adata.uns[RECIPE] = {
        "format_version": RECIPE_VERSION,
        "target_sum": target,
        "genes": adata.var_names.to_numpy(dtype=object),
        "selected": pca.genes,
        "mean": pca.components.mean,
        "axes": pca.components.axes,
    }


def can_overwrite_x(adata: AnnData, counts: Matrix) -> bool:
    return not adata.isbacked and (in_memory(counts) or hasattr(counts, "dask"))
