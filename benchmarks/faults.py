"""Faults to plant in counts, and sound pipelines. Each takes counts and returns the result, with the faulty cells
in obs["planted"] where the fault is per cell."""

import anndata as ad
import numpy as np
import scanpy as sc
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

import scgeom

RNG = np.random.default_rng


def logged(adata, target=None, base=None):
    sc.pp.normalize_total(adata, target_sum=target)
    adata.X = adata.X.log1p() / np.float32(np.log(base or np.e))
    return adata


def variable(adata, count=2000):
    sc.pp.highly_variable_genes(adata, n_top_genes=min(count, adata.n_vars))
    return adata


def subset(adata):
    return adata[:, variable(adata).var["highly_variable"]].copy()


def scaled(adata):
    sc.pp.scale(adata, max_value=10)
    return adata


def with_x(adata, x):
    adata.X = sparse.csr_matrix(x, dtype=np.float32)
    adata.X.eliminate_zeros()
    return adata


def mapped(adata, function):
    adata.X.data = function(adata.X.data).astype(np.float32)
    adata.X.eliminate_zeros()
    return adata


def some(adata, share):
    return RNG(0).random(adata.n_obs) < share


def thinned(adata, share):
    return mapped(adata, lambda counts: RNG(0).binomial(counts.astype(int), share))


def joined(sound, planted):
    both = ad.concat([sound, planted], index_unique="-")
    both.obs["planted"] = np.arange(both.n_obs) >= sound.n_obs
    return both


def in_parts(adata, share, first, second):
    return joined(first(adata[~some(adata, share)].copy()), second(adata[some(adata, share)].copy()))


def recipe(adata):
    scgeom.pp.recipe_pbmc(adata)
    return adata


def pearson(adata):
    adata = adata[:, variable(logged(adata.copy())).var["highly_variable"]].copy()
    adata = adata[np.asarray(adata.X.sum(1)).ravel() > 0].copy()
    sc.experimental.pp.normalize_pearson_residuals(adata)
    return adata


def regressed(adata):
    adata.obs["depth"] = np.asarray(adata.X.sum(1)).ravel()
    adata = subset(logged(adata))
    sc.pp.regress_out(adata, "depth")
    return scaled(adata)


def decontaminated(adata):
    """As SoupX: each count loses its expected share of ambient RNA."""
    x = adata.X.tocoo()
    soup = 0.1 * np.asarray(x.sum(1)).ravel()[x.row] * (np.asarray(x.sum(0)).ravel() / x.sum())[x.col]
    return with_x(adata, sparse.coo_matrix((np.maximum(x.data - soup, 0), (x.row, x.col)), x.shape))


SOUND = {
    "recipe": recipe,
    "scanpy": lambda a: variable(logged(a)),
    "scanpy, subset": lambda a: subset(logged(a, 1e4)),
    "scanpy, scaled": lambda a: scaled(variable(logged(a[:3000].copy()))),
    "scanpy, subset and scaled": lambda a: scaled(subset(logged(a))),
    "CPM": lambda a: logged(a, 1e6, 2),
    "normalised again after the log": lambda a: normalised(logged(a)),
    "Pearson residuals": pearson,
    "regress_out": regressed,
    "SoupX": lambda a: logged(decontaminated(a)),
    "SoupX, recipe": lambda a: recipe(decontaminated(a)),
    "SoupX, subset": lambda a: subset(logged(decontaminated(a))),
    "some scaled cells": lambda a: (b := scaled(subset(logged(a))))[
        b.obs["cell_type"] == b.obs["cell_type"].mode()[0]
    ].copy(),
    "one sample 5x shallower": lambda a: recipe(in_parts(a, 0.4, lambda b: b, lambda b: thinned(b, 0.2))),
    "one sample 10x shallower": lambda a: logged(in_parts(a, 0.4, lambda b: b, lambda b: thinned(b, 0.1))),
}


def copies(adata, share, change=lambda a: a):
    return logged(joined(adata, change(adata[some(adata, share)].copy())))


def droplets(adata, share, most):
    rng, profile = RNG(0), np.asarray(adata.X.sum(0), dtype=float).ravel()
    sizes = rng.integers(most // 5, most + 1, int(share * adata.n_obs))
    genes = rng.choice(adata.n_vars, sizes.sum(), p=profile / profile.sum())
    x = sparse.csr_matrix(
        (np.ones(len(genes), "f"), (np.repeat(np.arange(len(sizes)), sizes), genes)), (len(sizes), adata.n_vars)
    )
    return logged(joined(adata, ad.AnnData(x, var=adata.var[[]])))


def normalised(adata, target=None):
    sc.pp.normalize_total(adata, target_sum=target)
    return adata


def few_genes(adata, count):
    return logged(adata[:, variable(logged(adata.copy()), count).var["highly_variable"]].copy(), 1e4)


def inflated(adata, count, factor):
    adata = subset(logged(adata))
    weights = np.ones(adata.n_vars)
    weights[np.argsort(-adata.X.toarray().var(0))[5 : 5 + count]] = factor
    return with_x(adata, adata.X @ sparse.diags(weights))


def inflated_components(adata, factor):
    adata = recipe(adata)
    adata.obsm["X_pca"][:, [2, 5]] *= factor
    return adata


def averaged(adata, k, steps=1):
    adata = subset(logged(adata))
    graph, x = kneighbors_graph(scgeom.PCA(20).fit_transform(adata.X), k, include_self=True) / k, adata.X
    for _ in range(steps):
        x = graph @ x
    return with_x(adata, x)


def jittered(adata):
    return mapped(adata, lambda counts: counts + (RNG(0).random(len(counts)) < 0.05))


FAULTS = {
    "transposed": {
        "counts": lambda a: a.T,
        "then the recipe": lambda a: recipe(a[:, a.X.getnnz(axis=0) > 0].copy().T),
        "then logged": lambda a: logged(a.T),
        "after the log": lambda a: logged(a).T,
    },
    "duplicate_cells": {
        "1%": lambda a: copies(a, 0.01),
        "all": lambda a: copies(a, 1),
        "5% of counts raised": lambda a: copies(a, 0.2, jittered),
        "80% of the reads": lambda a: copies(a, 0.2, lambda b: thinned(b, 0.8)),
    },
    "empty_cells": {
        "2%, to 10 counts": lambda a: droplets(a, 0.02, 10),
        "20%, to 50": lambda a: droplets(a, 0.2, 50),
        "as many, to 100": lambda a: droplets(a, 1, 100),
    },
    "not_normalized": {
        "log": lambda a: mapped(a, np.log1p),
        "subset, scaled": lambda a: scaled(subset(mapped(a, np.log1p))),
        "log first": lambda a: normalised(mapped(a, np.log1p), 1e4),
        "SoupX": lambda a: mapped(decontaminated(a), np.log1p),
    },
    "not_logged": {"counts": lambda a: a, "median": normalised, "CPM": lambda a: normalised(a, 1e6)},
    "logged_twice": {
        "median": lambda a: mapped(logged(a), np.log1p),
        "CPM, subset": lambda a: subset(mapped(logged(a, 1e6), np.log1p)),
        "recipe": lambda a: mapped(recipe(a), np.log1p),
        "normalised twice": lambda a: logged(logged(a, 1e4), 1e4),
        "normalised twice, other bases, subset": lambda a: subset(logged(logged(a, 1e6, 10), None, 2)),
        "normalised twice, SoupX": lambda a: logged(logged(decontaminated(a), 1e4), 1e4),
    },
    "mixed_scales": {
        "5% not logged": lambda a: in_parts(a, 0.05, logged, normalised),
        "half counts": lambda a: in_parts(a, 0.5, logged, lambda b: b),
        "20% scaled": lambda a: in_parts(a, 0.2, logged, lambda b: with_x(b, scaled(logged(b)).X)),
        "30% CPM": lambda a: in_parts(a, 0.3, lambda b: logged(b, 1e4), lambda b: logged(b, 1e6)),
        "30% twice the target": lambda a: in_parts(a, 0.3, lambda b: logged(b, 1e4), lambda b: logged(b, 2e4)),
        "20% logged, then the recipe": lambda a: recipe(in_parts(a, 0.2, lambda b: b, logged)),
        "20% CPM, then the recipe": lambda a: recipe(in_parts(a, 0.2, lambda b: b, lambda b: normalised(b, 1e6))),
        "20% normalised and logged twice": lambda a: in_parts(a, 0.2, logged, lambda b: logged(logged(b))),
    },
    "too_few_genes": {
        "10 genes": lambda a: few_genes(a, 10),
        "50 genes": lambda a: few_genes(a, 50),
        "30 counts": lambda a: logged(thinned(a, 30 / np.median(a.X.sum(1).A))),
    },
    "dominant_features": {
        "2 genes x 30": lambda a: inflated(a, 2, 30),
        "5 genes x 10": lambda a: inflated(a, 5, 10),
        "2 PCs x 30": lambda a: inflated_components(a, 30),
    },
    "quantized": {
        "logs cast": lambda a: mapped(logged(a), np.floor),
        "logs to 0.1": lambda a: mapped(logged(a, 1e4), lambda v: v.round(1)),
        "10,000 cast, then log": lambda a: mapped(mapped(normalised(a, 1e4), np.floor), np.log1p),
        "median rounded, then log": lambda a: mapped(mapped(normalised(a), np.rint), np.log1p),
    },
    "smoothed": {
        "5": lambda a: averaged(a, 5),
        "30": lambda a: averaged(a, 30),
        "10, thrice": lambda a: averaged(a, 10, 3),
    },
}
