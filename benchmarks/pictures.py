"""Draws the pictures in docs/images. `pictures:overview,earth` picks some.

`compare_mnist` is drawn only when it is named, since its fits take most of an hour unless `paper` has cached them.
"""

import sys
import warnings

import matplotlib.pyplot as plt

import scgeom
from scgeom import pl, tl

from .common import ROOT
from .data import read
from .earth import METHODS, N
from .paper import DEFAULT, with_maps

IMAGES = ROOT / "docs" / "images"


def prepared(name):
    return scgeom.pp.recipe_pbmc(read(name), copy=True)


def overview():
    tl.geom_ae(adata := prepared("pbmc3k"), progress=False)
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.6), dpi=100, layout="compressed")
    pl.indicatrices(adata, color="cell_type", title="equal circles in the data", caption=False, ax=left, show=False)
    pl.det_heatmap(adata, title="area shown", ax=right, show=False)
    return figure


def earth():
    adata = scgeom.datasets.earth(N)
    figure, axes = plt.subplots(2, 2, figsize=(11.5, 8), dpi=90, layout="compressed")
    plain = {"caption": False, "frameon": False, "show": False}
    for (method, options), top, bottom in zip(METHODS.items(), *axes):
        tl.geom_ae(adata, key_added=method, progress=False, **options)
        labels = {"title": f"{method} autoencoder", "legend_loc": "right margin" if top is axes[0, -1] else None}
        pl.indicatrices(adata, method, color="continent", ax=top, **labels, **plain)
        pl.det_heatmap(adata, method, ax=bottom, **plain)
    return figure


def questions():
    tl.umap_torch(adata := prepared("paul"), progress=False)
    adata.obs_names = [f"{kind} cell {row}" for row, kind in enumerate(adata.obs["cell_type"])]  # for the path's key
    ends = [(adata.obs["cell_type"] == name).to_numpy() for name in ("2Ery", "16Neu")]
    path = tl.geodesic(adata, *ends, basis="umap")
    gene = scgeom.get.changing_genes(adata, path, "umap").index[0]
    figure, axes = plt.subplots(1, 3, figsize=(14, 4.4), dpi=90, sharex=True, sharey=True, layout="compressed")
    options = {"size": 10, "frameon": False, "show": False}
    pl.geodesic(adata, "umap", path=path, color="cell_type", legend_loc=None, title="geodesic", ax=axes[0], **options)
    pl.gene_gradient(adata, "umap", gene=gene, ax=axes[1], **options)
    pl.grid(adata, "umap", title="grid", ax=axes[2], **options)
    return figure


def areas():
    tl.umap_torch(adata := prepared("kang"), progress=False)
    return pl.areas(adata, "cell_type", "umap", return_fig=True)


def comparison(name, methods):
    titles = ["tl.geom_ae" if method == DEFAULT else method for method in methods]
    figure = pl.compare(with_maps(name, methods), methods, color="label", title=titles, refit=True, return_fig=True)
    figure.set_dpi(80)
    return figure


def compare_kang():
    return comparison("kang", [DEFAULT, "Vanilla AE", "UMAP", "t-SNE", "densMAP"])


def compare_mnist():
    return comparison("mnist", [DEFAULT, "Geom AE", "Vanilla AE", "Topo AE", "UMAP", "t-SNE"])


QUICK = [overview, earth, questions, areas, compare_kang]


def main(*only):
    warnings.simplefilter("ignore")
    plt.switch_backend("agg")
    known = {draw.__name__: draw for draw in [*QUICK, compare_mnist]}
    if unknown := set(only) - set(known):
        sys.exit(f"There is no picture {', '.join(sorted(unknown))}. Choose from: {', '.join(known)}.")
    for draw in [known[name] for name in only] or QUICK:
        figure, path = draw(), IMAGES / f"{draw.__name__}.png"
        figure.savefig(path, dpi=figure.dpi, bbox_inches="tight")
        plt.close(figure)
        print(f"Wrote {path}", flush=True)
