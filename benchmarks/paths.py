"""Whether geodesics follow the cells, and whether curvature repeats between seeds."""

import warnings
from itertools import combinations

import anndata as ad
import numpy as np
from scipy.spatial import KDTree

import scgeom

from .common import SEEDS, echo, table
from .data import read

BEND = 0.8 * np.pi  # the trajectory runs this far round a unit circle, to either side of its middle


def bent_trajectory(n_strays, seed, n=4000):
    """Three quarters of the cells are in the middle stage, and strays lie between the two ends."""
    rng = np.random.default_rng(seed)
    angle = np.r_[-BEND, BEND, rng.uniform(-BEND, BEND, n // 4), rng.normal(0, 0.5, 3 * n // 4)]
    arc = np.c_[np.sin(angle), np.cos(angle)]
    strays = arc[0] + rng.random((n_strays, 1)) * (arc[1] - arc[0])
    plane = np.r_[arc, strays]
    plane[2:] += rng.normal(0, 0.06, plane[2:].shape)
    x = np.c_[plane, rng.normal(0, 0.02, (len(plane), 4))]
    return ad.AnnData(x.astype(np.float32), obsm={"plane": plane})


def bend():
    rows = []
    for n_strays in (30, 80):
        for seed in SEEDS:
            adata = bent_trajectory(n_strays, seed)
            scgeom.tl.geometry(adata, "plane", progress=False)
            scgeom.tl.geom_ae(adata, progress=False)
            for basis in ("plane", "geom_ae"):
                rows.append({"strays": n_strays, "seed": seed, "map": basis})
                for prefer in (False, True):
                    length = scgeom.tl.geodesic(adata, 0, 1, basis=basis, prefer_dense=prefer).length
                    rows[-1][f"prefer_dense={prefer}"] = length / (2 * BEND)
                echo(rows[-1])
    table("A bent trajectory: the geodesic's length over the arc's", rows)


def _real():
    paul = read("paul")
    scgeom.pp.recipe_pbmc(paul)
    return {"paul": paul, "flowsom": read("flow")}


def real():
    rows = []
    for name, adata in _real().items():
        scgeom.tl.geom_ae(adata, progress=False)
        tree, model = KDTree(adata.obsm["X_geom_ae"]), scgeom.get.model(adata)
        cells = KDTree(model.inverse_transform(tree.data))
        usual = np.median(cells.query(cells.data, [20])[0])
        pairs = np.random.default_rng(0).integers(adata.n_obs, size=(15, 2)).tolist()
        for prefer in (False, True):
            paths = [scgeom.tl.geodesic(adata, *pair, prefer_dense=prefer, genes=[]) for pair in pairs]
            paths = [path for path in paths if len(path.path)]
            room = np.concatenate([cells.query(model.inverse_transform(path.path), [20])[0] for path in paths])
            rows.append({"data": name, "prefer_dense": prefer, "connected": len(paths)})
            rows[-1] |= {"mean length": np.mean([path.length for path in paths]), "sparse": np.mean(room > 2 * usual)}
            echo(rows[-1])
    table("15 random pairs: the share of the way with over twice the median spacing", rows)


def curvature():
    paul, rows = _real()["paul"], []
    scgeom.tl.umap_torch(paul, geometry=False, progress=False)
    for basis in ("geom_ae", "umap"):
        found = {False: [], True: []}
        for seed in SEEDS:
            if basis == "umap":
                scgeom.tl.geometry(paul, basis, random_state=seed, progress=False)
            else:
                scgeom.tl.geom_ae(paul, random_state=seed, progress=False)
            for pointwise, columns in found.items():
                scgeom.tl.curvature(paul, basis, pointwise=pointwise)
                columns.append(paul.obs[f"{basis}_curvature"].copy())
        for pointwise, columns in found.items():
            pairs = list(combinations(columns, 2))
            rows.append({"map": basis, "pointwise": pointwise})
            rows[-1]["least rank correlation"] = min(a.corr(b, method="spearman") for a, b in pairs)
            rows[-1]["given"] = np.mean([column.notna().mean() for column in columns])
            rows[-1]["given by both"] = np.mean([(a + b).notna().mean() for a, b in pairs])
            echo(rows[-1])
    table("Curvature on paul, between three seeds", rows)


def main(*only):
    warnings.simplefilter("ignore")
    for part in (bend, real, curvature):
        if not only or part.__name__ in only:
            part()
