"""Suggested code that removes an effect from a map. It may be biology, so the code keeps the original data."""

from dataclasses import dataclass
from itertools import chain, count

import pandas as pd
from anndata import AnnData

from .._adata.inspection import FLAG, covariate_column, flag_column
from .._adata.scaled import unscaled_call
from .._adata.source import Source
from ..artefacts.expression import MOST_FEATURES, N_PCS, Points
from ..artefacts.finding import Finding

EQUAL_MEANS = 1e-6  # the share of the variance between samples that rounding leaves after a regression on them
MAP_AGAIN = "  # then make the map again"


def _quoted(name: str) -> str:
    return f'"{name}"' if name.isidentifier() else repr(name)


@dataclass
class CauseFixes:
    """`scaled` is the matrix of scaled genes, if any, and `redo` the code that processes the counts again."""

    adata: AnnData
    points: Points | None
    layer: str | None
    scaled: Source | None
    redo: str

    def __call__(self, finding: Finding) -> str:
        kind, can_redo = finding.kind, not self.redo.startswith("#")
        new_pca = self.redo if can_redo else "sc.pp.pca(adata)"
        if kind in ("dying_cells", "doublets"):
            check = "  # once you have checked their genes" * (not finding.problem)
            return f'before = adata; adata = adata[~adata.obs["{flag_column(self.adata, kind)}"]].copy(){check}'
        if kind == "non_gene_features":
            assert finding.features is not None
            if len(finding.features) != self.adata.n_vars:
                return "# they are only in adata.raw: leave them out of any PCA of it"
            return f'before = adata; adata = adata[:, ~adata.var["{FLAG}{kind}"]].copy(); {new_pca}'
        if kind == "scaled_genes":
            assert self.scaled is not None
            return unscaled_call(self.adata, self.scaled) + MAP_AGAIN
        if kind == "over_integrated":
            again = f"{new_pca}; " * (finding.obsm_key == "X_pca" or "X_pca" not in self.adata.obsm)
            return f'{again}scgeom.pp.neighbors(adata, use_rep="X_pca")  # then map that, or integrate more gently'
        if finding.column is not None and self._means_are_equal(finding.column):
            return (
                "# each sample's mean is removed already, so the effect differs between cell types: use Harmony or scVI"
            )
        if finding.column is not None:
            key = self._unused_key("X_integrated")
            return (
                self._regress(f'[[{_quoted(finding.column)}]].astype(str).astype("category")', key)
                + f'; scgeom.tl.umap_torch(adata, key_added="{self._unused_key("X_umap_integrated")}")'
                + "  # a second map, without each sample's mean. If samples hold different cell types, or the effect "
                + "differs between types as a treatment's does, integrate with Harmony or scVI instead"
            )
        key = self._unused_key("X_without_cycle" if kind == "cell_cycle" else "X_without_depth")
        if finding.component is not None:
            assert self.points is not None
            kept = f"[i for i in range({self.points.values.shape[1]}) if i != {finding.component}]"
            return self._use(f"{self._matrix}[:, {kept}]", key) + MAP_AGAIN
        if finding.even_depth is not None and can_redo:
            return (
                f"before = adata; adata = adata.copy(); {self.redo}; "
                'adata = sc.AnnData(adata.layers["counts"].astype(int), obs=adata.obs, var=adata.var); '
                f"sc.pp.downsample_counts(adata, counts_per_cell={finding.even_depth}); scgeom.pp.recipe_pbmc(adata)"
                + MAP_AGAIN
            )
        columns = ", ".join(_quoted(covariate_column(self.adata, name)) for name in finding.covariates)
        return self._regress(f"[[{columns}]]", key) + MAP_AGAIN

    def _means_are_equal(self, column: str) -> bool:
        if self.points is None:
            return False
        values = pd.DataFrame(self.points.values)
        means = values.groupby(self.adata.obs[column].astype(str).to_numpy()).transform("mean")
        return bool(means.var().sum() < EQUAL_MEANS * values.var().sum())

    @property
    def _matrix(self) -> str:
        """Code for the examined representation, as an array."""
        if self.points is None:
            x = f"adata.to_df({_quoted(self.layer) if self.layer else ''}).to_numpy()"
            return x if self.adata.n_vars <= MOST_FEATURES else f"scgeom.PCA({N_PCS}).fit_transform({x})"
        stored = self.adata.obsm[self.points.key]
        code = f"adata.obsm[{_quoted(self.points.key)}]" + ".to_numpy()" * isinstance(stored, pd.DataFrame)
        width = self.points.values.shape[1]
        return code if width == stored.shape[1] else f"{code}[:, :{width}]"

    def _regress(self, columns: str, key: str) -> str:
        start = f"pcs = sc.AnnData({self._matrix}.copy(), obs=adata.obs{columns}); "
        return f"{start}sc.pp.regress_out(pcs, list(pcs.obs)); {self._use('pcs.X', key)}"

    @staticmethod
    def _use(values: str, key: str) -> str:
        """Code that stores `values` and builds the neighbour graph on them, which makes them the default input."""
        return f'adata.obsm["{key}"] = {values}; scgeom.pp.neighbors(adata, use_rep="{key}")'

    def _unused_key(self, key: str) -> str:
        names = chain([key], (f"{key}_{number}" for number in count(2)))
        return next(name for name in names if not {name, name.removeprefix("X_")} & set(self.adata.obsm))
