"""Counts in, an honest map and its diagnostics out.

python tutorials/demo.py [counts.h5ad | counts.h5]
"""

import argparse
from pathlib import Path

import anndata as ad
import scanpy as sc

import scgeom

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", type=Path, help="counts as .h5ad or 10x .h5; default: scanpy's 700 PBMCs")
parser.add_argument("--out", type=Path, default=Path("demo_output"))
arguments = parser.parse_args()

if arguments.data is None:
    # These cells come processed, with their principal components.
    adata = sc.datasets.pbmc68k_reduced()
else:
    if not arguments.data.is_file():
        parser.error(f"{arguments.data} is not a file")
    readers = getattr(sc, "io", sc)  # scanpy 1.13 has moved them
    adata = readers.read_10x_h5(arguments.data) if arguments.data.suffix == ".h5" else ad.read_h5ad(arguments.data)
    adata.var_names_make_unique()
    try:
        scgeom.pp.recipe_pbmc(adata, layer="counts" if "counts" in adata.layers else None)
    except ValueError as error:
        parser.error(f"the demo starts from counts. {error}")

scgeom.tl.geom_ae(adata, use_rep="X_pca")

labels = next((name for name in ("cell_type", "bulk_labels", "leiden", "louvain") if name in adata.obs), None)
out = arguments.out
out.mkdir(parents=True, exist_ok=True)
scgeom.pl.embedding(adata, color=labels, show=False, save=out / "embedding.png")
scgeom.pl.indicatrices(adata, color=labels, show=False, save=out / "indicatrices.png")
scgeom.pl.det_heatmap(adata, show=False, save=out / "det_heatmap.png")
scgeom.pl.loss(adata, show=False, save=out / "loss.png")
scgeom.pl.explore(adata, color=labels, show=False, save=out / "explore.html")
adata.write_h5ad(out / "demo.h5ad")
print(f"Mapped {adata.n_obs} cells. The figures and demo.h5ad are in {out}/")
print(f"Open {out / 'explore.html'} in a web browser to explore the map.")
