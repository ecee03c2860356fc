"""The time of the import, and the recipe on real counts beside scanpy."""

import subprocess
import sys

import numpy as np
import scanpy as sc

import scgeom

from .common import echo, table, timed
from .data import COUNTS, read


def scanpy_recipe(adata):
    adata.layers["counts"] = adata.X.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata, base=2)
    sc.pp.highly_variable_genes(adata, n_top_genes=1000)
    sc.pp.pca(adata, 50)


def main():
    code = "import time; start = time.perf_counter(); import scgeom; print(time.perf_counter() - start)"
    table("Import", [{"seconds": float(subprocess.check_output([sys.executable, "-c", code]))}])

    rows = []
    for name in COUNTS:
        counts = read(name)
        theirs, mine = (
            np.median([timed(recipe, counts.copy())[0] for _ in range(6)][1:])
            for recipe in (scanpy_recipe, scgeom.pp.recipe_pbmc)
        )
        rows.append({"data": name, "scanpy": theirs, "pp.recipe_pbmc": mine, "times faster": theirs / mine})
        echo(rows[-1])
    table("The recipe", rows)
