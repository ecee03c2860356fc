"""`pp.neighbors` beside rinnd and scanpy, with the recall of each. `ONLY=search:kang,flow` picks inputs.

rinnd has umap-learn's settings. It only searches, while the other two also make the weighted graph.
"""

import warnings
from functools import partial

import numpy as np
from rinnd import RINND
from scipy.spatial.distance import cdist

from scgeom import pp

from .common import as_adata, best_of, capped, echo, table
from .data import load, read
from .everything import simulated
from .yardsticks import peers

K = 14
PATIENCE = 2  # scanpy is stopped at this multiple of our time, or after a few seconds if that is longer
INPUTS = {
    "pbmc3k": lambda: load("pbmc3k")[0],
    "kang": lambda: load("kang")[0],
    "flow": lambda: read("flow").X,
    "fashion50": lambda: load("fashion50")[0],
    "plane": lambda: np.random.default_rng(0).standard_normal((100_000, 2)),
    "noisy": lambda: pp.recipe_pbmc(simulated(200_000), copy=True).obsm["X_pca"],
}


def ours(x):
    adata = as_adata(x)
    pp.neighbors(adata, K + 1, use_rep="X_pca", progress=False)
    return adata.obsp["distances"].indices.reshape(len(x), -1)


def by_scanpy(x):
    distances = peers.scanpy_neighbors(x).obsp["distances"]
    return np.split(distances.indices, distances.indptr[1:-1])


def by_rinnd(x):
    n_iters = max(5, round(np.log2(len(x))))
    return RINND(x, n_neighbors=K + 1, n_trees=8, n_iters=n_iters, max_candidates=22, graph_only=True).neighbor_graph[0]


def recall(x, neighbours):
    """On 500 cells. A neighbour as near as the last true one counts."""
    hits = []
    for row in np.linspace(0, len(x) - 1, 500).astype(int):
        apart = cdist(x[[row]], x)[0]
        apart[row] = np.inf
        hits.append(min(K, np.sum(apart[neighbours[row]] <= np.partition(apart, K - 1)[K - 1] * (1 + 1e-6))))
    return float(np.mean(hits)) / K


def main(*only):
    warnings.simplefilter("ignore")
    # All first run on other cells, which takes imports and compilation out of the times.
    for search in (ours, by_rinnd, by_scanpy):
        search(np.random.default_rng(0).standard_normal((9000, 8), np.float32))
    rows = []
    for name in only or INPUTS:
        x = np.ascontiguousarray(INPUTS[name](), np.float32)
        exact = x.astype(np.float64)
        seconds, found = best_of(partial(ours, x))
        row = {"input": name, "cells": len(x), "seconds": seconds, "recall": recall(exact, found)}
        theirs, found = best_of(partial(by_rinnd, x))
        row |= {"times rinnd": theirs / seconds, "rinnd's recall": recall(exact, found)}
        theirs, finished, found = capped(partial(by_scanpy, x), max(4, PATIENCE * seconds))
        row["times scanpy"] = f"{'' if finished else '> '}{theirs / seconds:.2g}"
        rows.append(row | ({"scanpy's recall": recall(exact, found)} if finished else {}))
        echo(rows[-1])
    table("The 15 nearest neighbours", rows)
