"""Import, preprocessing and plots, beside scanpy."""

import subprocess
import sys
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scanpy as sc

import scgeom

from .common import IMAGES, REFERENCE, as_adata, load, median_seconds, table, timed, yardstick


def scanpy_recipe(adata):
    adata.layers["counts"] = adata.X.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata, base=2)
    sc.pp.highly_variable_genes(adata, n_top_genes=1000)
    sc.pp.pca(adata, 50)


def drawn(plot, adata, **options):
    plot(adata, "geom_ae", return_fig=True, **options).canvas.draw()
    plt.close("all")


def overview():
    """The README's picture."""
    adata = sc.read_h5ad(REFERENCE / "data" / "pbmc3k.h5ad")
    scgeom.pp.recipe_pbmc(adata)
    scgeom.tl.geom_ae(adata)
    _, axes = plt.subplots(1, 2, figsize=(12, 4.6), layout="compressed")
    scgeom.pl.indicatrices(adata, color="cell_type", title="geometric autoencoder", ax=axes[0], show=False)
    scgeom.pl.det_heatmap(adata, ax=axes[1], show=False)
    plt.savefig(IMAGES / "overview.png", dpi=90)


def main():
    code = "import time; start = time.perf_counter(); import scgeom; print(time.perf_counter() - start)"
    table("Import", [{"seconds": float(subprocess.check_output([sys.executable, "-c", code]))}])

    rows = []
    for name, file in yardstick("inputs").COUNTS.items():
        counts = sc.read_h5ad(REFERENCE / "data" / file)
        theirs, mine = (
            np.median([timed(recipe, counts.copy())[0] for _ in range(6)][1:])
            for recipe in (scanpy_recipe, scgeom.pp.recipe_pbmc)
        )
        rows.append({"data": name, "scanpy": theirs, "pp.recipe_pbmc": mine, "times faster": theirs / mine})
    table("The recipe", rows)

    plt.switch_backend("agg")
    overview()
    x, labels = load("fashion50")
    adata = as_adata(x)
    adata.obs["label"] = pd.Categorical(labels.astype(str))
    scgeom.tl.geom_ae(adata, progress=False)
    rows = []
    for name, color in [("embedding", "label"), ("indicatrices", "label"), ("det_heatmap", "geom_ae_logdet")]:
        theirs = median_seconds(partial(drawn, sc.pl.embedding, adata, color=color))
        mine = median_seconds(partial(drawn, getattr(scgeom.pl, name), adata, color=color))
        rows.append({"plot": name, "sc.pl.embedding": theirs, "ours": mine, "ratio": mine / theirs})
    table("Plots of 70,000 cells, drawn", rows)
