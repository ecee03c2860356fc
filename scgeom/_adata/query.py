"""New cells in the representation that a reference's map was made from."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from anndata import AnnData

from ..ops.checks import check_finite
from ..ops.matrix import Mapped, Matrix, by_rows, spread_rows, take_rows, to_numpy
from ..ops.report import logger, warn
from ..preprocessing.history import UNKNOWN, History
from ..preprocessing.normalize import log_normalize_block
from ..preprocessing.values import as_csr, kind_of_values, sample_cells
from ..spectral.components import Components
from .counts import RECIPE, RECIPE_VERSION
from .inspection import read_expression
from .loadings import reproducing_pca
from .representation import Source, expression, layer_names

SHARED = "Put both data sets in one space, as with scVI or Harmony, map that, and pass it with use_rep=."


def query_matrix(
    adata: AnnData, reference: AnnData, source: Source, use_rep: str | None, layer: str | None
) -> np.ndarray:
    if not adata.n_obs:
        raise ValueError("The query has 0 cells. Check the mask that selected them.")
    if use_rep not in (None, "X"):
        x = to_numpy(Source(use_rep, None, source.n_pcs).read(adata))
    elif source.use_rep == "X":
        position = _match(reference.var_names, adata.var_names)
        if (position < 0).any():
            raise ValueError(f"The query lacks {(position < 0).sum()} of the features that the map was made from.")
        x = to_numpy(Mapped(by_rows(expression(adata, layer)), lambda block: block[:, position], len(position)))
    elif source.use_rep == "X_pca":
        x = _from_recipe(adata, reference, layer) if _recipe_holds(reference) else _from_pca(adata, reference, layer)
    else:
        raise ValueError(
            f"The map was made from {source}, which scgeom cannot compute for new cells. If they are like some batch "
            f"of the reference, pass uncorrected=True, which matches them in its X_pca. If not: {SHARED}"
        )
    check_finite(x, "The query", adata.obs_names)
    return x[:, : source.n_pcs]


def _match(wanted: pd.Index, present: pd.Index) -> np.ndarray:
    """Each wanted name's position, or -1. The second of a repeated name matches the second."""

    def numbered(names: pd.Index) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([names, pd.Series(0, index=names).groupby(level=0).cumcount().to_numpy()])

    return (
        present.get_indexer(wanted)
        if present.is_unique and wanted.is_unique
        else numbered(present).get_indexer(numbered(wanted))
    )


def _recipe_holds(reference: AnnData) -> bool:
    """Whether X_pca is still the recipe's. Its counts show that, or else its loadings."""
    recipe = reference.uns.get(RECIPE)
    if recipe is None:
        return False
    missing = {"format_version", "target_sum", "genes", "selected", "mean", "axes"} - set(recipe)
    if missing or recipe["format_version"] != RECIPE_VERSION:
        raise ValueError(f'uns["{RECIPE}"] lacks {sorted(missing)}, or is newer than format_version {RECIPE_VERSION}.')
    scores = to_numpy(reference.obsm["X_pca"])
    if reference.n_vars != len(recipe["genes"]) or not ("counts" in reference.layers or reference.isbacked):
        pca = reproducing_pca(reference, None)
        position = _match(pd.Index(recipe["genes"])[recipe["selected"]], reference.var_names)
        return pca is not None and bool((position >= 0).all()) and np.array_equal(pca[0][position], recipe["axes"])
    rows = spread_rows(reference.n_obs, 50)
    counts = take_rows(expression(reference, "counts" if "counts" in reference.layers else None), rows)
    logged = log_normalize_block(counts, recipe["target_sum"], recipe["selected"])
    again = Components(recipe["mean"], recipe["axes"], np.empty(0), 0).project(logged)
    return again.shape == scores[rows].shape and np.abs(again - scores[rows]).max() < 1e-3 * np.abs(scores[rows]).max()


def _from_recipe(adata: AnnData, reference: AnnData, layer: str | None) -> np.ndarray:
    recipe = reference.uns[RECIPE]
    layer = "counts" if layer is None and "counts" in adata.layers else layer
    counts = _checked(adata, layer)
    sample = sample_cells(counts)
    # A few cells show too little to tell scaled values from counts that are not whole.
    kind = kind_of_values(sample)
    if kind == "logged" or (kind == "scaled" and (adata.n_obs >= 50 or sample.data.min() < 0)):
        raise ValueError(
            f"The query's {Source(layer=layer)} holds {kind} values. Pass its counts with layer=; "
            f"the layers are {layer_names(adata)}."
        )
    position = _match(pd.Index(recipe["genes"]), adata.var_names)
    known, selected = position[position >= 0], position[recipe["selected"]]
    columns = np.cumsum(position >= 0)[recipe["selected"]][selected >= 0] - 1
    whole = len(known) == adata.n_vars and (np.diff(known) == 1).all()

    def logged(block: Matrix) -> Matrix:
        # Library sizes count the reference's genes only, as its own did.
        return log_normalize_block(block if whole else as_csr(block)[:, known], recipe["target_sum"], columns)

    return _project(Mapped(counts, logged, len(columns)), recipe["mean"], recipe["axes"], selected >= 0)


def _from_pca(adata: AnnData, reference: AnnData, layer: str | None) -> np.ndarray:
    pca = reproducing_pca(reference, None)
    if pca is None:
        raise ValueError(
            f'The reference\'s X and varm["PCs"] do not reproduce its X_pca, so new cells cannot follow. {SHARED}'
        )
    loadings, shift = pca
    x, used = _checked(adata, layer), np.flatnonzero(loadings.any(1))
    position = _match(reference.var_names[used], adata.var_names)
    present = position >= 0
    _check_enough(present)
    genes = used[present]
    alike = _processed_alike(adata, reference, x, genes, position[present])
    if alike is None:
        raise ValueError(
            "The query cannot be shown to be processed like the reference. Normalise all its genes to the reference's "
            "target_sum and log them alike; or make the reference with scgeom.pp.recipe_pbmc, and pass counts."
        )
    rows = take_rows(expression(reference, None), spread_rows(reference.n_obs, 5000))
    mean = np.asarray(rows.mean(0, dtype=np.float64)).ravel()[used]
    values = Mapped(x, lambda block: alike(block[:, position[present]]), len(genes))
    return to_numpy(_project(values, mean, loadings[used], present) + mean @ loadings[used] + shift)


def _processed_alike(
    adata: AnnData, reference: AnnData, x: Matrix, theirs: np.ndarray, ours: np.ndarray
) -> Callable[[Matrix], Matrix] | None:
    """What is left to do to the query's columns `ours`, if its history so far is the reference's."""
    stored, sample = read_expression(reference, None, use_raw=False), sample_cells(x, 300)
    assert stored is not None
    if sample.data.min(initial=0) < 0:
        recorded = adata.var.reindex(columns=["mean", "std"]).to_numpy(dtype=float)[ours]
        same = stored.scaling is not None and np.allclose(np.column_stack(stored.scaling)[theirs], recorded)
        return (lambda block: block) if same else None
    if stored.unscaled is None:
        return None
    known = History.of(stored.sample)
    transform, (low, high) = np.bincount(known.transform + 1).argmax() - 1, np.quantile(known.total, [0.01, 0.99])
    if high > 1.01 * low:
        # Once genes are dropped or clipped, totals are comparable only over the same genes.
        shared = _match(reference.var_names, adata.var_names)
        sample, (low, high) = sample[:, shared[shared >= 0]], np.quantile(known.total, [0.1, 0.9]) * [0.7, 1.4]
    new = History.of(sample)
    low *= 0.8 if adata.n_vars < reference.n_vars else 0.98
    if (
        transform == UNKNOWN
        or np.mean(new.transform == transform) < 0.8
        or not low <= np.median(new.total) <= 1.02 * high
    ):
        return None
    if stored.unscaled is stored.x or stored.scaling is None:
        return lambda block: block
    (mean, deviation), values = stored.scaling, stored.stored_sample.data
    centre = mean[theirs] * (values.min() < 0)
    return lambda block: to_numpy((to_numpy(block) - centre) / deviation[theirs]).clip(max=values.max())


def _checked(adata: AnnData, layer: str | None) -> Matrix:
    x = by_rows(expression(adata, layer))
    check_finite(x, f"The query's {Source(layer=layer)}", adata.obs_names)
    return x


def _check_enough(present: np.ndarray) -> None:
    if present.mean() < 0.5:
        raise ValueError(
            f"The query has only {present.sum():,} of the {len(present):,} genes that the reference's PCA uses. "
            "Check that both name their genes alike."
        )


def _project(x: Matrix, mean: np.ndarray, axes: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The scores that best explain the genes that are present."""
    _check_enough(present)
    axes = axes[present].astype(np.float64)
    if not present.all():
        report = warn if present.mean() < 0.9 else logger.warning
        report(
            f"The query lacks {(~present).sum():,} of the reference's {len(present):,} PCA genes; the rest stand in."
        )
        # The ridge holds a component still if its own genes are gone.
        axes = 1.05 * axes @ np.linalg.inv(axes.T @ axes + 0.05 * np.eye(axes.shape[1]))
    return Components(mean[present], to_numpy(axes), np.empty(0), 0).project(x)
