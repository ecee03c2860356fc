"""The maps that a user would make without scgeom, on all cores.

Each function imports its own package, so that a fresh process pays for no other.
"""

import numpy as np
from joblib import cpu_count

APPROXIMATE_FROM = 8192  # cells; below this scanpy searches exactly


def scanpy_neighbors(x, random_state=None):
    """An AnnData with scanpy's default graph of 15 neighbours."""
    import scanpy as sc
    from pynndescent import PyNNDescentTransformer
    from scipy import sparse

    class MatrixTransformer(PyNNDescentTransformer):
        # pynndescent 0.8 returns a sparse array, and scanpy 1.11 takes only a sparse matrix.
        def fit_transform(self, x, y=None):
            return sparse.csr_matrix(super().fit_transform(x))

    adata, transformer = sc.AnnData(obsm={"X_pca": x}), None
    if len(x) >= APPROXIMATE_FROM:
        transformer = MatrixTransformer(n_neighbors=15, n_jobs=cpu_count(), random_state=random_state)
    sc.pp.neighbors(adata, 15, use_rep="X_pca", transformer=transformer)
    return adata


def scanpy_umap(x):
    import scanpy as sc

    sc.tl.umap(adata := scanpy_neighbors(x, random_state=0))
    return adata.obsm["X_umap"]


def umap_new_layout(x):
    """The newer layout of umap-learn 0.6. It has no seed, because a seed limits umap-learn to one core."""
    from umap import UMAP

    return UMAP(compatibility_layout=False, n_jobs=cpu_count()).fit_transform(x)


def densmap(x):
    from umap import UMAP

    return UMAP(densmap=True, random_state=0).fit_transform(x)


def opentsne(x):
    from openTSNE import TSNE

    return np.asarray(TSNE(random_state=0, n_jobs=cpu_count()).fit(x))


def pacmap(x):
    from pacmap import PaCMAP

    return PaCMAP(random_state=0).fit_transform(x)


def pca(x):
    from sklearn.decomposition import PCA

    return PCA(n_components=2).fit_transform(x)
