from importlib.resources import files

import numpy as np
import pandas as pd
from anndata import AnnData

from ..ops.runtime.docstrings import explained
from ..ops.validation.checks import RandomState, check_count, make_rng

CONTINENTS = ["Africa", "Asia", "Europe", "North America", "Oceania", "South America"]
HALF_TILE = 0.25  # half the side of a tile of the land mask, in degrees


@explained()
def earth(n: int = 10_000, random_state: RandomState = 0) -> AnnData:
    """Points spread uniformly by area over the six inhabited continents.

    The land mask is from Natural Earth (1:110m countries, public domain), at half a degree.

    Parameters
    ----------
    n
        The number of points.

    Returns
    -------
    An AnnData. `X` holds x, y and z on the unit sphere; `obs` holds `continent`, and `longitude` and `latitude` in
    degrees; `uns["land_share"]` is each continent's true share of the land.

    Examples
    --------
    >>> import scgeom
    >>> adata = scgeom.datasets.earth(1000)
    >>> adata.shape
    (1000, 3)
    >>> shares = adata.obs["continent"].value_counts(normalize=True)
    """
    check_count("n", n)
    rng = make_rng(random_state)
    with (files(__package__) / "earth_landmask.npz").open("rb") as stream, np.load(stream) as file:
        mask, latitudes, longitudes, names = (file[key] for key in ("mask", "lat", "lon", "names"))
    row, column = np.nonzero(np.isin(mask, np.flatnonzero(np.isin(names, CONTINENTS))))
    continent = pd.Categorical(names[mask[row, column]], categories=CONTINENTS)
    # A band's area is proportional to its height along the axis.
    bottom, top = (np.sin(np.radians(latitudes[row].astype(float) + edge)) for edge in (-HALF_TILE, HALF_TILE))
    area = (top - bottom) / (top - bottom).sum()
    tile = rng.choice(len(row), n, p=area)
    height = rng.uniform(bottom[tile], top[tile])
    longitude = longitudes[column[tile]] + rng.uniform(-HALF_TILE, HALF_TILE, n)
    ring = np.sqrt(1 - height**2)
    points = np.stack([ring * np.cos(np.radians(longitude)), ring * np.sin(np.radians(longitude)), height], axis=1)
    obs = {"continent": continent[tile], "longitude": longitude, "latitude": np.degrees(np.arcsin(height))}
    return AnnData(
        points.astype(np.float32),
        obs=pd.DataFrame(obs, index=np.arange(n).astype(str)),
        var=pd.DataFrame(index=["x", "y", "z"]),
        uns={"land_share": dict(zip(CONTINENTS, np.bincount(continent.codes, area).tolist()))},
    )
