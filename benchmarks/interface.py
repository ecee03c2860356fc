"""The import, the recipe on real counts beside scanpy, and the README's picture."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import scanpy as sc

import scgeom

from .common import IMAGES, REFERENCE, table, timed, yardstick


def scanpy_recipe(adata):
    adata.layers["counts"] = adata.X.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata, base=2)
    sc.pp.highly_variable_genes(adata, n_top_genes=1000)
    sc.pp.pca(adata, 50)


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
