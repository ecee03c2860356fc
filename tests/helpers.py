"""Small data with known structure, and measures written without scgeom."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

REFERENCE = Path(os.environ.get("SCGEOM_REFERENCE", Path(__file__).resolve().parents[2] / "shared"))


def reference(name):
    if not (REFERENCE / name).exists():
        pytest.skip(f"the reference file {name} is not part of the repository")
    return REFERENCE / name


def import_mudata():
    try:
        return pytest.importorskip("mudata")
    except TypeError:
        pytest.skip("this mudata cannot be imported beside this anndata")


def blobs(n=300, d=10, groups=4, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % groups
    x = 3 * rng.standard_normal((groups, d))[labels] + rng.standard_normal((n, d)) * np.geomspace(1.5, 0.3, d)
    return x.astype(np.float32), labels


def size(points):
    """The root mean square area of the triangles that the inner nine tenths of `points` span."""
    away = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    values = np.linalg.eigvalsh(np.cov(points[away <= np.quantile(away, 0.9)].T))
    return np.sqrt(np.triu(np.outer(values, values), 1).sum())


def discs(count, cells_each=60, apart=15, seed=0):
    """Flat discs in random planes of 20 dimensions: the cells, their disc, an isometric map, and the radii."""
    rng, labels = np.random.default_rng(seed), np.arange(count * cells_each) % count
    radii, angles = rng.uniform(1, 3, count), rng.uniform(0, 2 * np.pi, len(labels))
    flat = (radii[labels] * np.sqrt(rng.random(len(labels))))[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    planes = np.linalg.qr(rng.normal(size=(count, 20, 2)))[0]
    x = rng.normal(size=(count, 20))[labels] * apart / 6 + np.einsum("ndk,nk->nd", planes[labels], flat)
    x += 0.03 * rng.normal(size=x.shape)
    return x.astype("f4"), labels, (flat + 8 * np.c_[labels // 8, labels % 8]).astype("f4"), radii


def counts(n=300, genes=1200, seed=0):
    rng = np.random.default_rng(seed)
    rates = np.exp(rng.normal(-1.5, 1.5, genes) + rng.normal(0, 1.2, (3, genes)) * (rng.random(genes) < 0.3))
    return rng.poisson(rates[np.arange(n) % 3] * rng.lognormal(0, 0.3, (n, 1))).astype(np.float32)


def counts_adata(x=None):
    from anndata import AnnData

    x = sparse.csr_matrix(counts()) if x is None else x
    obs = pd.DataFrame({"type": pd.Categorical(np.array(["a", "b", "c"])[np.arange(x.shape[0]) % 3])})
    return AnnData(
        x, obs=obs.rename(index="cell{}".format), var=pd.DataFrame(index=[f"g{i}" for i in range(x.shape[1])])
    )


def pca_adata(x=None):
    from anndata import AnnData

    x = blobs()[0] if x is None else x
    obs = pd.DataFrame({"type": pd.Categorical(np.array(list("abcd"))[np.arange(x.shape[0]) % 4])})
    return AnnData(obs=obs.set_axis(pd.Index([f"cell{i}" for i in obs.index], dtype=str)), obsm={"X_pca": x})


def nearest(x, k):
    return np.argsort(cdist(x, x), axis=1, kind="stable")[:, 1 : k + 1]


def recall(x, z, k=15):
    return (nearest(x, k)[:, :, None] == nearest(z, k)[:, None]).any(2).mean()


def snapshot(adata):
    """Enough to tell whether anything was written."""
    slots = [sorted(map(str, slot)) for slot in (adata.obs, adata.var, adata.obsm, adata.obsp, adata.layers, adata.uns)]
    return slots, None if adata.X is None else repr(adata.X.sum()), [repr(np.sum(v)) for v in adata.obsm.values()]
