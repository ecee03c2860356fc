from dataclasses import dataclass
from functools import cached_property

from anndata import AnnData

from .._adata.source import expression as read_matrix
from ..artefacts.expression import Expression
from ..artefacts.finding import Finding
from ..preprocessing.values import kind_of_values, sample_cells

RECIPE = "scgeom.pp.recipe_pbmc(adata)"
RELOAD = f"# load the counts of all genes again, then: {RECIPE}"


@dataclass
class Fixes:
    """The code that mends a finding, given where this AnnData still has counts. None of it overwrites counts."""

    adata: AnnData
    expression: Expression | None
    counts_layer: str | None
    layer: str | None

    def __call__(self, finding: Finding, matrix: str) -> str:
        kind, in_obsm = finding.kind, matrix.startswith("obsm")
        if kind in ("duplicate_cells", "empty_cells"):
            return f'adata = adata[~adata.obs["artefact_{kind}"]].copy()' * finding.problem
        if kind == "distorted_map":
            made = "X_geom_ae" in self.adata.obsm and "geom_ae" not in matrix
            return '# read sizes from the "geom_ae" map' if made else "scgeom.tl.geom_ae(adata)"
        if kind == "regular_structure":
            return f'{self._redo(recover=True)}; scgeom.tl.geom_ae(adata, use_rep="X_pca")'
        if kind == "too_few_genes" and "variable" not in finding.evidence:
            more = self._raw_has_counts and self.adata.raw.n_vars > self.adata.n_vars
            return f"before = adata; adata = adata.raw.to_adata(); {RECIPE}" if more else RELOAD
        if kind == "dominant_features" and (in_obsm or not (self.counts_layer or self._raw_has_counts)):
            return self._standardise(matrix)
        return self._redo(recover=kind not in ("quantized", "smoothed")) * finding.problem

    def _standardise(self, matrix: str) -> str:
        if matrix.startswith("obsm"):
            return f"scgeom.pp.standardize(adata, use_rep={matrix[5:-1]})"
        which = f'layer="{self.layer}"' if self.layer else 'use_rep="X"'
        again = f"; sc.pp.pca(adata{', ' + which if self.layer else ''})" if "X_pca" in self.adata.obsm else ""
        return f"scgeom.pp.standardize(adata, {which}){again}"

    def _redo(self, *, recover: bool) -> str:
        """Process the counts again, from wherever they can be had."""
        history = self.expression and self.expression.history
        kind = (
            None
            if self.adata.X is None or not self.adata.n_vars
            else kind_of_values(sample_cells(read_matrix(self.adata, None)))
        )
        # The recipe refuses to overwrite what may be other counts.
        keep = 'adata.layers["before"] = adata.X; ' * (kind is not None and "counts" in kind)
        if self.counts_layer:
            return f'{keep}scgeom.pp.recipe_pbmc(adata, layer="{self.counts_layer}")'
        if recover and self.layer is None and kind == "counts":
            return RECIPE
        if self._raw_has_counts and "counts" not in self.adata.layers and self.adata.raw.var_names.is_unique:
            copied = 'adata.layers["counts"] = adata.raw[:, adata.var_names].X.copy(); '
            return f'{copied}{keep}scgeom.pp.recipe_pbmc(adata, layer="counts")'
        if recover and history and history.from_counts and self.expression.unscaled is self.expression.x:  # type: ignore[union-attr]
            which = f', layer="{self.layer}"' if self.layer else ""
            return f'scgeom.pp.recover_counts(adata{which}); {keep}scgeom.pp.recipe_pbmc(adata, layer="counts")'
        return RECIPE if recover and kind == "fractional counts" else RELOAD

    @cached_property
    def _raw_has_counts(self) -> bool:
        return self.adata.raw is not None and kind_of_values(sample_cells(self.adata.raw.X)) == "counts"
