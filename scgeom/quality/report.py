"""All metrics of one map or several."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.stats import rankdata
from torch import Tensor

from ..ops.arrays.graph import check_distinct
from ..ops.arrays.matrix import Matrix, to_numpy, to_tensor
from ..ops.runtime.docstrings import explained
from ..ops.runtime.entry import public_call
from ..ops.runtime.threads import one_thread
from ..ops.search.knn import ALWAYS_EXACT, knn, knn_among, others
from ..ops.validation.checks import check_finite, check_size
from ..ops.validation.memory import FEWER_FEATURES, check_dense
from .labels import label_metrics
from .pairwise import Distances, pairwise_metrics

NEIGHBOURS = 15  # of `knn15` and of each cell's recall
RECALL_ROWS = 2000  # `knn15` is the mean over this many cells, whose neighbours are searched exactly
FEWEST_ROWS, MOST_ROWS = 2000, 7000  # the bounds on the default `rows`
SORTED_COLUMNS = 50  # of the data, which with the maps' own are enough to tell cells apart
# The metrics of `mean_rank`: -1 where higher is better, and 1 where lower is.
RANKED = {"knn": -1, "trust": -1, "spearman": -1, "kl_0.1": 1, "kl_100": 1, "stress_fit": 1}
CELLS_PER_ROW = 10  # by default, one in this many cells is among `rows`
TREE_DIMENSIONS = 3  # up to this many, neighbours are found with a k-d tree


class Scored(NamedTuple):
    metrics: dict[str, float]
    recall: np.ndarray
    """For each cell, the share of its 15 nearest neighbours that the map keeps."""


def score(x: Matrix, z: Matrix, rows: Any = None, *, labels: Any = None) -> dict[str, float]:
    """Measure how faithful a map is to its data. This is :func:`scgeom.tl.quality` for arrays.

    Parameters
    ----------
    x
        The data, of shape (n_cells, n_features).
    z
        The map, of shape (n_cells, n_components).
    rows
        The cells whose pairs are measured, as positions or a mask. The default is a fixed random 10%, but at least
        2,000 and at most 7,000. Scores depend on that number, and the time grows with its square.
    labels
        A label for each cell, to measure how well the map separates them. Cells with `None` or NaN are left out.

    Returns
    -------
    A dictionary of metrics. Higher is better for `knn` (the recall of 10 to 200 neighbours among `rows`), `knn15` (of
    15 neighbours among all cells), `trust` (trustworthiness) and `spearman` (the rank correlation of distances), and
    with labels for `knn_accuracy`, `silhouette` and `ari` (the adjusted Rand index of HDBSCAN's clusters). Lower is
    better for `kl_0.1` and `kl_100` (the divergence of local and of global densities), `stress` (the error of
    distances) and `stress_fit` (the same after the best rescaling of the map).

    Examples
    --------
    >>> import scgeom
    >>> adata = scgeom.datasets.surface(500)
    >>> scores = scgeom.quality.score(adata.X, adata.obsm["X_warped"])
    >>> scores["trust"] > 0.9
    True
    """
    return score_maps(x, [z], rows, labels=labels, all_cells=labels is not None)[0].metrics


@public_call
@explained(score)
@torch.no_grad()
@one_thread()
def score_maps(
    x: Matrix, maps: Sequence[Matrix], rows: Any = None, *, labels: Any = None, all_cells: bool = True
) -> list[Scored]:
    """Measure several maps of the same data. The distances and neighbours in the data are computed only once.

    Parameters
    ----------
    maps
        The maps, each of shape (n_cells, n_components).
    all_cells
        Find the neighbours of all cells, which `labels` needs. False is quicker: it takes at most 2,000 of `rows`, and
        `recall` then covers only those.

    Returns
    -------
    A named tuple for each map: `metrics` is the dictionary that :func:`scgeom.quality.score` returns, and `recall` is
    the share of each cell's 15 nearest neighbours that the map keeps.

    Examples
    --------
    >>> import scgeom
    >>> adata = scgeom.datasets.surface(500)
    >>> warped, two_features = scgeom.quality.score_maps(adata.X, [adata.obsm["X_warped"], adata.X[:, :2]])
    >>> warped.recall.shape
    (500,)
    """
    check_size(x.shape)
    if labels is not None and not all_cells:
        raise ValueError("Labels are scored on the neighbours of all cells. Pass all_cells=True, or no labels.")
    n, points = x.shape[0], [to_tensor(part) for part in (x, *maps)]
    for name, part in zip(["The data", *["The map"] * len(maps)], points):
        if part.ndim != 2 or len(part) != n:
            raise ValueError(f"{name} must have a row for each of the {n} cells, not shape {tuple(part.shape)}.")
        check_finite(part, name)
        check_distinct(part)
    usual = _default_rows(n)  # in random order already
    rows = usual if rows is None or np.array_equal(rows, usual) else _shuffled(_checked_rows(n, rows), points)
    codes = None if labels is None else _codes(labels, n)
    # The rows in double precision, centred, and scaled.
    check_dense((len(rows), x.shape[1]), 8, f"Pass fewer rows. {FEWER_FEATURES}", copies=4)
    data, *on_maps = (Distances(to_numpy(part[rows], np.float64)) for part in points)
    true, results = _neighbours(points[0], rows[:RECALL_ROWS], all_cells=all_cells), []
    for z, metrics in zip(points[1:], pairwise_metrics(data, on_maps)):
        shown = _neighbours(z, rows[:RECALL_ROWS], all_cells=all_cells)
        both = np.sort(np.concatenate([true, shown], axis=1))
        recall = (both[:, 1:] == both[:, :-1]).mean(1, dtype=np.float32) * (2 - 1 / true.shape[1])
        metrics["knn15"] = float((recall[rows[:RECALL_ROWS]] if all_cells else recall).mean())
        results.append(
            Scored(metrics | ({} if codes is None else label_metrics(z.numpy(), shown, codes, rows)), recall)
        )
    return results


def mean_rank(scores: Sequence[Mapping[str, float]]) -> np.ndarray:
    """Rank maps by each of the six metrics of Nazari et al. (2023), and average the ranks.

    The metrics are `knn`, `trust`, `spearman`, `kl_0.1`, `kl_100` and `stress_fit`. The last replaces the paper's
    stress, which depends on a map's scale.

    Parameters
    ----------
    scores
        The metrics of each map, as from :func:`scgeom.quality.score`. NaN ranks last.

    Returns
    -------
    An array with the mean rank of each map. A map that is best by every metric gets 1.

    Examples
    --------
    >>> import scgeom
    >>> adata = scgeom.datasets.surface(500)
    >>> scores = [scgeom.quality.score(adata.X, z) for z in (adata.obsm["X_warped"], adata.X[:, :2])]
    >>> scgeom.quality.mean_rank(scores).shape
    (2,)
    """
    table = np.array([[sign * row[name] for name, sign in RANKED.items()] for row in scores])
    return rankdata(np.nan_to_num(table, nan=np.inf), axis=0).mean(1)


def _neighbours(points: Tensor, exact_rows: np.ndarray, *, all_cells: bool) -> np.ndarray:
    """The nearest neighbours of all cells, or only of `exact_rows`. Those of `exact_rows` are always exact."""
    k, wanted = min(NEIGHBOURS, len(points) - 1), np.arange(len(points)) if all_cells else exact_rows
    if points.shape[1] <= TREE_DIMENSIONS:
        near = KDTree(points.numpy(), balanced_tree=False).query(points[wanted], k + 1, workers=-1)[1]
        return others(torch.from_numpy(near), torch.from_numpy(wanted)).numpy()
    found = knn(points, k).indices.numpy() if all_cells else None
    if found is not None and len(points) <= ALWAYS_EXACT:
        return found
    exact = others(knn_among(points[exact_rows], points, k + 1, zeros=1).indices, torch.from_numpy(exact_rows)).numpy()
    if found is None:
        return exact
    found[exact_rows] = exact
    return found


def _default_rows(n: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n)[: max(FEWEST_ROWS, min(MOST_ROWS, n // CELLS_PER_ROW))]


def _shuffled(rows: np.ndarray, points: Sequence[Tensor]) -> np.ndarray:
    """`rows` in a random order that depends only on the cells' values: `spearman` and `knn15` take the first ones."""
    keys = np.concatenate([to_numpy(part[rows, :SORTED_COLUMNS]) for part in points], axis=1)
    return np.random.default_rng(0).permutation(rows[np.lexsort(keys.T[::-1])])


def _checked_rows(n: int, rows: Any) -> np.ndarray:
    rows = np.asarray(rows)
    rows = np.flatnonzero(rows) if rows.dtype == bool and rows.shape == (n,) else rows
    if (
        rows.ndim != 1
        or rows.dtype.kind not in "iu"
        or not 3 <= len(rows) == len(np.unique(rows))
        or not 0 <= rows.min() <= rows.max() < n
    ):
        raise ValueError(f"rows must pick at least 3 different cells: as positions from 0 to {n - 1}, or {n} booleans.")
    return rows.astype(np.int64)


def _codes(labels: Any, n: int) -> np.ndarray:
    values = np.asarray(labels, dtype=object)
    if values.shape != (n,):
        raise ValueError(f"labels must have one entry for each of the {n} cells, not shape {values.shape}.")
    known = np.array([value is not None and value == value for value in values], dtype=bool)
    if not known.any():
        raise ValueError("All labels are missing.")
    codes = np.full(n, -1)
    codes[known] = np.unique(values[known].astype(str), return_inverse=True)[1]
    return codes
