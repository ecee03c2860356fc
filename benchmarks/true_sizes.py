"""Does a map draw populations at their true size? Judged by the reference yardsticks, which use no decoder."""

import warnings

import anndata as ad
import numpy as np
from scipy.stats import spearmanr

import scgeom

from .common import as_adata, cached, table, yardstick

DATA = ["pbmc3k", "kang", "paul", "worm"]


def densmap(x):
    import umap

    return umap.UMAP(densmap=True, random_state=0).fit_transform(x)


MAPS = {
    "tl.geom_ae": lambda x: scgeom.GeometricAutoencoder(progress=False).fit_transform(x),
    "UMAP": lambda x: scgeom.UMAP(progress=False).fit_transform(x),
    "t-SNE": lambda x: scgeom.TSNE(progress=False).fit_transform(x),
    "densMAP": densmap,
    "PCA": lambda x: scgeom.PCA(2).fit_transform(x),
}


def cells(name, space):
    """The yardstick's cells, as scanpy's scaled PCs or as the recipe's."""
    x, labels = yardstick("sizes").cells(name)
    if space == "recipe":
        inputs = yardstick("inputs")
        adata = scgeom.pp.recipe_pbmc(ad.read_h5ad(inputs.DATA / inputs.COUNTS[name]), copy=True)
        x = adata.obsm["X_pca"][np.sort(np.random.default_rng(0).permutation(adata.n_obs)[: len(x)])]
    return x, labels


def report(name, space, method):
    def measure():
        return yardstick("sizes").report(*cells(name, space), MAPS[method])

    scores = measure() if method == "tl.geom_ae" else cached(f"sizes_{method}_{name}_{space}", measure)
    return {"data": name, "PCs": space, "map": method} | scores


def default():
    table("Sizes", [report(name, space, "tl.geom_ae") for space in ("scaled", "recipe") for name in DATA])


def peers():
    table("Sizes of other maps", [report(name, "scaled", method) for method in list(MAPS)[1:] for name in DATA])


def discs():
    rows, size = [], yardstick("sizes").size
    for count, apart in [(10, 15), (60, 15), (150, 15), (10, 150), (60, 150), (150, 150)]:
        x, labels, exact, true = yardstick("atlas").discs(10_000, count, apart)
        adata = as_adata(x)
        adata.obsm["exact"], adata.obs["disc"] = exact, labels
        scgeom.tl.geom_ae(adata, progress=False), scgeom.tl.geometry(adata, "exact"), scgeom.tl.umap_torch(adata)
        drawn = np.array([size(adata.obsm["X_geom_ae"][labels == disc]) for disc in range(count)]) / true
        by_disc = adata.obs.groupby("disc").mean()
        row = {"discs": count, "apart": apart}
        row["within 1.3x"] = np.mean(np.abs(np.log(drawn / np.median(drawn))) < np.log(1.3))
        row["exact: worst area"] = np.exp(by_disc["exact_logdet"].abs().max() / 2)
        row["exact: worst anisotropy"] = by_disc["exact_anisotropy"].max()
        row["UMAP: rank correlation"] = spearmanr(scgeom.tl.areas(adata, "disc", "umap")["decoded"], true)[0]
        rows.append(row)
    table("Flat discs", rows)


def types():
    atlas, rows = yardstick("atlas"), []
    for count, features in [(40, 10), (100, 10), (40, 30), (100, 30)]:
        x, labels = atlas.types(15_000, count, features)
        scores = {name: atlas.accuracy_by_type(MAPS[name](x), labels).mean() for name in ("tl.geom_ae", "UMAP")}
        rows.append({"types": count, "features": features} | scores)
    table("Mean accuracy by type", rows)


def heat():
    rows, size = [], yardstick("sizes").size
    for space in ("scaled", "recipe"):
        row = {"PCs": space}
        for name in DATA:
            x, labels = cells(name, space)
            adata = scgeom.tl.umap_torch(as_adata(x), copy=True)
            z, logdet = adata.obsm["X_umap"], adata.obs["umap_logdet"].to_numpy()
            groups = [labels == group for group in np.flatnonzero(np.bincount(labels) >= 50)]
            gaps = np.array([logdet[rows].mean() / 2 + np.log(size(z[rows]) / size(x[rows])) for rows in groups])
            row[name] = np.exp(np.abs(gaps - np.median(gaps)).mean())
        rows.append(row)
    table("A UMAP's heat map against its populations' sizes: the typical factor", rows)


def main(*only):
    warnings.simplefilter("ignore")
    for part in (default, discs, types, heat, peers):
        if not only or part.__name__ in only:
            part()
