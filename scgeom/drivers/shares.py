"""How much of a map's variance follows a covariate."""

import numpy as np
import pandas as pd

from .layout import Layout, within

SHUFFLES = 39  # the second largest of these is exceeded by chance once in 20 times
# Deciles, and finer cuts at the ends, where a few damaged or dividing cells would otherwise be lost among the rest.
CUTS = (0.02, 0.05, *np.arange(1, 10) / 10, 0.95, 0.98)
COLUMNS = ["explained", "between", "within", "chance", "chance_between", "chance_within", "neighbors"]


def is_numeric(column: pd.Series) -> bool:
    return not isinstance(column.dtype, pd.CategoricalDtype)


def levels(column: pd.Series) -> np.ndarray:
    """A code for each cell: its category, or the range that its value falls in. Missing values are one more."""
    if is_numeric(column):
        values = column.to_numpy()
        known = np.isfinite(values)
        cuts = np.quantile(values[known], CUTS) if known.any() else np.zeros(0)
        codes = np.where(known, np.searchsorted(cuts, values) + np.searchsorted(cuts, values, "right"), -1)
    else:
        codes = column.cat.codes.to_numpy()
    return np.unique(codes, return_inverse=True)[1]


def map_shares(
    on_map: Layout, populations: np.ndarray, covariates: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame:
    """A row of `COLUMNS` for each covariate, the strongest first."""
    z = on_map.points - on_map.points.mean(0, dtype=np.float64)
    inside = within(z, populations)
    anywhere = [rng.permutation(len(z)) for _ in range(SHUFFLES)]
    places = np.argsort(np.argsort(populations, kind="stable"))
    in_population = [np.argsort(populations + rng.random(len(z)))[places] for _ in range(SHUFFLES)]
    rows = []
    for _, column in covariates.items():
        codes = levels(column)
        crossed = populations * (codes.max() + 1) + codes
        parts = [(z, codes, anywhere), (z - inside, codes, anywhere), (inside, crossed, in_population)]
        found = [_explained(values, groups) for values, groups, _ in parts]
        chance = [sorted(_explained(values, groups[o]) for o in orders)[-2] for values, groups, orders in parts]
        if not populations.any():
            found[1] = chance[1] = 0.0
        rows.append([*found, *chance, _autocorrelation(on_map, column, codes)])
    table = pd.DataFrame(rows, index=pd.Index(covariates.columns, name="covariate"), columns=COLUMNS, dtype=float)
    return table.iloc[np.argsort((table["chance"] - table["explained"]).to_numpy(), kind="stable")]


def _explained(centred: np.ndarray, groups: np.ndarray) -> float:
    """The share of the variance that lies between the groups' means."""
    squares = sum(np.bincount(groups, axis) ** 2 for axis in centred.T)
    return float((squares / np.bincount(groups).clip(1)).sum() / max(np.square(centred).sum(), 1e-300))


def _autocorrelation(on_map: Layout, column: pd.Series, codes: np.ndarray) -> float:
    """Moran's I of the ranks, or its analogue for categories: how much more often than chance neighbours share one."""
    if is_numeric(column):
        return on_map.morans_i(column.rank(na_option="top").to_numpy())
    expected = np.square(np.bincount(codes) / len(codes)).sum()
    return float(((codes[on_map.neighbours] == codes[:, None]).mean() - expected) / max(1 - expected, 1e-12))
