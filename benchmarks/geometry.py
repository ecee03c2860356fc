"""How true, and how repeatable, is the geometry that tl.geometry fits?"""

import numpy as np
from sklearn.decomposition import PCA

import scgeom

from .common import as_adata, echo, table, timed
from .data import load


def halves_agree(x, z):
    """The correlation, over all cells, of the log-determinants from decoders fitted on disjoint halves."""
    found = []
    for seed, half in enumerate(np.array_split(np.random.default_rng(0).permutation(len(x)), 2)):
        adata = as_adata(x[half])
        adata.obsm["map"] = z[half]
        scgeom.tl.geometry(adata, "map", random_state=seed, progress=False)
        found.append(scgeom.geometry.logdet(scgeom.get.model(adata, "map").metric(z)))
    return np.corrcoef(*found)[0, 1]


def main():
    rows = []
    for shape, warp in [("sphere", "stretch"), ("roll", "fisheye"), ("saddle", "waves")]:
        for noise in (0.05, 0.15):
            adata = scgeom.datasets.surface(shape=shape, warp=warp, noise=noise)
            seconds, _ = timed(scgeom.tl.geometry, adata, "warped")
            true, found = adata.obs["true_logdet"], adata.obs["warped_logdet"]
            rows.append({"surface": shape, "warp": warp, "noise": noise, "seconds": seconds})
            rows[-1] |= {"r": np.corrcoef(true, found)[0, 1], "slope": np.polyfit(true, found, 1)[0]}
            echo(rows[-1])
    table("Known warps, 5,000 points in 20 dimensions", rows)

    sheet = scgeom.datasets.surface(shape="plane", warp="none")
    sheet.obsm["X_pca"] = PCA(2).fit_transform(sheet.X)
    scgeom.tl.geometry(sheet, "pca")
    table("PCA of a flat sheet", [{"deviation of logdet": sheet.obs["pca_logdet"].std()}])

    rows = []
    for name in ["pbmc3k", "paul", "worm", "kang", "fashion50"]:
        x = load(name)[0]
        maps = {method: getattr(scgeom, method)(progress=False).fit_transform(x) for method in ("UMAP", "TSNE")}
        rows.append({"data": name} | {method: halves_agree(x, z) for method, z in maps.items()})
        echo(rows[-1])
    table("Correlation between disjoint halves", rows)
