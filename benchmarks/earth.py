"""Do the continents get their true share of the map?"""

import numpy as np
from scipy.spatial import ConvexHull

import scgeom

from .common import echo, table

N = 10_000
METHODS = {"geometric": {}, "vanilla": {"preset": "paper", "alpha": 0}}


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
    for method, options in METHODS.items():
        for thin in ["none", *names] if method == "geometric" else ["none"]:
            adata = thinned(earth, thin)
            scgeom.tl.geom_ae(adata, key_added=method, progress=False, **options)
            ratios = share_over_land_share(adata, adata.obsm[method])
            rows.append(echo({"method": method, "thinned": thin} | dict(zip(names, ratios.round(2)))))
    table("Earth: share of the map over share of the land", rows)
