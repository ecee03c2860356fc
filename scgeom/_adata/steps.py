"""The record of the steps from counts to an embedded matrix.

The recipe and `pp.standardize` write their own steps. Those of other tools are inferred from the data.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from ..ops.arrays.matrix import Mapped, Matrix, by_rows, spread_rows, take_rows, to_numpy
from ..preprocessing.classify import Classified
from ..preprocessing.normalize import Normalization
from ..preprocessing.pca import CHECKED_CELLS, GenePCA, pca_from_loadings, same_scores
from ..preprocessing.scaling import Scaling
from ..preprocessing.steps import Cells, Steps, match_names
from ..spectral.components import Components
from .fingerprint import Fingerprint
from .source import Source, classified, expression, obsm_matrix

RECIPE = "scgeom_recipe"
RECIPE_VERSION = 2
STANDARDIZE = "scgeom_standardize"


def record_recipe(adata: AnnData, layer: str | None, normalization: Normalization, pca: GenePCA) -> None:
    """Everything is stored in `uns`, so that it survives when genes are dropped or reordered."""
    counted = np.arange(adata.n_vars) if normalization.counted is None else normalization.counted
    adata.uns[RECIPE] = {
        "format_version": RECIPE_VERSION,
        "input": Source(layer=layer).to_record(),
        "genes": adata.var_names[counted].to_numpy(dtype=object),
        "target_sum": normalization.target,
        "log_base": normalization.log_base,
        "selected": np.searchsorted(counted, pca.genes),
        "mean": pca.components.mean,
        "axes": pca.components.axes,
        "fingerprint": Fingerprint.of(adata, Source("X_pca"), pca.scores).to_record(),
    }


def record_scaling(adata: AnnData, target: Source, result: Matrix, step: "Standardized") -> None:
    fingerprint = Fingerprint.of(adata, target, result).to_record()
    record = {"input": step.input.to_record(), "mean": step.scaling.mean, "scale": step.scaling.scale}
    entry = {target.layer or target.use_rep: record | {"fingerprint": fingerprint}}
    adata.uns[STANDARDIZE] = {**adata.uns.get(STANDARDIZE, {}), **entry}


class Standardized(NamedTuple):
    """A matrix is its `input`, which may have been the same slot, after this `scaling`."""

    input: Source
    scaling: Scaling


def recorded_scaling(adata: AnnData, source: Source) -> Standardized | None:
    """What `pp.standardize` did to give the matrix at `source`, unless that was replaced since."""
    record = adata.uns.get(STANDARDIZE, {}).get(source.layer or source.use_rep)
    if record is None or not source.exists_in(adata):
        return None
    scaling = Scaling(np.asarray(record["mean"]), np.asarray(record["scale"]))
    if "fingerprint" in record:  # format 1 has none
        fingerprint = Fingerprint.from_record(source.whole, record["fingerprint"])
        if (x := fingerprint.read_input(adata)) is not None and not fingerprint.matches(x):
            return None
        if fingerprint.features is not None:
            position = match_names(adata.var_names, fingerprint.features)
            scaling = scaling.of_columns(position) if position.min() >= 0 else scaling
    fits = len(scaling.mean) == source.whole.read(adata).shape[1]
    return Standardized(Source.from_record(record["input"]), scaling) if fits else None


def shared_scaling(adata: AnnData, reference: AnnData, layer: str | None) -> Scaling | None:
    """The reference's scaling, if the cells of `adata` had it too, before the data set was split."""
    record = reference.uns.get(STANDARDIZE, {}).get(layer or "X", {})
    if "fingerprint" not in record:
        return None
    fingerprint = Fingerprint.from_record(Source(layer=layer), record["fingerprint"])
    if (x := fingerprint.read_input(adata)) is None or not fingerprint.matches(x):
        return None
    position = match_names(adata.var_names, fingerprint.features)
    return Scaling(np.asarray(record["mean"]), np.asarray(record["scale"])).of_columns(position)


class Expression(NamedTuple):
    """X or a layer: the scaling that it has had, and what kind of values it held before that."""

    x: Matrix
    features: pd.Index
    scaling: Scaling | None
    values: Classified

    @classmethod
    def read(cls, adata: AnnData, layer: str | None, scaling: Scaling | None = None) -> "Expression":
        """`scaling` is one that the matrix is known to have had, although `adata` has no record of it."""
        x, step = by_rows(expression(adata, layer)), recorded_scaling(adata, Source(layer=layer))
        if (scaling := step.scaling if step else scaling) is not None:
            return cls(x, adata.var_names, scaling, classified(Mapped(x, scaling.undo, x.shape[1])))
        values = classified(x, adata.var)
        return cls(x, adata.var_names, values.scaling, values)

    def cells(self, log_base: float | None) -> Cells:
        return Cells(self.x, self.features, self.scaling, log_base)


class Origin(NamedTuple):
    """The `steps` to a matrix, the `cells` that they start from if available, and the slot that had them."""

    steps: Steps
    cells: Cells | None
    source: Source
    values: Classified | None = None
    """Set if the first steps were inferred from these values, and not read from a record."""
    other_counts: bool = False
    """Whether the layer named "counts" holds other counts than those that the steps began with."""


def read_steps(adata: AnnData, source: Source, features: pd.Index | None = None) -> Origin | None:
    """How the matrix at `source` came about; None if scgeom cannot repeat that.

    `features` is the order that the genes of an expression matrix had when it was embedded.
    """
    if source.use_rep == "X":
        return _expression_steps(adata, source.layer, features)
    scores, step = by_rows(obsm_matrix(adata, source.use_rep)), recorded_scaling(adata, source)
    before = source if step is None else step.input
    if before.use_rep == "X" and step is not None:
        origin = _expression_steps(adata, before.layer, None)
        origin = origin._replace(steps=replace(origin.steps, gene_scaling=step.scaling))
        return origin if _reproduces(origin, scores) else None
    if before.use_rep != "X_pca":
        return None
    unscaled = scores if step is None else Mapped(scores, step.scaling.undo, scores.shape[1])
    if step is not None and (found := _recipe_steps(adata, unscaled) or _pca_steps(adata, unscaled)):
        return found._replace(steps=replace(found.steps, score_scaling=step.scaling))
    # In format 1, the record of a scaling may have outlived the scores.
    return _recipe_steps(adata, scores) or _pca_steps(adata, scores)


def _reproduces(origin: Origin, scores: Matrix) -> bool:
    """Whether the steps take a sample of their own cells to the `scores`."""
    if origin.cells is None or (position := match_names(origin.steps.features, origin.cells.features)).min() < 0:
        return False
    steps, rows = origin.steps, spread_rows(scores.shape[0], CHECKED_CELLS)
    if origin.cells.log_base is not None and steps.normalization is not None:
        steps = replace(steps, normalization=replace(steps.normalization, target=None))  # they are normalised already
    cells = replace(origin.cells, x=take_rows(origin.cells.x, rows)).undone(position)
    return same_scores(steps(cells), to_numpy(take_rows(scores, rows)))


def _expression_steps(adata: AnnData, layer: str | None, features: pd.Index | None) -> Origin:
    found = Expression.read(adata, layer)
    normalization = found.values.normalization
    if normalization is not None and normalization.target is None and normalization.log_base is None:
        normalization = None
    selected = np.arange(adata.n_vars) if features is None else match_names(features, found.features)
    selected = selected if selected.min() >= 0 else np.arange(len(selected))  # the genes were renamed
    steps = Steps(found.features, normalization, selected, found.scaling and found.scaling.of_columns(selected))
    cells = found.cells(normalization.log_base if normalization else None)
    return Origin(steps, cells, Source(layer=layer), found.values)


def stored_pca(adata: AnnData, scores: Matrix, layer: str | None) -> Components | None:
    """The PCA in `varm`, if it takes X or the `layer` to the `scores`."""
    if "PCs" not in adata.varm or not Source(layer=layer).exists_in(adata):
        return None
    return pca_from_loadings(scores, expression(adata, layer), to_numpy(adata.varm["PCs"]))


def _pca_steps(adata: AnnData, scores: Matrix) -> Origin | None:
    for layer in (None, *filter(None, adata.layers)):
        if (pca := stored_pca(adata, scores, layer)) is not None:
            used = np.flatnonzero(pca.axes.any(1))
            origin = _expression_steps(adata, layer, None)
            scaling = origin.steps.gene_scaling and origin.steps.gene_scaling.of_columns(used)
            pca = replace(pca, mean=pca.mean[used], axes=pca.axes[used])
            return origin._replace(steps=replace(origin.steps, selected=used, gene_scaling=scaling, pca=pca))
    return None


def _recipe_steps(adata: AnnData, scores: Matrix) -> Origin | None:
    """The recipe's steps, if the `scores` are still theirs: by taking them again, or else by their fingerprint."""
    if (record := adata.uns.get(RECIPE)) is None:
        return None
    missing = {"format_version", "target_sum", "genes", "selected", "mean", "axes"} - set(record)
    if missing or record["format_version"] > RECIPE_VERSION:
        raise ValueError(f'uns["{RECIPE}"] lacks {sorted(missing)}, or is newer than format_version {RECIPE_VERSION}.')
    source = Source.from_record(record.get("input", {}))
    normalization = Normalization(float(record["target_sum"]), float(record.get("log_base", 2)))
    pca = Components(np.asarray(record["mean"]), to_numpy(record["axes"]), np.empty(0), 0)
    steps = Steps(pd.Index(record["genes"]), normalization, np.asarray(record["selected"]), pca=pca)
    origins = [Origin(steps, cells, source) for cells in _recipe_cells(adata, record, source.layer)]
    for origin in origins:
        assert origin.cells is not None
        present = match_names(steps.features, origin.cells.features) >= 0
        cut = origin._replace(steps=steps.on_features(present, normalization.target))
        if present[steps.selected].all() and _reproduces(cut, scores):
            # Counts that give the scores only from X show that the layer named "counts" holds others.
            whole = present.all() and origin is not origins[0]
            return origin._replace(other_counts=bool(whole and source.layer is None))
    if "fingerprint" in record and Fingerprint.from_record(Source("X_pca"), record["fingerprint"]).matches(scores):
        return Origin(steps, origins[0].cells if origins else None, source)
    return None


def _recipe_cells(adata: AnnData, record: Mapping[str, Any], layer: str | None) -> Iterator[Cells]:
    """What is left of the recipe's input: its layer of counts, and X, which holds their logs unless it is on disk."""
    if (layer or "counts") in adata.layers:
        yield Cells(by_rows(expression(adata, layer or "counts")), adata.var_names)
    if Source().exists_in(adata):
        found = Expression.read(adata, None)
        logged = found.values.kind != "counts" and "log1p" in adata.uns
        yield found.cells(float(record.get("log_base", 2)) if logged else None)
