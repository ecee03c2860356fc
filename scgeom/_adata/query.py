"""New cells in the representation that a reference's map was made from."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..ops.arrays.matrix import in_memory, map_blocks, to_numpy
from ..ops.validation.checks import check_finite
from ..preprocessing.shared_genes import SharedGenes
from ..preprocessing.steps import Cells, PreparedCells, match_names, prepare_query_and_reference
from ..preprocessing.values import as_csr
from .representation import Representation
from .source import Source, layer_names
from .steps import Expression, Origin, read_steps, recorded_scaling, shared_scaling

SHARED_SPACE_ADVICE = "Put both data sets in one space, as with scVI or Harmony, map that, and pass it with use_rep=."
FEW_FEATURES = 200  # cytometry has fewer; in wider data, negative values come from a step that was fitted to the cells
FEW_CELLS = 50  # with fewer cells, scaled values cannot be distinguished from fractional counts


class FittedStepError(ValueError):
    """The reference went through a step that was fitted to its own cells, and so cannot be repeated on new ones."""


def read_query(
    adata: AnnData,
    reference: AnnData,
    data: Representation,
    features: pd.Index | None,
    use_rep: str | None,
    layer: str | None,
) -> tuple[PreparedCells, SharedGenes | None]:
    """The cells of `adata` in the same space as the reference's `data`, and the counts of both if available.

    `features` names the columns of `data`, if they are genes.
    """
    if not adata.n_obs:
        raise ValueError("The query has 0 cells. Check the mask that selected them.")
    source, genes = data.source, None
    if use_rep not in (None, "X"):
        prepared = PreparedCells.exact(_shared_representation(adata, reference, source, use_rep), data.matrix)
    elif (origin := read_steps(reference, source, features)) is not None:
        layer = _query_layer(adata, origin, use_rep) if layer is None else layer
        new, old = _query_cells(adata, reference, layer, origin), origin.cells
        if origin.steps.normalization is not None and old is not None:
            old = _unscaled_in_memory(old)
            genes = SharedGenes.of(new, old)
        prepared = prepare_query_and_reference(origin.steps, new, old, data.matrix)
    elif source.use_rep == "X_pca":
        raise ValueError(
            f'The reference\'s X and varm["PCs"] do not reproduce its X_pca, so new cells cannot be projected. '
            f"{SHARED_SPACE_ADVICE}"
        )
    else:
        raise ValueError(
            f"The map was made from {source}, which scgeom cannot compute for new cells. If they are like some batch "
            f"of the reference, pass uncorrected=True, which matches them in its X_pca. If not: {SHARED_SPACE_ADVICE}"
        )
    check_finite(prepared.embedded, "The query", adata.obs_names)
    if (found := prepared.embedded.shape[1]) != (wanted := data.matrix.shape[1]):
        raise ValueError(f"The map was made from {wanted} columns of {source}, but the query has {found}.")
    return prepared, genes


def _unscaled_in_memory(cells: Cells) -> Cells:
    """Scaled genes are dense and slow to undo, and are read several times. Their counts are sparse."""
    if cells.scaling is None or not in_memory(cells.x):
        return cells
    blocks = map_blocks(lambda block, _: as_csr(block), cells.undone(np.arange(len(cells.features))))
    return Cells(sparse.vstack(list(blocks), format="csr"), cells.features)


def _shared_representation(adata: AnnData, reference: AnnData, source: Source, use_rep: str) -> np.ndarray:
    """The query's own `obsm` entry, standardised as the reference's was."""
    own, theirs = recorded_scaling(adata, Source(use_rep)), recorded_scaling(reference, source)
    x = to_numpy(Source(use_rep).read(adata))
    x = x if own is None else own.scaling.undo(x)
    # An entry that has the name of the standardised copy is taken to be standardised already.
    if theirs is not None and (own is not None or use_rep == theirs.input.use_rep or use_rep != source.use_rep):
        width = min(x.shape[1], len(theirs.scaling.mean))
        x = np.c_[theirs.scaling.of_columns(np.arange(width))(x[:, :width]), x[:, width:]]
    return x[:, : source.n_pcs]


def _query_layer(adata: AnnData, origin: Origin, use_rep: str | None) -> str | None:
    """The layer that the reference was prepared from; or any counts, if the steps begin with normalising them."""
    layer, from_counts = origin.source.layer, origin.steps.normalization is not None
    if use_rep == "X":
        return None
    if layer in layer_names(adata):
        return layer
    if layer is not None and not from_counts:
        raise ValueError(
            f"The map was made from the reference's {origin.source}, which the query lacks. Add that layer, or say "
            f'where the same values are, with layer= or use_rep="X". The query\'s layers are {layer_names(adata)}.'
        )
    # Logs in X can follow the reference's own X more closely than counts can, if genes were dropped from it.
    wanted = from_counts and (adata.X is None or (origin.values is None and not origin.other_counts))
    return "counts" if wanted and "counts" in adata.layers else None


def _query_cells(adata: AnnData, reference: AnnData, layer: str | None, origin: Origin) -> Cells:
    """The query, with all that must be undone before the reference's steps can be taken."""
    name = f"The query's {Source(layer=layer)}"
    check_finite(Source(layer=layer).read(adata), name, adata.obs_names)
    found = Expression.read(adata, layer, shared_scaling(adata, reference, layer))
    if origin.steps.normalization is None:
        _check_same_treatment(found, origin)
        return found.cells(None)
    values = found.values
    if values.kind == "counts":
        return found.cells(None)
    if values.share_logged_among_counts:
        raise ValueError(
            f"{name} holds logs for some cells and counts for others. scgeom.pp.recover_counts(adata) puts the counts "
            'of all in layers["counts"]; pass those with layer="counts".'
        )
    if values.normalization is not None:
        return found.cells(values.normalization.log_base)
    negative = values.unscaled is None
    if values.kind == "logged" or (values.kind == "scaled" and (adata.n_obs >= FEW_CELLS or negative)):
        raise ValueError(
            f"{name} holds {values.kind} values, from which counts cannot be recovered. Pass them with layer=; "
            f"the layers are {layer_names(adata)}."
        )
    return found.cells(None)


def _check_same_treatment(query: Expression, origin: Origin) -> None:
    """The reference was not simply normalised and logged, so the query must have had the same treatment already."""
    theirs, scaling = origin.values, origin.cells.scaling if origin.cells else None
    assert theirs is not None
    if len(origin.steps.features) <= FEW_FEATURES:
        return
    if query.scaling is not None and scaling is not None:
        position = match_names(query.features, origin.steps.features)
        if np.allclose(query.scaling.scale[position >= 0], scaling.scale[position[position >= 0]]):
            return  # both are subsets of one data set
    if theirs.unscaled is None and (origin.steps.pca is not None or query.values.unscaled is not None):
        raise FittedStepError(
            f"The reference's {origin.source} has been through a step that was fitted to its own cells, such as "
            "sc.pp.regress_out, ComBat or Pearson residuals, which cannot be repeated on new ones. Give the "
            f'reference its counts as layers["counts"], to match cells by those. Or: {SHARED_SPACE_ADVICE}'
        )
    if theirs.unscaled is not None and query.values.sample.shape[0] >= FEW_CELLS and theirs.kind != query.values.kind:
        raise ValueError(
            f"The reference's {origin.source} holds {theirs.kind} values, and the query {query.values.kind} ones. "
            "Process both in the same way, or make the reference with scgeom.pp.recipe_pbmc and pass counts."
        )
