"""Two examples of the affinity framework. Writes docs/images/uneven_noise.png and docs/images/matcher.png."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scanpy as sc
from scipy.special import entr

import scgeom

IMAGES = Path(__file__).parent.parent / "docs" / "images"

# Entropic affinities adapt to uneven noise: three groups, of deviation 0.5, 1.5 and 4.
rng = np.random.default_rng(0)
group = np.repeat([0, 1, 2], 100)
x = np.array([[-14, 0], [-5, 5], [10, 0]])[group] + np.array([0.5, 1.5, 4])[group, None] * rng.normal(size=(300, 2))
affinities = {
    "one bandwidth": scgeom.NormalizedGaussianAffinity(1.0, normalization_dim=1),
    "entropic": scgeom.EntropicAffinity(15),
    "symmetric entropic": scgeom.SymmetricEntropicAffinity(15),
}
figure, axes = plt.subplots(1, 3, figsize=(12, 3), layout="compressed")
for ax, (title, affinity) in zip(axes, affinities.items()):
    neighbours = np.exp(entr(affinity(x)).sum(1))
    dots = ax.scatter(*x.T, c=neighbours, s=10, norm="log", vmin=1, vmax=100)
    ax.set(title=title, aspect="equal", xticks=[], yticks=[])
figure.colorbar(dots, ax=axes, label="effective neighbours")
figure.savefig(IMAGES / "uneven_noise.png", dpi=80)

# t-SNE, rewritten as two affinities and a loss.
adata = sc.datasets.pbmc68k_reduced()
matcher = scgeom.AffinityMatcher(scgeom.EntropicAffinity(30), scgeom.NormalizedStudentAffinity(), "cross_entropy")
scgeom.tl.embed(adata, matcher, key_added="matched", use_rep="X_pca")
scgeom.tl.tsne_torch(adata, use_rep="X_pca")
figure, axes = plt.subplots(1, 2, figsize=(11.5, 4.2), layout="compressed")
scgeom.pl.embedding(adata, "tsne", color="bulk_labels", title="TSNE", legend_loc=None, ax=axes[0], show=False)
scgeom.pl.embedding(adata, "matched", color="bulk_labels", title="AffinityMatcher", ax=axes[1], show=False)
figure.savefig(IMAGES / "matcher.png", dpi=80)
