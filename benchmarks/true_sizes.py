"""Does a map draw populations at their true size? Judged by the yardsticks, which use no decoder."""

import warnings
from functools import partial

import numpy as np
from scipy.stats import spearmanr

import scgeom

from .common import as_adata, best_of, cached, echo, table
from .data import load, read
from .yardsticks import simulations, sizes
from .yardsticks.peers import densmap
from .yardsticks.sizes import across, measurable, size

DATA = ["pbmc3k", "kang", "paul", "worm"]
MOST_CELLS = 6000  # each report makes ten maps


MAPS = {
    "tl.geom_ae": lambda x: scgeom.GeometricAutoencoder(progress=False).fit_transform(x),
    "UMAP": lambda x: scgeom.UMAP(progress=False).fit_transform(x),
    "t-SNE": lambda x: scgeom.TSNE(progress=False).fit_transform(x),
    "densMAP": densmap,
    "PCA": lambda x: scgeom.PCA(2).fit_transform(x),
}


def cells(name, space):
    """Some cells, as scanpy's scaled PCs or the recipe's, and their populations: in kang, by type and condition."""
    x, labels = load(name)
    if name == "kang":
        labels = 2 * labels + read(name).obs["condition"].cat.codes.to_numpy()
    if space == "recipe":
        x = scgeom.pp.recipe_pbmc(read(name), copy=True).obsm["X_pca"]
    rows = np.sort(np.random.default_rng(0).permutation(len(x))[:MOST_CELLS])
    return x[rows], labels[rows]


def report(name, space, method):
    def measure():
        return sizes.report(*cells(name, space), MAPS[method])

    scores = measure() if method == "tl.geom_ae" else cached(f"sizes_{method}_{name}_{space}", measure)
    return echo({"data": name, "PCs": space, "map": method} | scores)


def default():
    table("Sizes", [report(name, space, "tl.geom_ae") for space in ("scaled", "recipe") for name in DATA])


def peers():
    table("Sizes of other maps", [report(name, "scaled", method) for method in list(MAPS)[1:] for name in DATA])


def discs():
    rows = []
    for count, apart in [(10, 15), (60, 15), (150, 15), (10, 150), (60, 150), (150, 150)]:
        x, labels, exact, true = simulations.discs(10_000, count, apart)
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
        rows.append(echo(row))
    table("Flat discs", rows)


def types():
    rows = []
    for count, features in [(40, 10), (100, 10), (40, 30), (100, 30)]:
        x, labels = simulations.types(15_000, count, features)
        scores = {name: simulations.accuracy_by_type(MAPS[name](x), labels).mean() for name in ("tl.geom_ae", "UMAP")}
        rows.append({"types": count, "features": features} | scores)
        echo(rows[-1])
    table("Mean accuracy by type", rows)


def heat():
    rows = []
    for space in ("scaled", "recipe"):
        row = {"PCs": space}
        for name in DATA:
            x, labels = cells(name, space)
            adata = scgeom.tl.umap_torch(as_adata(x), copy=True)
            z, logdet = adata.obsm["X_umap"], adata.obs["umap_logdet"].to_numpy()
            groups = [labels == group for group in measurable(labels)]
            gaps = np.array([logdet[rows].mean() / 2 + np.log(size(z[rows]) / size(x[rows])) for rows in groups])
            row[name] = np.exp(np.abs(gaps - np.median(gaps)).mean())
        rows.append(echo(row))
    table("A UMAP's heat map against its populations' sizes: the typical factor", rows)


def _sets():
    yield from ((name, *cells(name, "scaled")) for name in DATA)
    yield "40 types", *simulations.types(15_000, 40, 10)
    yield "100 types", *simulations.types(15_000, 100, 30)


def _labelled_umap(x, labels, **options):
    adata = scgeom.tl.umap_torch(as_adata(x), copy=True, progress=False, **options)
    adata.obs["type"] = labels
    return adata


def areas():
    rows, rng = [], np.random.default_rng(0)
    for name, x, labels in _sets():
        adata, large = _labelled_umap(x, labels, geometry=False), measurable(labels)
        whole = scgeom.tl.areas(adata, "type", "umap")
        plain = [size(adata.obsm["X_umap"][labels == group]) / size(x[labels == group]) for group in large]
        gaps = np.log(whole.loc[large, "ratio"] / plain)
        changes = []
        for group in np.argsort(-np.bincount(labels))[:3]:
            thinned = scgeom.tl.areas(adata[(labels != group) | (rng.random(len(x)) < 0.2)], "type", "umap")
            changes.append(abs(np.log(thinned.loc[group, "size"] / whole.loc[group, "size"])))
        # Cells drawn with replacement are repeated samples of a population whose sizes are known: the whole set's.
        draws = [scgeom.tl.areas(adata[rng.integers(len(x), size=len(x))], "type", "umap") for _ in range(10)]
        row = {"data": name, "ratio, typical gap": np.exp(np.abs(gaps - gaps.median()).median())}
        row["thinned, worst"] = np.exp(max(changes))
        for column in ("size", "ratio"):
            true = whole.loc[large, column]
            covered = [true.between(*(draw.loc[large, column + end] for end in ("_low", "_high"))) for draw in draws]
            row[f"{column} covered"] = np.mean(covered)
        rows.append(echo(row))
    table("tl.areas on a UMAP", rows)


def resize():
    rows = []
    for name, x, labels in _sets():
        adata = _labelled_umap(x, labels)
        for groupby in ("type", None):
            scgeom.tl.resize(adata, "umap", groupby=groupby)
            before, after = (row for _, row in scgeom.tl.quality(adata, ["umap", "umap_resized"]).iterrows())
            row = {"data": name, "labels": bool(groupby), "across before": across(x, adata.obsm["X_umap"], labels)}
            row["after"] = across(x, adata.obsm["X_umap_resized"], labels)
            rows.append(
                row | {f"{key}, after over before": after[key] / before[key] for key in ("knn15", "anisotropy")}
            )
            echo(rows[-1])
    table("tl.resize of a UMAP", rows)
    adata = _labelled_umap(*load("fashion50"), geometry=False)
    seconds = {
        str(groupby): best_of(partial(scgeom.tl.resize, adata, "umap", groupby=groupby, geometry=False))[0]
        for groupby in ("type", None)
    }
    table("Seconds for 70,000 cells, by groupby", [seconds])


def main(*only):
    warnings.simplefilter("ignore")
    for part in (default, discs, types, heat, areas, resize, peers):
        if not only or part.__name__ in only:
            part()
