"""One quick call of each public function on an AnnData, and what it gave as plain numbers."""

import inspect
import re
import zlib
from base64 import b64decode
from dataclasses import dataclass, field

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import snapshot
from scipy import sparse

import scgeom

POINTS = [[0, 0], [1, 1]]
RAISED = (ValueError, KeyError, TypeError)


@dataclass(frozen=True)
class Call:
    name: str
    traits: str
    """What it reads (counts, logs, pcs, map, fitted, expression, labels), and whether it is 2-D only ("flat")."""
    options: dict = field(default_factory=dict)

    @property
    def function(self):
        module, name = self.name.split(".")
        return getattr(getattr(scgeom, module), name)

    def has(self, *traits):
        """Any of these traits, keywords or names."""
        own = {self.name, self.name.split(".")[0], *self.traits.split(), *inspect.signature(self.function).parameters}
        return bool(own & set(traits))

    def __call__(self, adata, **options):
        options = self.options | ({"show": False} if self.has("pl") else {}) | options
        if self.name == "pl.artefacts" and "scgeom_artefacts" not in adata.uns:
            scgeom.tl.artefacts(adata)
        if self.name == "tl.ingest":
            query = options.pop("query", None) or AnnData(obsm={"X_pca": np.ones((4, adata.obsm["X_pca"].shape[1]))})
            self.function(query, adata, **{"use_rep": "X_pca"} | options)
            return numbers(query)
        before = slots(adata)
        returned = self.function(adata, **options)
        written = [value for key, value in slots(adata).items() if key not in before and "X_pca" not in key]
        result = numbers([returned, *written, adata.obsm["X_pca"] if self.name == "pp.recipe_pbmc" else None])
        plt.close("all")
        return result

    def refuses(self, adata, message, raised=RAISED, **options):
        before = snapshot(adata)
        with pytest.raises(raised, match=message):
            self(adata, **options)
        assert snapshot(adata) == before


def slots(adata):
    parts = {name: getattr(adata, name) for name in ("obs", "var", "obsm", "obsp", "layers")}
    return {f"{name} {key}": part[key] for name, part in parts.items() for key in sorted(filter(None, part))}


def numbers(value):
    if isinstance(value, plt.Axes):
        parts = [[dots.get_offsets(), dots.get_array()] for dots in value.collections]
        return numbers(
            [
                parts,
                [line.get_xydata() for line in value.lines],
                [bar.get_width() for bar in value.patches if hasattr(bar, "get_width")],
            ]
        )
    if isinstance(value, list):
        return np.concatenate([[], *map(numbers, value)])
    if isinstance(value, AnnData):
        return numbers([part for key, part in slots(value).items() if "X_pca" not in key])
    if isinstance(value, pd.DataFrame | pd.Series):
        return numbers(pd.DataFrame(value).select_dtypes(["number", "bool"]).to_numpy(dtype=float))
    if hasattr(value, "inverse_transform"):
        return numbers(value.inverse_transform(np.ones((1, getattr(value, "n_components", 2)))))
    if hasattr(value, "html"):
        arrays = re.findall(r'"dtype":"(\w+)","data":"(.*?)"', value.html)
        return numbers([np.frombuffer(zlib.decompress(b64decode(data)), dtype) for dtype, data in arrays])
    if hasattr(value, "path"):
        return numbers(value.path)
    value = value.compute() if hasattr(value, "dask") else value
    return np.ravel([] if value is None else value.toarray() if sparse.issparse(value) else value).astype(float)


NEW = {"key_added": "new"}
ENDS = {"start": 0, "end": 2, "on_cells": False, "n_points": 8}
CALLS = [
    Call("pp.recipe_pbmc", "counts", {"n_top_genes": 60, "n_pcs": 2}),
    Call("pp.select_genes", "counts", {"n_top_genes": 60}),
    Call("pp.recover_counts", "logs"),
    Call("pp.standardize", "pcs", NEW),
    Call("pp.neighbors", "pcs", NEW),
    Call("tl.geom_ae", "pcs", NEW | {"n_epochs": 5}),
    Call("tl.umap_torch", "pcs", NEW | {"maxiter": 10, "geometry": False}),
    Call("tl.tsne_torch", "pcs", NEW | {"maxiter": 10, "geometry": False}),
    Call("tl.embed", "pcs", NEW | {"estimator": scgeom.PaCMAP(max_iter=9), "geometry": False}),
    Call("tl.geometry", "pcs map", {"basis": "other"}),
    Call("tl.quality", "pcs map labels", {"labels": "type"}),
    Call("tl.artefacts", ""),
    Call("tl.drivers", "map labels"),
    Call("tl.resize", "pcs map labels", NEW | {"basis": "other", "groupby": "type", "geometry": False}),
    Call("tl.areas", "map fitted labels flat", {"groupby": "type"}),
    Call("tl.heterogeneity", "labels", {"groupby": "type"}),
    Call("tl.geodesic", "map fitted", ENDS),
    Call("tl.curvature", "map fitted flat", {"pointwise": True}),
    Call("tl.ingest", "map labels", {"obs": "type"}),
    Call("get.model", "map fitted"),
    Call("get.decoded", "map fitted expression", {"points": POINTS}),
    Call("get.changing_genes", "map fitted expression", {"points": POINTS}),
    Call("pl.embedding", "map labels", {"color": "type"}),
    Call("pl.det_heatmap", "map fitted"),
    Call("pl.indicatrices", "map fitted labels flat", {"color": "type"}),
    Call("pl.compare", "map fitted labels flat", {"basis": "geom_ae", "color": "type"}),
    Call("pl.areas", "map fitted labels flat", {"groupby": "type"}),
    Call("pl.heterogeneity", "labels", {"groupby": "type"}),
    Call("pl.grid", "map fitted flat"),
    Call("pl.geodesic", "map fitted flat", {"start": 0, "end": 2}),
    Call("pl.path_genes", "map fitted expression", {"genes": "g7", "start": 0, "end": 2, "on_cells": False}),
    Call("pl.gene_gradient", "map fitted expression flat", {"gene": "g7"}),
    Call("pl.artefacts", ""),
    Call("pl.drivers", "map labels", {"n_maps": 0}),
    Call("pl.loss", "map fitted"),
    Call("pl.explore", "map labels flat", {"color": "type", "genes": []}),
]
