"""The regions of a map, and what sets each apart from a similar region."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist

from ..populations.parts import find_parts
from ..spectral.components import column_moments
from .layout import FEWEST_CELLS, Layout, group_means
from .shares import is_numeric, levels

COLUMNS = ["versus", "covariate", "separation", "here", "there", "genes_up", "genes_down"]
LEAST_SEPARATION = 0.5  # with less, most of the two regions' cells overlap in the covariate
# Clusters separate any two regions, so a simpler covariate that comes this close to the best is named instead.
SEPARATION_MARGIN = 0.1
# A population counts as split if its second region has this share of the cells of its first, and not just a few strays.
LEAST_SPLIT_SHARE = 0.1
N_GENES = 5  # the genes that are listed as up, and as down
LEAST_T = 4.5  # Welch's t of a listed gene; chance gives this to about one gene in 100,000
SHUFFLES = 5  # the permutations whose mean gives the separation that is due to chance
NUMERIC_COMPLEXITY = 2  # in choosing the simplest covariate, a numeric one counts as this many categories


def find_regions(z: np.ndarray, islands: np.ndarray, populations: np.ndarray) -> np.ndarray:
    """Each separate part of a population, numbered from the largest. Tiny groups join the nearest region.

    Parts lie on different islands, or far apart on one.
    """
    parts = np.zeros(len(z), dtype=int)
    for population in np.unique(populations):
        parts[populations == population] = find_parts(z[populations == population].astype(float))[-1]
    _, region, sizes = np.unique(np.c_[islands, populations, parts], False, True, True, axis=0)
    large = sizes[region] >= min(FEWEST_CELLS, sizes.max())
    if not large.all():
        region[~large] = region[large][Layout(z[large]).closest(z[~large])]
    return np.argsort(np.argsort(-np.bincount(region), kind="stable"))[region]


def choose_partners(
    regions: np.ndarray, islands: np.ndarray, populations: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """For each region, the one to compare it with; empty if there is only one. `points` are the cells in the data.

    The regions of a population that is split are compared with each other, since a strong effect can move
    cells further than to the next cell type. Each gets the nearest larger one, and the largest gets the second largest.
    Any other region gets the nearest. If it is the largest of its island, that must be on another island.
    """
    sizes = np.bincount(regions)
    if len(sizes) == 1:
        return np.zeros(0, dtype=int)
    centres = group_means(points, regions)
    distances = cdist(centres, centres) + np.diag(np.full(len(centres), np.inf))
    island, population = (
        np.array([np.bincount(labels[regions == region]).argmax() for region in range(len(sizes))])
        for labels in (islands, populations)
    )
    allowed = distances.copy()
    for largest in np.unique(island, return_index=True)[1] if np.ptp(island) else ():
        allowed[largest, island == island[largest]] = np.inf
    partners = allowed.argmin(1)
    for label in np.flatnonzero(np.bincount(population) > 1):
        parts = np.flatnonzero(population == label)  # regions are numbered from the largest
        if sizes[parts[1]] >= LEAST_SPLIT_SHARE * sizes[parts[0]]:
            partners[parts[0]] = parts[1]
        for rank in range(1, len(parts)):
            partners[parts[rank]] = parts[distances[parts[rank], parts[:rank]].argmin()]
    return partners


def describe_splits(
    regions: np.ndarray,
    partners: np.ndarray,
    covariates: pd.DataFrame,
    logs: sparse.csr_matrix | None,
    genes: np.ndarray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """A row of `COLUMNS` for each region that has a partner."""
    codes = {name: levels(column) for name, column in covariates.items()}
    members = [np.flatnonzero(regions == region) for region in range(len(partners))]
    rows = []
    for region, other in enumerate(partners):
        here, there = members[region], members[other]
        gaps = {name: _separation(values[here], values[there], rng) for name, values in codes.items()}
        up, down = ("", "") if logs is None else _differing_genes(logs[here], logs[there], genes)
        rows.append([str(other), *_best_covariate(covariates, gaps, here, there), up, down])
    return pd.DataFrame(rows, columns=COLUMNS, index=pd.Index(map(str, range(len(rows))), name="region"))


def _separation(here: np.ndarray, there: np.ndarray, rng: np.random.Generator) -> float:
    """The share of two groups' cells that do not overlap in their levels, beyond what a shuffle gives."""
    both = np.r_[here, there]

    def apart(codes: np.ndarray) -> float:
        first, second = (
            np.bincount(part, minlength=both.max() + 1) / len(part) for part in np.split(codes, [len(here)])
        )
        return np.abs(first - second).sum() / 2

    chance = np.mean([apart(rng.permutation(both)) for _ in range(SHUFFLES)])
    return float(max(0, apart(both) - chance) / max(1 - chance, 1e-12))


def _best_covariate(
    covariates: pd.DataFrame, gaps: dict[str, float], here: np.ndarray, there: np.ndarray
) -> tuple[str, float, str, str]:
    """Its name and separation, and its typical value on each side."""
    best = max(gaps.values(), default=0.0)
    if best < LEAST_SEPARATION:
        return "", best, "", ""

    def complexity(name: str) -> tuple[int, float]:
        return NUMERIC_COMPLEXITY if is_numeric(covariates[name]) else covariates[name].nunique(), -gaps[name]

    name = min(
        (name for name, gap in gaps.items() if gap >= max(best - SEPARATION_MARGIN, LEAST_SEPARATION)), key=complexity
    )
    return name, gaps[name], _typical(covariates[name].iloc[here]), _typical(covariates[name].iloc[there])


def _typical(column: pd.Series) -> str:
    if column.isna().mean() > 0.5:
        return "NA"
    return f"{float(f'{column.median():.3g}'):g}" if is_numeric(column) else str(column.mode().iloc[0])


def _differing_genes(here: sparse.csr_matrix, there: sparse.csr_matrix, genes: np.ndarray) -> tuple[str, str]:
    """Those with the largest difference of mean logs each way, among those that pass Welch's test."""
    (mean, variance), (other_mean, other_variance) = column_moments(here), column_moments(there)
    gap = mean - other_mean
    gap *= np.abs(gap) > LEAST_T * np.sqrt(variance / here.shape[0] + other_variance / there.shape[0])
    up, down = (
        ", ".join(genes[[gene for gene in np.argsort(-side, kind="stable")[:N_GENES] if side[gene] > 0]])
        for side in (gap, -gap)
    )
    return up, down
