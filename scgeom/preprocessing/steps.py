"""The steps from counts to the matrix that was embedded, and taking new cells through them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..ops.arrays.matrix import Mapped, Matrix, by_rows, spread_rows, take_rows, to_numpy
from ..ops.runtime.report import logger, warn
from ..spectral.components import Components
from .normalize import Normalization, undo_log
from .scaling import Scaling
from .values import library_sizes, sample_cells

USUAL_OVERLAP = 0.99  # any two studies differ in a few genes, which is not worth a warning
ENOUGH_GENES = 200  # a panel of this size tells the usual cell types apart, however many genes the reference has
MOST_REGRESSED = 200  # without a PCA, more features than this cannot be predicted from each other
CALIBRATION_CELLS = 10_000  # of the reference, to which steps are fitted anew
TOTALS_CELLS = 1000  # the cells whose library sizes are compared
# Two data sets were scaled alike if the query's median total is within these quantiles of the reference's totals, times
# these margins.
TOTAL_QUANTILES = (0.1, 0.9)
TOTAL_MARGINS = (0.7, 1.4)
LEAST_SINGULAR_RATIO = 1e-3  # weaker directions hold little but rounding, which a regression must not magnify


@dataclass(frozen=True)
class Cells:
    """Named features of some cells. `scaling` and `log_base` are what was done to them, and can be undone."""

    x: Matrix
    features: pd.Index
    scaling: Scaling | None = None
    log_base: float | None = None

    def undone(self, columns: np.ndarray) -> Matrix:
        """The `columns` before scaling and log: for sequencing data, each cell's counts times some factor."""
        everything = np.array_equal(columns, np.arange(self.x.shape[1]))
        scaling = self.scaling and self.scaling.of_columns(columns)

        def undo(block: Matrix) -> Matrix:
            block = block if everything else block[:, columns]
            block = block if scaling is None else scaling.undo(block)
            return block if self.log_base is None else undo_log(block, self.log_base)

        return Mapped(by_rows(self.x), undo, len(columns))

    def totals(self, columns: np.ndarray) -> np.ndarray:
        """The library sizes of a sample of cells, over the `columns`."""
        return library_sizes(sample_cells(self.undone(columns), TOTALS_CELLS))


@dataclass(frozen=True)
class Steps:
    """Normalise the `features`, keep the `selected`, scale them, project them, and scale the scores.

    A step that is None was not taken.
    """

    features: pd.Index
    normalization: Normalization | None
    selected: np.ndarray
    gene_scaling: Scaling | None = None
    pca: Components | None = None
    score_scaling: Scaling | None = None

    def __call__(self, x: Matrix) -> np.ndarray:
        """`x` has the `features` as its columns."""

        def of_block(block: Matrix) -> Matrix:
            block = block[:, self.selected] if self.normalization is None else self.normalization(block, self.selected)
            return block if self.gene_scaling is None else self.gene_scaling(block)

        values = Mapped(by_rows(x), of_block, len(self.selected))
        scores = to_numpy(values) if self.pca is None else self.pca.project(values)
        return scores if self.score_scaling is None else self.score_scaling(scores)

    def fitted_to(self, x: Matrix, n_components: int) -> "Steps":
        """The same kinds of step, with the means, deviations and principal axes of the cells `x`."""
        steps = Steps(self.features, self.normalization, self.selected)
        if self.gene_scaling is not None:
            steps = replace(steps, gene_scaling=replace(Scaling.fit(steps(x)), limit=self.gene_scaling.limit))
        if self.pca is not None:
            count = min(n_components, len(self.selected), x.shape[0] - 1)
            steps = replace(steps, pca=Components.near(self.pca.axes[:, :count], steps(x)))
        return steps if self.score_scaling is None else replace(steps, score_scaling=Scaling.fit(steps(x)))

    def on_features(self, present: np.ndarray, target: float | None) -> "Steps":
        """The same steps on only the features marked `present`, with library sizes scaled to `target`."""
        kept = np.flatnonzero(present[self.selected])
        pca = self.pca and replace(self.pca, mean=self.pca.mean[kept], axes=self.pca.axes[kept])
        return Steps(
            self.features[present],
            self.normalization and replace(self.normalization, target=target),
            np.cumsum(present)[self.selected[kept]] - 1,
            self.gene_scaling and self.gene_scaling.of_columns(kept),
            pca,
            self.score_scaling,
        )


class PreparedCells(NamedTuple):
    """New cells and a reference's cells, after the same preprocessing."""

    embedded: np.ndarray
    """The new cells, in the units of the matrix that was embedded."""
    query: np.ndarray
    reference: Matrix
    """Both, prepared alike, to find neighbours in."""

    @classmethod
    def exact(cls, cells: np.ndarray, reference: Matrix) -> "PreparedCells":
        return cls(cells, cells, reference)


def prepare_query_and_reference(steps: Steps, query: Cells, reference: Cells | None, embedded: Matrix) -> PreparedCells:
    """Take the `query` through the `steps` that led from the `reference` to `embedded`."""
    position = match_names(steps.features, query.features)
    present, target = position >= 0, steps.normalization.target if steps.normalization else None
    if target is not None and np.isnan(target):
        # The reference's library size is unknown, but the query may have been scaled to it already.
        if not (present.all() and reference is not None and _same_library_size(query, reference, steps.features)):
            return _on_shared_features(steps, query, reference, embedded)
        target = None
    if not (present[steps.selected] if target is None else present).all():
        return _on_shared_features(steps, query, reference, embedded)
    cells = steps.on_features(present, target)(query.undone(position[present]))
    return PreparedCells.exact(cells[:, : embedded.shape[1]], embedded)


def _same_library_size(query: Cells, reference: Cells, features: pd.Index) -> bool:
    """Whether both were scaled to one total before genes were dropped. What is left of it varies with cell type."""
    ours, theirs = (cells.totals(match_names(features, cells.features)) for cells in (query, reference))
    low, high = np.quantile(theirs, TOTAL_QUANTILES) * TOTAL_MARGINS
    return query.log_base is not None and bool(low <= np.median(ours) <= high)


def _on_shared_features(steps: Steps, query: Cells, reference: Cells | None, embedded: Matrix) -> PreparedCells:
    """Cut both to the features that they share. Neighbours are found after steps that are fitted anew to the cut
    reference; a regression on the reference's own cells gives the units of `embedded`."""
    ours = match_names(steps.features, query.features)
    theirs = ours if reference is None else match_names(steps.features, reference.features)
    shared = (ours >= 0) & (theirs >= 0)
    _check_enough(steps, shared[steps.selected])
    if reference is None:
        raise ValueError(
            f"The query lacks {(~shared).sum():,} of the reference's genes, and the reference has no expression "
            "matrix from which to select the shared ones. Pass the reference with its X or its counts."
        )
    target = steps.normalization.target if steps.normalization else None
    cut = steps.on_features(shared, target and float(np.median(reference.totals(theirs[shared]))))
    new, old = query.undone(ours[shared]), reference.undone(theirs[shared])
    rows = spread_rows(old.shape[0], CALIBRATION_CELLS)
    sample, wanted = take_rows(old, rows), to_numpy(take_rows(embedded, rows), np.float64)
    known, refitted = cut(sample).astype(np.float64), cut.fitted_to(sample, embedded.shape[1])
    weights = np.linalg.lstsq(known - known.mean(0), wanted - wanted.mean(0), rcond=LEAST_SINGULAR_RATIO)[0]
    regressed = (cut(new) - to_numpy(known.mean(0))) @ to_numpy(weights) + to_numpy(wanted.mean(0))
    return PreparedCells(regressed, refitted(new), refitted(old))


def _check_enough(steps: Steps, present: np.ndarray) -> None:
    have, need = int(present.sum()), len(present)
    if steps.pca is None and need > MOST_REGRESSED:
        raise ValueError(
            f"The map was made from {need:,} features without a PCA, so the query needs all of them (it has "
            f"{have:,}), normalised and logged as the reference was. Do that, or make the reference's map from a PCA."
        )
    if have < min(need / 2, ENOUGH_GENES):
        raise ValueError(
            f"The query has only {have:,} of the {need:,} genes that the reference's map was made from. "
            f"Name its genes as the reference's were named when it was prepared, such as {steps.features[0]!r}."
        )
    if have < need:
        report = warn if have < need / 2 else logger.warning if have < USUAL_OVERLAP * need else logger.info
        report(f"The query lacks {need - have:,} of the {need:,} genes behind the map; both are compared on the rest.")


def match_names(wanted: pd.Index, present: pd.Index) -> np.ndarray:
    """Each wanted name's position, or -1. The second of a repeated name matches the second."""

    def numbered(names: pd.Index) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([names, pd.Series(0, index=names).groupby(level=0).cumcount().to_numpy()])

    if present.is_unique and wanted.is_unique:
        return present.get_indexer(wanted)
    return numbered(present).get_indexer(numbered(wanted))
