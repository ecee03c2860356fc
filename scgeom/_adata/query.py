"""New cells in the representation that a reference's map was made from."""

import numpy as np
import pandas as pd
from anndata import AnnData

from ..artefacts.history import UNKNOWN, History
from ..ops.checks import check_finite
from ..ops.matrix import Mapped, Matrix, by_rows, spread_rows, take_rows, to_numpy
from ..ops.report import logger, warn
from ..preprocessing.normalize import log_normalize_block
from ..preprocessing.values import as_csr, kind_of_values, sample_cells
from ..spectral.components import Components
from .counts import RECIPE, RECIPE_VERSION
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
        raise ValueError(f"The map was made from {source}, which scgeom cannot compute for new cells. {SHARED}")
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
    """Whether X_pca is still the recipe's. It takes the counts of all genes to show that."""
    recipe = reference.uns.get(RECIPE)
    if recipe is None:
        return False
    missing = {"format_version", "target_sum", "genes", "selected", "mean", "axes"} - set(recipe)
    if missing or recipe["format_version"] != RECIPE_VERSION:
        raise ValueError(f'uns["{RECIPE}"] lacks {sorted(missing)}, or is newer than format_version {RECIPE_VERSION}.')
    scores = to_numpy(reference.obsm["X_pca"])
    if reference.n_vars != len(recipe["genes"]) or not ("counts" in reference.layers or reference.isbacked):
        return False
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
    if not _processed_alike(adata, reference, x, used[present], position[present]):
        raise ValueError(
            "The query cannot be shown to be processed like the reference. Normalise both to the same target_sum and "
            "log them alike, without scaling; or make the reference with scgeom.pp.recipe_pbmc and pass counts."
        )
    rows = take_rows(expression(reference, None), spread_rows(reference.n_obs, 5000))
    mean = np.asarray(rows.mean(0, dtype=np.float64)).ravel()[used]
    scores = _project(
        Mapped(x, lambda block: block[:, position[present]], present.sum()), mean, loadings[used], present
    )
    return to_numpy(scores + mean @ loadings[used] + shift)


def _processed_alike(adata: AnnData, reference: AnnData, x: Matrix, theirs: np.ndarray, ours: np.ndarray) -> bool:
    samples = sample_cells(expression(reference, None), 300), sample_cells(x, 300)
    if min(sample.data.min(initial=0) for sample in samples) < 0:
        scaled = [
            data.var.reindex(columns=["mean", "std"]).to_numpy(dtype=float)[genes]
            for data, genes in ((reference, theirs), (adata, ours))
        ]
        return bool(np.allclose(*scaled))
    known, new = (History.of(sample) for sample in samples)
    transform = np.bincount(known.transform + 1).argmax() - 1
    low, high = np.quantile(known.total, [0.01, 0.99])
    # Once genes are dropped, totals are comparable only over the same genes.
    comparable = high < 1.01 * low or set(adata.var_names) == set(reference.var_names)
    same_log = transform != UNKNOWN and np.mean(new.transform == transform) > 0.9
    return bool(
        same_log
        and comparable
        and (0.8 if adata.n_vars < reference.n_vars else 0.98) * low <= np.median(new.total) <= 1.02 * high
    )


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
