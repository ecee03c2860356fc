"""How well a map keeps known groups apart. Cells without a label have the code -1, and are left out."""

import numpy as np
from scipy.stats import mode
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score, silhouette_score

FEWEST_CELLS = 5  # with fewer labelled cells, `silhouette` and `ari` are NaN


def label_metrics(z: np.ndarray, neighbours: np.ndarray, codes: np.ndarray, rows: np.ndarray) -> dict[str, float]:
    """Accuracy is of the vote of each cell's `neighbours`; the others are measured on `rows`."""
    known, rows = codes >= 0, rows[codes[rows] >= 0]
    votes = codes[neighbours[known]]
    # Each missing label gets a distinct high code, so that they never add up and they lose ties.
    votes = np.where(votes >= 0, votes, codes.max() + 1 + np.arange(votes.shape[1]))
    scores = {
        "knn_accuracy": float((mode(votes, axis=1).mode == codes[known]).mean()),
        "silhouette": np.nan,
        "ari": np.nan,
    }
    if 2 <= len(np.unique(codes[rows])) < len(rows) and len(rows) >= FEWEST_CELLS:
        scores["silhouette"] = float(silhouette_score(z[rows], codes[rows]))
        scores["ari"] = float(adjusted_rand_score(codes[rows], HDBSCAN(copy=True).fit_predict(z[rows])))
    return scores
