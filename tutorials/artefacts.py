"""Plant one fault, see it in two maps, diagnose it and mend it. Writes the pictures of docs/artefacts.md.

python tutorials/artefacts.py [counts.h5ad]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scanpy as sc

import scgeom

IMAGES = Path(__file__).parent.parent / "docs" / "images"
adata = sc.read_h5ad(sys.argv[1]) if len(sys.argv) > 1 else sc.datasets.pbmc3k()
adata.obs["sample"] = np.where(np.arange(adata.n_obs) % 3, "first", "second")

# The fault: the samples are normalised apart, to different totals, and then joined. No counts are kept.
targets = {"first": 1e4, "second": 1e6}
parts = [
    sc.pp.normalize_total(adata[adata.obs["sample"] == name].copy(), target_sum=total, copy=True)
    for name, total in targets.items()
]
adata = sc.concat(parts)
sc.pp.log1p(adata)
sc.pp.highly_variable_genes(adata, n_top_genes=1000)
sc.pp.pca(adata)

figure, axes = plt.subplots(1, 4, figsize=(15, 3.8), layout="compressed")


def draw(axes, when):
    scgeom.tl.geom_ae(adata)
    scgeom.tl.umap_torch(adata)
    for ax, basis in zip(axes, ["geom_ae", "umap"]):
        legend = "right margin" if ax is figure.axes[3] else None
        scgeom.pl.embedding(adata, basis, color="sample", title=when, legend_loc=legend, size=8, ax=ax, show=False)


draw(axes[:2], "with the fault")
print(scgeom.tl.artefacts(adata, batch_key="sample"))
scgeom.pl.artefacts(adata, kind="mixed_scales", return_fig=True).savefig(
    IMAGES / "finding.png", dpi=80, bbox_inches="tight"
)

# The fix that the finding gives.
scgeom.pp.recover_counts(adata)
scgeom.pp.recipe_pbmc(adata, layer="counts")
draw(axes[2:], "mended")
print(scgeom.tl.artefacts(adata, batch_key="sample"))
figure.savefig(IMAGES / "mended.png", dpi=70)
