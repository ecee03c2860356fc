"""The common causes of an odd map, to plant in counts. Each takes counts and returns the processed result, with the
affected cells in obs["planted"] where the cause is per cell. Samples are in obs["run"], a name that tells nothing."""

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

import scgeom
from scgeom.drivers.genes import MITOCHONDRIAL, PHASES, matching

from .faults import RNG, joined, logged, recipe, scaled, some, subset, thinned, variable, with_x


def usual(adata):
    """As in scanpy's tutorial."""
    adata.raw = logged(adata, 1e4).copy()
    adata = scaled(subset(adata))
    sc.pp.pca(adata, 30, svd_solver="covariance_eigh")
    return adata


def unscaled(adata):
    sc.pp.pca(variable(logged(adata, 1e4), 1000), 30, svd_solver="covariance_eigh")
    return adata


def resampled(adata, cells, factors):
    """The counts of `cells`, with each gene's rate multiplied: thinned below 1, and drawn by type above."""
    x, rng = adata.X.toarray(), RNG(1)
    factors = np.broadcast_to(factors, (cells.sum(), adata.n_vars))
    changed = np.flatnonzero((factors != 1).any(0))
    own, factors = x[np.ix_(cells, changed)], factors[:, changed]
    rates = pd.DataFrame(own / x[cells].sum(1)[:, None]).groupby(types(adata)[cells]).transform("mean").to_numpy()
    extra = rng.poisson(rates * x[cells].sum(1)[:, None] * (factors - 1).clip(0))
    x[np.ix_(cells, changed)] = rng.binomial(own.astype(int), factors.clip(max=1)) + extra
    return with_x(adata, x)


def types(adata):
    """Each cell's type, numbered from the commonest."""
    return pd.Categorical(adata.obs["cell_type"], adata.obs["cell_type"].value_counts().index).codes


def distant_types(adata):
    """The commonest type, and of the next four the one that is least like it."""
    means = np.log1p([adata.X[types(adata) == t].mean(0).A1 for t in range(min(5, types(adata).max() + 1))])
    return 0, np.corrcoef(means)[0].argmin()


def with_runs(adata, run):
    adata.obs["run"] = pd.Categorical(np.asarray(run).astype(int).astype(str))
    return adata


def batches(adata, spread, share=0.5, count=2):
    run = some(adata, share) * RNG(2).integers(1, count, adata.n_obs)
    factors = RNG(3).lognormal(0, spread, (count, adata.n_vars)) ** (RNG(4).random((count, adata.n_vars)) < 0.3)
    return with_runs(resampled(adata, run > 0, factors[run[run > 0]]), run)


def added(adata, genes, rates):
    """With Poisson counts at `rates` (cells, genes) added to `genes`."""
    x = adata.X.toarray()
    x[:, genes] += RNG(1).poisson(rates)
    return with_x(adata, x)


def stressed(adata, share):
    """One sample spends this share of its counts on 40 genes."""
    run, genes = some(adata, 0.4), RNG(2).choice(adata.n_vars, 40, replace=False)
    return with_runs(added(adata, genes, np.outer(run * adata.X.sum(1).A1, np.full(40, share / 40))), run)


def integrated(adata, points, key="X_integrated"):
    adata.obsm[key] = points.astype("f")
    adata.uns["neighbors"] = {"params": {"use_rep": key}}
    return adata


def pulled_together(adata, strength, key="X_integrated"):
    a, b = (types(adata) == t for t in distant_types(adata))
    points = recipe(with_runs(adata, some(adata, 0.5))).obsm["X_pca"].copy()
    # Each cell of the one type moves towards a random cell of the other.
    target = (
        points[RNG(1).choice(np.flatnonzero(a), b.sum())] + RNG(2).normal(size=points[b].shape) * points[a].std(0) / 2
    )
    points[b] += strength * (target - points[b])
    return integrated(adata, points, key)


def centred_by_sample(adata, purity):
    """Two types, each mostly in its own sample, and an integration that takes that for a batch effect."""
    a, b = distant_types(adata)
    adata = adata[np.isin(types(adata), (a, b))].copy()
    run = (types(adata) == 0) == some(adata, purity)
    points = pd.DataFrame(recipe(with_runs(adata, run)).obsm["X_pca"])
    return integrated(adata, (points - points.groupby(run).transform("median")).to_numpy())


def uneven(adata, kept):
    rates = np.repeat(kept, np.diff(adata.X.indptr))
    return thinned(adata, rates)


def lsi(adata, *, binary):
    """TF-IDF and an SVD without centring, whose first component is depth, beside the counts."""
    x = (adata.X > 0).astype("f") if binary else adata.X
    weighted = sparse.diags(1e4 / x.sum(1).A1) @ x @ sparse.diags(x.shape[0] / x.sum(0).A1.clip(1))
    scores = randomized_svd(weighted.log1p(), 30, n_iter=3, random_state=0)[0]
    return integrated(adata, (scores - scores.mean(0)) / scores.std(0), "X_lsi")


def dying(adata, share, mito, kept):
    """Cells that keep some of their cytoplasmic RNA, and whose mitochondrial share rises to about `mito`."""
    cells, genes = some(adata, share), matching(MITOCHONDRIAL, adata.var_names)
    if not genes.any():
        return None
    adata, profile = uneven(adata, np.where(cells, kept, 1)), adata.X[:, genes].sum(0).A1
    amount = cells * adata.X.sum(1).A1 * mito / (1 - mito) * RNG(2).lognormal(0, 0.3, adata.n_obs)
    adata.obs["planted"] = cells
    return added(adata, genes, np.outer(amount, profile / profile.sum()))


def cycling(adata, share, amount, *, ring):
    """Dividing cells spend up to `amount` of their counts on a phase's genes: in two states, or around a ring."""
    s, g2m = (matching(pattern, adata.var_names) for pattern in PHASES.values())
    if min(s.sum(), g2m.sum()) < 10:
        return None
    angle = RNG(2).uniform(0, 2 * np.pi, adata.n_obs)
    levels = (1 + np.c_[np.cos(angle), np.sin(angle)]) / 2 if ring else np.c_[angle < np.pi, angle >= np.pi]
    weights = np.c_[s / s.sum(), g2m / g2m.sum()][s | g2m].T * RNG(3).lognormal(0, 0.5, (s | g2m).sum())
    return added(adata, s | g2m, (amount * some(adata, share) * adata.X.sum(1).A1)[:, None] * (levels @ weights))


def with_doublets(adata, share, *, two_types=False, kept=1.0):
    count, rng = int(share * adata.n_obs), RNG(1)
    pools = [np.flatnonzero(types(adata) == t) for t in distant_types(adata)] if two_types else [adata.n_obs] * 2
    first, second = (rng.choice(pool, count) for pool in pools)
    return joined(adata, thinned(ad.AnnData(adata.X[first] + adata.X[second], var=adata.var[[]]), kept))


def with_features(adata, names, level, *, typed):
    """Each cell has about `level` counts of one feature, and a background of the others."""
    rates = level * (0.03 + np.eye(len(names))[RNG(1).integers(0, len(names), adata.n_obs)])
    extra = ad.AnnData(sparse.csr_matrix(RNG(2).poisson(rates).astype("f")), adata.obs, pd.DataFrame(index=names))
    both = ad.concat([adata, extra], axis=1, merge="first")
    if typed:
        both.var["feature_types"] = np.repeat(["Gene Expression", "Antibody Capture"], [adata.n_vars, len(names)])
    return both


def then(process, plant, *args, **options):
    """A cause that cannot be planted for want of its genes gives None."""
    return lambda adata: None if (planted := plant(adata, *args, **options)) is None else process(planted)


def standardised(adata):
    adata = subset(logged(adata))
    scgeom.pp.standardize(adata, use_rep="X")
    sc.pp.pca(adata, 30, svd_solver="covariance_eigh")
    return adata


CAUSES = {
    "batch_effect": {
        "genes x 0.5": then(recipe, batches, 0.5),
        "genes x 1, a fifth of the cells": then(usual, batches, 1, 0.2),
        "genes x 1, four samples": then(recipe, batches, 1, 0.75, 4),
        "40 genes, 3%": then(recipe, stressed, 0.03),
        "40 genes, 15%": then(recipe, stressed, 0.15),
    },
    "over_integrated": {
        "two types, 80%": lambda a: pulled_together(a, 0.8),
        "two types, over X_pca": lambda a: pulled_together(a, 1, "X_pca"),
        "samples 90% pure, centred": lambda a: centred_by_sample(a, 0.9),
    },
    "depth_effect": {
        "40% at a quarter": lambda a: unscaled(uneven(a, np.where(some(a, 0.4), 0.25, 1))),
        "40% at a tenth": lambda a: recipe(uneven(a, np.where(some(a, 0.4), 0.1, 1))),
        "10-fold range": lambda a: usual(uneven(a, 10 ** -RNG(1).random(a.n_obs))),
        "LSI": lambda a: lsi(a, binary=False),
        "LSI, binary": lambda a: lsi(a, binary=True),
    },
    "dying_cells": {
        "2% at 50%": then(recipe, dying, 0.02, 0.5, 0.3),
        "10% at 25%": then(usual, dying, 0.1, 0.25, 0.5),
        "25% at 40%": then(recipe, dying, 0.25, 0.4, 0.3),
        "10% at 20%, no loss": then(unscaled, dying, 0.1, 0.2, 1),
    },
    "cell_cycle": {
        "5% of the cells": then(recipe, cycling, 0.05, 0.05, ring=False),
        "30%": then(usual, cycling, 0.3, 0.02, ring=False),
        "30%, strong": then(recipe, cycling, 0.3, 0.08, ring=False),
        "a ring": then(recipe, cycling, 1, 0.06, ring=True),
    },
    "doublets": {
        "5%": then(recipe, with_doublets, 0.05),
        "15%": then(usual, with_doublets, 0.15),
        "3% of two types": then(recipe, with_doublets, 0.03, two_types=True),
        "8% of two types, 60% of the reads": then(unscaled, with_doublets, 0.08, two_types=True, kept=0.6),
    },
    "non_gene_features": {
        "hashtags": then(recipe, with_features, [f"HTO_{i}" for i in range(4)], 100, typed=False),
        "antibodies": then(recipe, with_features, [f"CD{i}_TotalSeqB" for i in range(12)], 500, typed=False),
        "by type": then(usual, with_features, [f"tag{i}" for i in range(8)], 50, typed=True),
    },
    "scaled_genes": {"scanpy": usual, "not centred": standardised},
}
