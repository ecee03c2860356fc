"""Do the continents get their true share of the map?"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial import ConvexHull

import scgeom

from .common import IMAGES, table

N = 10_000


def share_over_land_share(adata, z):
    """Triangulate the land on the sphere, carry the triangles to the map, and compare each continent's areas."""
    x, continent = adata.X, adata.obs["continent"].cat.codes.to_numpy()
    triangles = ConvexHull(x).simplices
    longest = np.linalg.norm(x[triangles] - x[np.roll(triangles, 1, axis=1)], axis=2).max(1)
    triangles = triangles[(longest < 0.1) & (continent[triangles] == continent[triangles[:, :1]]).all(1)]

    def areas(points):
        sides = (points[triangles[:, 1:]] - points[triangles[:, :1]]).astype(float)
        return np.bincount(continent[triangles[:, 0]], np.sqrt(np.abs(np.linalg.det(sides @ sides.swapaxes(1, 2)))))

    land = np.array([adata.uns["land_share"][name] for name in adata.obs["continent"].cat.categories])
    magnification = areas(z) / areas(x)
    return magnification / (magnification @ land)


def thinned(adata, continent):
    return adata[(adata.obs["continent"] != continent) | (np.arange(adata.n_obs) % 5 == 0)].copy()


def main():
    earth = scgeom.datasets.earth(N)
    names = list(earth.obs["continent"].cat.categories)
    rows = []
    _, axes = plt.subplots(2, 2, figsize=(11.5, 9), layout="compressed")
    methods = {"geometric": {}, "vanilla": {"preset": "paper", "alpha": 0}}
    for column, (method, options) in enumerate(methods.items()):
        for thin in ["none", *names] if method == "geometric" else ["none"]:
            adata = thinned(earth, thin)
            scgeom.tl.geom_ae(adata, key_added=method, progress=False, **options)
            ratios = share_over_land_share(adata, adata.obsm[method])
            rows.append({"method": method, "thinned": thin} | dict(zip(names, ratios.round(2))))
            if thin == "none":
                legend = {"legend_loc": "right margin" if column else None, "title": f"{method} autoencoder"}
                scgeom.pl.indicatrices(adata, method, color="continent", ax=axes[0, column], show=False, **legend)
                scgeom.pl.det_heatmap(adata, method, ax=axes[1, column], show=False)
    plt.savefig(IMAGES / "earth.png", dpi=80)
    table("Earth: share of the map over share of the land", rows)
