"""Every public call at 500, 13,000 and 200,000 simulated cells, and on real flow cytometry, beside its peer.

No default was tuned on either. `ONLY=everything:13000,tl.areas` picks sizes and calls.
"""

import warnings
from functools import partial

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse
from sklearn import decomposition

import scgeom
from scgeom import get, pl, pp, tl

from .common import capped, echo, measured, table
from .data import read
from .interface import scanpy_recipe
from .yardsticks import peers
from .yardsticks.scores import score

SIZES = ["500", "13000", "200000", "flow"]
MOST_QUADRATIC = 20_000
PATIENCE = 2.5  # a peer is stopped at this multiple of our time


def simulated(n, genes=3000):
    """Overdispersed counts of uneven depth, along the 12 branches of a tree, some of them rare."""
    rng = np.random.default_rng(1)
    steps = rng.normal(0, 1.6, (12, genes)) * (rng.random((12, genes)) < 0.06)
    starts = np.tile(rng.normal(-2.8, 1.5, genes), (12, 1))
    for branch in range(1, 12):
        parent = rng.integers(branch)
        starts[branch] = starts[parent] + steps[parent]
    programmes = rng.normal(0, 0.6, (20, genes)) * (rng.random((20, genes)) < 0.05)
    branch, blocks = rng.choice(12, n, p=rng.dirichlet(np.full(12, 2))), []
    for part in np.array_split(branch, n // 5000 + 1):
        level = starts[part] + rng.beta(2, 1, (len(part), 1)) * steps[part] + rng.normal(0, 0.3, (len(part), 1))
        level += rng.standard_normal((len(part), 20)) @ programmes
        blocks.append(sparse.csr_matrix(rng.poisson(np.exp(level.clip(max=5))), dtype=np.float32))
    return ad.AnnData(sparse.vstack(blocks, "csr"), obs={"type": pd.Categorical(branch.astype(str))})


def prepared(size):
    """The counts, if there are any, and the cells with a map."""
    if size == "flow":
        counts, adata = None, read("flow")
        adata.obs["type"], adata.obsm["X_pca"] = adata.obs["cell_type"], adata.X
    else:
        counts = simulated(int(size))
        adata = pp.recipe_pbmc(counts, copy=True)
    tl.geom_ae(adata, progress=False)
    adata.obsm["other"] = adata.obsm["X_geom_ae"].copy()
    return counts, adata


def drawn(plot, adata, *arguments, **options):
    plot(adata, *arguments, return_fig=True, **options).canvas.draw()
    plt.close("all")


def mapped(tool, adata, **options):
    tool(adata, key_added="new", progress=False, **options)
    return adata.obsm["new"]


def on_counts(counts, adata):
    """Ours and the peer's. Each call gets a copy, and both sides' time includes making it."""
    return {
        "pp.recipe_pbmc": (lambda: pp.recipe_pbmc(counts.copy()), lambda: scanpy_recipe(counts.copy())),
        "pp.select_genes": (lambda: pp.select_genes(counts), lambda: sc.pp.highly_variable_genes(adata, inplace=False)),
        "pp.recover_counts": (lambda: pp.recover_counts(ad.AnnData(adata.X)), None),
    }


def on_cells(adata):
    import phate

    x, z = adata.obsm["X_pca"], adata.obsm["X_geom_ae"]
    query = simulated(len(x) // 10) if "counts" in adata.layers else ad.AnnData(1.01 * x[::10], var=adata.var[[]])
    gene = adata.var_names[1]
    ends = {"start": 0, "end": int(np.argsort(np.linalg.norm(z - z[0], axis=1))[len(z) // 30])}
    scatter, tsne = partial(drawn, sc.pl.embedding, adata, "X_geom_ae", color="type"), partial(peers.opentsne, x)
    fast_umap, fit = partial(peers.umap_new_layout, x), lambda model: partial(model.fit_transform, x)
    calls = {
        "pp.standardize": (lambda: pp.standardize(adata, key_added="scaled"), lambda: sc.pp.scale(x, copy=True)),
        "pp.neighbors": (
            lambda: pp.neighbors(adata, key_added="graph", progress=False),
            partial(peers.scanpy_neighbors, x),
        ),
        "tl.geom_ae": (partial(mapped, tl.geom_ae, adata), None),
        # The peers fit no geometry; tl.geometry is the time that it adds.
        "tl.umap_torch": (partial(mapped, tl.umap_torch, adata, min_dist=0.1, geometry=False), fast_umap),
        "tl.tsne_torch": (partial(mapped, tl.tsne_torch, adata, geometry=False), tsne),
        "tl.embed": (partial(mapped, tl.embed, adata, estimator=scgeom.PCA()), None),
        "tl.geometry": (lambda: tl.geometry(adata, "other", progress=False), None),
        "tl.quality": (lambda: tl.quality(adata), lambda: score(x, z)),
        "tl.artefacts": (lambda: tl.artefacts(adata), None),
        "tl.areas": (lambda: tl.areas(adata, "type"), None),
        "tl.geodesic": (lambda: tl.geodesic(adata, **ends), None),
        "tl.curvature": (lambda: tl.curvature(adata), None),
        "tl.ingest": (lambda: tl.ingest(query, adata, obs="type"), None),
        "get.model": (lambda: get.model(adata), None),
        "get.decoded": (lambda: get.decoded(adata, z[:100]), None),
        "get.changing_genes": (lambda: get.changing_genes(adata, z[:100]), None),
        "pl.embedding": (partial(drawn, pl.embedding, adata, color="type"), scatter),
        "pl.det_heatmap": (partial(drawn, pl.det_heatmap, adata), partial(scatter, color="geom_ae_logdet")),
        "pl.indicatrices": (partial(drawn, pl.indicatrices, adata, color="type"), None),
        "pl.compare": (partial(drawn, pl.compare, adata, "geom_ae"), None),
        "pl.areas": (partial(drawn, pl.areas, adata, groupby="type"), None),
        "pl.grid": (partial(drawn, pl.grid, adata), None),
        "pl.geodesic": (partial(drawn, pl.geodesic, adata, **ends), None),
        "pl.gene_gradient": (partial(drawn, pl.gene_gradient, adata, gene=gene), None),
        "pl.artefacts": (partial(drawn, pl.artefacts, adata), None),
        "pl.loss": (partial(drawn, pl.loss, adata), None),
        "GeometricAutoencoder": (fit(scgeom.GeometricAutoencoder(progress=False)), None),
        "UMAP": (fit(scgeom.UMAP(min_dist=0.1, progress=False)), None),
        "TSNE": (fit(scgeom.TSNE(progress=False)), None),
        **{
            name: (fit(getattr(scgeom, name)(progress=False)), None)
            for name in ("SNE", "TSNEkhorn", "InfoTSNE", "LargeVis")
        },
        "PaCMAP": (fit(scgeom.PaCMAP(progress=False)), partial(peers.pacmap, x)),
        "PHATE": (fit(scgeom.PHATE()), fit(phate.PHATE(n_jobs=-1, verbose=0))),
        "PCA": (fit(scgeom.PCA()), fit(decomposition.PCA(2))),
        "IncrementalPCA": (fit(scgeom.IncrementalPCA()), fit(decomposition.IncrementalPCA(2))),
    }
    sigma = float(2 * x.var(0).sum())
    quadratic = {
        "KernelPCA": (
            fit(scgeom.KernelPCA(scgeom.GaussianAffinity(sigma))),
            fit(decomposition.KernelPCA(2, kernel="rbf", gamma=1 / sigma)),
        ),
        "AffinityMatcher, 5 steps": (fit(scgeom.AffinityMatcher(max_iter=5, n_neighbors=90, progress=False)), None),
    }
    return calls | (quadratic if len(x) <= MOST_QUADRATIC else {})


def run(name, ours, peer, x):
    seconds, peak, result = measured(ours)
    row = {"call": name, "seconds": seconds, "extra GB": peak}
    maps = [result]
    if peer is not None:
        # A short while is worth waiting for the peer's quality.
        theirs, finished, result = capped(peer, max(15, PATIENCE * seconds))
        row["times faster"] = f"{'' if finished else '> '}{theirs / seconds:.2g}"
        maps += [result] * finished
    if all(isinstance(z, np.ndarray) and z.shape == (len(x), 2) for z in maps):
        scores = [scgeom.quality.score(x, z) for z in maps]
        row |= {key: " / ".join(f"{each[key]:.3f}" for each in scores) for key in ("knn", "trust", "knn15")}
    return echo(row)


def main(*only):
    warnings.simplefilter("ignore")
    plt.switch_backend("agg")
    sizes, names = [size for size in SIZES if size in only] or SIZES, set(only) - set(SIZES)
    # Both sides first run on other cells, which takes imports and compilation out of the times.
    for size in ["300", *sizes]:
        counts, adata = prepared(size)
        calls = ({} if counts is None else on_counts(counts, adata)) | on_cells(adata)
        tl.artefacts(adata)
        rows = [run(name, *pair, adata.obsm["X_pca"]) for name, pair in calls.items() if name in names or not names]
        if size != "300":
            table(f"{size}: {adata.n_obs:,} cells; quality is ours / the peer's", rows)
        elif sizes != ["500"]:
            other = np.random.default_rng(0).standard_normal((9000, 20), np.float32)
            for name, peer in {
                "pp.neighbors": peers.scanpy_neighbors,
                "tl.umap_torch": peers.umap_new_layout,
            }.items():
                if not names or name in names:
                    peer(other)
