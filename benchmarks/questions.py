"""Areas, geodesics and curvature on the Earth."""

import warnings

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

import scgeom

from .common import echo, table
from .earth import N, thinned


def earth_map(adata, name):
    if name == "mercator":
        longitude, latitude = (np.radians(adata.obs[column].to_numpy()) for column in ("longitude", "latitude"))
        adata.obsm[name] = np.c_[longitude, np.arcsinh(np.tan(latitude))]
        scgeom.tl.geometry(adata, name)
    elif name == "tsne":
        scgeom.tl.tsne_torch(adata, progress=False)
    else:
        options = {"preset": "paper", "variant": "vanilla", "n_epochs": 40} if name == "vanilla" else {}
        scgeom.tl.geom_ae(adata, key_added=name, progress=False, **options)


def over_land(adata, count=30):
    """Pairs of points, at least 2,000 km apart, whose great circle never leaves the land."""
    rng, tree, pairs = np.random.default_rng(0), KDTree(adata.X), []
    while len(pairs) < count:
        a, b = rng.integers(adata.n_obs, size=2)
        arc = np.linspace(adata.X[a], adata.X[b], 60)
        angle = np.arccos(min(1, adata.X[a] @ adata.X[b]))
        if angle > 0.3 and tree.query(arc / np.linalg.norm(arc, axis=1, keepdims=True))[0].max() < 0.02:
            pairs.append((a, b, angle))
    return pairs


def main():
    warnings.simplefilter("ignore")
    whole, areas, paths = scgeom.datasets.earth(N), [], []
    for name in ("mercator", "vanilla", "tsne", "geom_ae"):
        for thin in ("none", "Africa", "Europe"):
            earth_map(adata := thinned(whole, thin), name)
            shares = scgeom.tl.areas(adata, "continent", name)["decoded"] / pd.Series(whole.uns["land_share"])
            areas.append({"map": name, "thinned": thin} | shares.round(2).to_dict())
            echo(areas[-1])
            if thin == "none":
                scgeom.tl.curvature(adata, name)
                errors = [
                    abs(scgeom.tl.geodesic(adata, a, b, basis=name, genes=[]).length / angle - 1)
                    for a, b, angle in over_land(adata)
                ]
                paths.append({"map": name, "median curvature": adata.obs[f"{name}_curvature"].median()})
                paths[-1] |= {
                    "median error of length": np.median(errors),
                    "paths within 5%": np.mean(np.array(errors) < 0.05),
                }
                echo(paths[-1])
    table("Earth: decoded share over share of the land", areas)
    table("Earth: curvature, and 30 geodesics over land", paths)
