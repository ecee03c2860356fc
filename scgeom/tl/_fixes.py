from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np
from anndata import AnnData

from .._adata.counts import raw_has_these_genes, raw_kind, recipe_from_raw
from .._adata.inspection import flag_column
from .._adata.source import Source, classified
from .._adata.source import expression as read_matrix
from ..artefacts.expression import Expression, Points
from ..artefacts.finding import CAUSES, Finding
from ..preprocessing.values import Kind
from ._cause_fixes import CauseFixes

RECIPE = "scgeom.pp.recipe_pbmc(adata)"
RECIPE_FROM_LAYER = 'scgeom.pp.recipe_pbmc(adata, layer="counts")'
RELOAD = f"# load the counts again, with all genes, then: {RECIPE}"
UNIT_TOLERANCE = 1e-3  # a row was normalised if the value of one count is further than this from 1


@dataclass
class Fixes:
    """Suggests code that fixes a finding, from wherever this AnnData has counts. The code never overwrites them."""

    adata: AnnData
    findings: Sequence[Finding]
    expression: Expression | None
    layer: str | None
    counts: Expression | None
    counts_layer: str | None
    use_raw: bool
    points: Points | None
    scaled: Source | None

    def __call__(self, finding: Finding) -> str:
        kind = finding.kind
        if kind in (*CAUSES, "non_gene_features", "scaled_genes"):
            return CauseFixes(self.adata, self.points, self.layer, self.scaled, self._redo(recover=True))(finding)
        if kind == "transposed":
            return self._transpose()
        if kind in ("duplicate_cells", "empty_cells"):
            return f'adata = adata[~adata.obs["{flag_column(self.adata, kind)}"]].copy()' if finding.problem else ""
        if kind == "distorted_map":
            made = "X_geom_ae" in self.adata.obsm and finding.obsm_key != "X_geom_ae"
            return '# read sizes from the "geom_ae" map' if made else "scgeom.tl.geom_ae(adata)"
        if kind == "regular_structure":
            return f'{self._redo(recover=True)}; scgeom.tl.geom_ae(adata, use_rep="X_pca")'
        if kind == "too_few_genes" and not finding.in_selection:
            more = self.adata.raw is not None and self.adata.raw.n_vars > self.adata.n_vars
            return (more and recipe_from_raw(self.adata)) or RELOAD
        if kind == "dominant_features" and finding.obsm_key is not None:
            return f'scgeom.pp.standardize(adata, use_rep="{finding.obsm_key}")'
        if kind == "dominant_features" and not (self.counts_layer or self._raw_has_counts):
            return self._standardize()
        return self._redo(recover=kind not in ("quantized", "smoothed")) if finding.problem else ""

    def _standardize(self) -> str:
        which = f'layer="{self.layer}"' if self.layer else 'use_rep="X"'
        again = f"; sc.pp.pca(adata{', ' + which if self.layer else ''})" if "X_pca" in self.adata.obsm else ""
        return f"scgeom.pp.standardize(adata, {which}){again}"

    def _transpose(self) -> str:
        """Start again from the counts, since every result so far treated genes as cells."""
        start = "before = adata.to_memory(); " if self.adata.isbacked else "before = adata; "
        history = self.expression.history if self.expression else None
        if self.counts_layer:
            counts, columns = f'before.layers["{self.counts_layer}"]', "before.var"
        elif self._kind_of_x == "counts":
            counts, columns = "before.X", "before.var"
        elif self._raw_has_counts:
            counts, columns = "before.raw.X", "before.raw.var"
        elif (
            history is None
            or np.mean(history.whole & ((history.n_logs > 0) | (abs(history.unit - 1) > UNIT_TOLERANCE))) < 0.5
        ):
            # The rows were not normalised or logged, so any processing was done before the matrix was transposed.
            return f"{start}adata = before.copy().T"
        elif self._can_recover:
            start += f"scgeom.pp.recover_counts(before{self._layer_argument}); "
            counts, columns = 'before.layers["counts"]', "before.var"
        else:
            return f"# load the counts again, then: adata = adata.T; {RECIPE}"
        obs = f'{columns}.drop(columns="highly_variable", errors="ignore")'
        var = f'before.obs.drop(columns="{flag_column(self.adata, "transposed")}")'
        return f"{start}adata = sc.AnnData({counts}.T.copy(), obs={obs}, var={var}); {RECIPE}"

    def _redo(self, *, recover: bool) -> str:
        """Process the counts again, from wherever they are stored or can be recovered."""
        kind, unused = self._kind_of_x, self._unused_layers()
        # The recipe refuses to overwrite what may be other counts.
        keep = f'adata.layers["{next(unused)}"] = adata.X; ' if kind in ("counts", "fractional counts") else ""
        if self.counts_layer and not any(finding.in_counts for finding in self.findings):
            return f'{keep}scgeom.pp.recipe_pbmc(adata, layer="{self.counts_layer}")'
        # Whole numbers are not all counts if some cells were multiplied.
        from_x = recover and self.layer is None and all(finding.kind != "mixed_scales" for finding in self.findings)
        from_x &= "counts" not in self.adata.layers
        if from_x and kind == "counts":
            return RECIPE
        moved = next(unused)
        rename_counts = f'adata.layers["{moved}"] = adata.layers.pop("counts"); ' * ("counts" in self.adata.layers)
        if self._raw_has_counts and raw_has_these_genes(self.adata):
            copied = 'adata.layers["counts"] = adata.raw[:, adata.var_names].X.copy(); '
            return f"{rename_counts}{copied}{keep}{RECIPE_FROM_LAYER}"
        if self.counts and _gives_counts(self.counts):
            source = moved if self.counts_layer == "counts" else self.counts_layer
            return f'{rename_counts}scgeom.pp.recover_counts(adata, layer="{source}"); {keep}{RECIPE_FROM_LAYER}'
        if recover and self._can_recover:
            return f"scgeom.pp.recover_counts(adata{self._layer_argument}); {keep}{RECIPE_FROM_LAYER}"
        # Logs that were normalised again can be mistaken for fractional counts.
        logged = any(finding.kind == "logged_twice" for finding in self.findings)
        return RECIPE if from_x and kind == "fractional counts" and not logged else RELOAD

    def _unused_layers(self) -> Iterator[str]:
        """Names under which to keep a matrix that a fix replaces."""
        names = (f"{number}_before" if number > 1 else "before" for number in count(1))
        return (name for name in names if name not in self.adata.layers)

    @property
    def _layer_argument(self) -> str:
        return f', layer="{self.layer}"' if self.layer else ""

    @cached_property
    def _can_recover(self) -> bool:
        """Whether `pp.recover_counts` would work on the examined matrix."""
        possible = not self.use_raw and "counts" not in self.adata.layers
        return possible and self.expression is not None and _gives_counts(self.expression)

    @cached_property
    def _kind_of_x(self) -> Kind | None:
        if self.adata.X is None or not self.adata.n_vars:
            return None
        return classified(read_matrix(self.adata, None)).kind

    @cached_property
    def _raw_has_counts(self) -> bool:
        return raw_kind(self.adata) == "counts"


def _gives_counts(matrix: Expression) -> bool:
    return matrix.unscaled is matrix.x and matrix.history is not None and matrix.history.gives_counts(matrix.x)
