"""Finding the counts for a recipe, and making sure that they are never overwritten."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from ..artefacts.orientation import named_as_transposed
from ..ops.arrays.hashing import row_hashes
from ..ops.arrays.matrix import Matrix, by_rows, in_memory
from ..ops.runtime.report import listing, logger, warn
from ..ops.validation.checks import check_finite, check_size
from ..preprocessing.genes import CountSummary
from ..preprocessing.normalize import Normalization
from ..preprocessing.pca import GenePCA
from .graphs import mark_as_before_recipe
from .options import obs_column, unknown
from .representation import write_pca
from .source import Source, classified, columns, expression, is_gene, layer_names
from .steps import RECIPE, record_recipe
from .writer import put


class Counts(NamedTuple):
    x: Matrix
    counted: np.ndarray
    """The columns that are genes. Only they add to library sizes, and the other fields describe only them."""
    summary: CountSummary
    allowed: np.ndarray
    """Which of them may be selected."""


def read_counts(adata: AnnData, layer: str | None, batch_key: str | None, mask_var: Any) -> Counts:
    """The counts and their summary, or an error if they are not counts."""
    x, name = by_rows(expression(adata, layer)), str(Source(layer=layer))
    check_size(x.shape, name)
    mask = _gene_mask(adata, mask_var)
    counted = _counted_features(adata, mask)
    genes = columns(x, counted, len(counted))
    batch = None if batch_key is None else pd.factorize(obs_column(adata, batch_key), use_na_sentinel=False)[0]
    summary = CountSummary.of(genes, batch)
    if not np.isfinite(summary.library_sizes).all():
        check_finite(x, name, adata.obs_names)
    values = classified(genes)
    kind = "scaled" if summary.lowest < 0 else values.kind
    if kind == "fractional counts" and layer is None and holds_recipe_logs(adata):
        kind = "logged"
    if kind in ("logged", "scaled"):
        found = "negative or scaled" if kind == "scaled" else kind
        raise ValueError(
            f"{name} holds {found} values, not counts. {_where_counts_are(adata, layer)} "
            "Data that is already processed needs no recipe."
        )
    if not summary.library_sizes.any():
        raise ValueError(f"{name} has no counts at all. Check the input, or pass layer=.")
    if named_as_transposed(adata.obs_names, adata.var_names):
        warn(f"{name} seems transposed: its column names look like those of cells. If so, use adata.T.")
    if kind != "counts" and (share := values.share_logged_among_counts):
        warn(
            f"About {share:.0%} of the cells in {name} hold logged values among the others' counts, so they will form "
            "their own cluster. scgeom.tl.artefacts(adata) names them and gives the fix."
        )
    return Counts(x, counted, summary, mask[counted])


def holds_recipe_logs(adata: AnnData) -> bool:
    """Whether the recipe has put its result in X."""
    return RECIPE in adata.uns and "log1p" in adata.uns


def raw_kind(adata: AnnData) -> str | None:
    return None if adata.raw is None or not adata.raw.n_vars else classified(adata.raw.X).kind


def raw_has_these_genes(adata: AnnData) -> bool:
    """Whether `raw`, which must exist, can be indexed by the `var_names` of `adata`."""
    names = adata.raw.var_names
    return bool(names.is_unique and adata.var_names.isin(names).all())


def recipe_from_raw(adata: AnnData) -> str | None:
    """Code that runs the recipe on all the genes of `raw`, if that holds counts or they can be recovered from it."""
    if adata.isbacked or (kind := raw_kind(adata)) is None:
        return None
    start, values = "before = adata; adata = adata.raw.to_adata(); ", classified(adata.raw.X)
    if kind == "counts":
        return f"{start}scgeom.pp.recipe_pbmc(adata)"
    if values.unscaled is not values.x or values.sample_history is None or not values.sample_history.whole.all():
        return None
    return f'{start}scgeom.pp.recover_counts(adata); scgeom.pp.recipe_pbmc(adata, layer="counts")'


def _where_counts_are(adata: AnnData, layer: str | None) -> str:
    example = "counts" if "counts" in adata.layers and layer != "counts" else "<name>"
    advice = f'Pass the counts with layer="{example}"; the layers are {layer_names(adata)}.'
    if example != "counts" and raw_kind(adata) in ("counts", "fractional counts"):
        return f"adata.raw holds counts: run the recipe on `adata = adata.raw.to_adata()`. Or: {advice}"
    if example != "counts" and (code := recipe_from_raw(adata)):
        return f"They can be recovered from adata.raw: `{code}`. Or: {advice}"
    if "counts" not in adata.layers:
        return f"{advice} If there are none, scgeom.pp.recover_counts(adata) can often get them back from logs."
    return advice


def _counted_features(adata: AnnData, mask: np.ndarray) -> np.ndarray:
    """The genes; or the other features, if `mask` allows only those."""
    genes = is_gene(adata)
    if not genes.all() and not (genes & mask).any():
        return np.flatnonzero(~genes)
    if not genes.all():
        logger.warning(
            f'{(~genes).sum():,} features are not genes by var["feature_types"]: '
            f"{listing(adata.var_names[~genes], 3)}. They are kept, but left out of the library sizes and the PCA."
        )
    return np.flatnonzero(genes)


def _gene_mask(adata: AnnData, mask_var: Any) -> np.ndarray:
    if mask_var is None:
        return np.ones(adata.n_vars, dtype=bool)
    if isinstance(mask_var, str) and mask_var not in adata.var:
        raise KeyError(unknown("var column", mask_var, adata.var.columns))
    mask = np.asarray(adata.var[mask_var] if isinstance(mask_var, str) else mask_var)
    if mask.dtype != bool or mask.shape != (adata.n_vars,):
        raise ValueError(f"mask_var must be {adata.n_vars} booleans, or name a var column of them.")
    return mask


def counts_to_keep(adata: AnnData, layer: str | None) -> Matrix | None:
    """What must go to `layers["counts"]` before X is overwritten; an error if counts would be lost."""
    if adata.isbacked:
        return None
    x = None if adata.X is None else expression(adata, None)
    at_risk = ("counts",) if holds_recipe_logs(adata) else ("counts", "fractional counts")
    x_is_counts = x is not None and (layer is None or classified(x).kind in at_risk)
    if "counts" not in adata.layers:
        return x if x_is_counts else expression(adata, layer).copy()
    if x_is_counts:
        hashes = row_hashes(x)
        if not any(np.array_equal(hashes, row_hashes(expression(adata, name))) for name in layer_names(adata)):
            raise ValueError(
                'X and layers["counts"] hold different counts, and those in X would be lost. Keep them with '
                '`adata.layers["other"] = adata.X`, then choose with layer="other" or layer="counts".'
            )
    return None


def log_base(adata: AnnData) -> float:
    """2, unless `raw` holds logs: scanpy reads them, and X, in the one base of `uns["log1p"]`."""
    if raw_kind(adata) != "logged":
        return 2
    base = float(adata.uns.get("log1p", {}).get("base") or np.e)
    if base != 2:
        logger.warning(f"Taking logs to the base {base:.3g}, as in adata.raw, since scanpy assumes one base for both.")
    return base


def write_selection(adata: AnnData, genes: np.ndarray) -> None:
    put(adata, "var", "highly_variable", np.isin(np.arange(adata.n_vars), genes), "selection")


def write_recipe(
    adata: AnnData, layer: str | None, step: Normalization, pca: GenePCA, *, kept: Matrix | None, logged: Matrix | None
) -> None:
    """`logged` is None where X stays on disk."""
    mark_as_before_recipe(adata)
    if kept is not None:
        adata.layers["counts"] = kept
    if logged is not None:
        adata.X = logged
        adata.uns["log1p"] = {"base": None if step.log_base == np.e else step.log_base}
    write_selection(adata, pca.genes)
    write_pca(adata, pca)
    record_recipe(adata, layer, step, pca)


def can_overwrite_x(adata: AnnData, counts: Matrix) -> bool:
    return not adata.isbacked and (in_memory(counts) or hasattr(counts, "dask"))
