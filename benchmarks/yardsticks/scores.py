"""Embedding scores, computed directly from dense float64 distance matrices.

`knn`, `trust`, `spearman`, `kl_0.1`, `kl_100` and `stress` are the six of Nazari, Damrich & Hamprecht (2023), Table S5.
`stress_fit` is the stress once the map is scaled to fit best, and `knn15` is the recall of 15 neighbours among all
cells. Scores depend on how many rows are scored, so they compare only on the same data and rows.
"""

import numpy as np
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import spearmanr

NEIGHBOURHOODS = range(10, 201, 10)  # the paper averages `knn` and `trust` over these sizes
SPEARMAN_ROWS = 1000
RECALL_ROWS = 2000


def scored_rows(n, seed=0):
    """A random tenth of the rows, as in the paper, but from 2,000 to 7,000 of them."""
    return np.random.default_rng(seed).permutation(n)[: np.clip(n // 10, 2000, 7000)]


def nearest_first(distances):
    """For each row, the indices of all other rows by distance."""
    return np.where(np.eye(len(distances), dtype=bool), np.inf, distances).argsort(axis=1)[:, :-1]


def neighbourhood_scores(in_data, on_map):
    n = len(in_data)
    sizes = [k for k in NEIGHBOURHOODS if 2 * k < n] or [max(1, n // 4)]
    cell, rank = np.arange(n)[:, None], np.zeros((n, n), np.int32)
    rank[cell, nearest_first(in_data)] = np.arange(1, n)
    # How each cell's neighbours on the map rank in the data.
    rank = rank[cell, nearest_first(on_map)[:, : max(sizes)]]
    recall, trust = [], []
    for k in sizes:
        excess = (rank[:, :k].astype(np.int64) - k).clip(min=0)
        recall.append(np.mean(excess == 0))
        trust.append(1 - excess.sum() / (n * k * (2 * n - 3 * k - 1) / 2))
    return {"knn": np.mean(recall), "trust": np.mean(trust)}


def density_divergence(in_data, on_map, sigma):
    """The Kullback-Leibler divergence between Gaussian density estimates, with each diameter scaled to 1."""
    p, q = (np.exp(-np.square(distances / distances.max()) / sigma).sum(1) for distances in (in_data, on_map))
    p, q = p / p.sum(), q / q.sum()
    return p @ np.log(p / q)


def stress(in_data, on_map):
    return np.sqrt(np.square(in_data - on_map).mean())


def recall_among_all(x, z, rows, k=15):
    shared = 0
    for block in np.array_split(rows, 20):
        # Both lists of k + 1 hold the cell itself, which does not count.
        true, shown = (cdist(space[block], space, "sqeuclidean").argpartition(k + 1)[:, : k + 1] for space in (x, z))
        shared += sum(len(set(a) & set(b)) - 1 for a, b in zip(true.tolist(), shown.tolist()))
    return shared / (k * len(rows))


def score(x, z, rows=None):
    """All eight scores of the map `z` of the data `x`."""
    if rows is None:
        rows = scored_rows(len(x))
    in_data, on_map = (squareform(pdist(np.asarray(space[rows], np.float64))) for space in (x, z))
    pairs = np.triu_indices(min(len(rows), SPEARMAN_ROWS), k=1)
    scores = neighbourhood_scores(in_data, on_map) | {
        "spearman": spearmanr(in_data[pairs], on_map[pairs]).statistic,
        "kl_0.1": density_divergence(in_data, on_map, 0.1),
        "kl_100": density_divergence(in_data, on_map, 100),
        "stress": stress(in_data, on_map),
        "stress_fit": stress(in_data, on_map * (np.vdot(in_data, on_map) / np.vdot(on_map, on_map))),
        "knn15": recall_among_all(x, z, rows[:RECALL_ROWS]),
    }
    return {name: float(value) for name, value in scores.items()}
