import re

import numpy as np
import pytest
import torch
from helpers import blobs
from scipy import sparse
from scipy.spatial.distance import cdist

from scgeom.ops.graph import first_twins, weighted_draws
from scgeom.ops.knn import knn, knn_among
from scgeom.ops.threads import in_parallel


def true_distances(x, rows, k, metric="euclidean"):
    all_pairs = cdist(x[rows], x, metric)
    all_pairs[np.arange(len(rows)), rows] = np.inf
    return all_pairs, np.sort(all_pairs, axis=1)[:, :k]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "cityblock", "sqeuclidean"])
@pytest.mark.parametrize(("n", "k"), [(5, 4), (1500, 1), (1500, 14), (1500, 90)])
def test_exact(metric, n, k):
    x = blobs(n)[0]
    all_pairs, expected = true_distances(x, np.arange(n), k, metric)
    distances, indices = knn(torch.from_numpy(x), k, metric=metric)
    np.testing.assert_allclose(distances, expected, rtol=2e-3)
    np.testing.assert_allclose(np.take_along_axis(all_pairs, indices.numpy(), 1), expected, rtol=2e-3)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x + 1e4,
        lambda x: x * 1e-20,
        lambda x: x * 1e25,
        lambda x: np.r_[x, x[:7] + 1e5],
        lambda x: np.r_[x, x + 1e4],
        lambda x: np.r_[x, x[:100], np.tile(x[0], (300, 1))],
    ],
)
def test_offsets_islands_and_twins_cost_no_digits(change):
    x = change(blobs(600)[0]).astype(np.float32)
    distances, indices = knn(torch.from_numpy(x), 10)
    np.testing.assert_allclose(distances, true_distances(x, np.arange(len(x)), 10)[1], rtol=2e-3)
    assert (indices.numpy() != np.arange(len(x))[:, None]).all() and (indices.sort(1)[0].diff(dim=1) > 0).all()


@pytest.mark.parametrize(("d", "metric"), [(3, "euclidean"), (12, "cosine"), (8, "cityblock"), (40, "euclidean")])
def test_recall_adapts_to_the_data(d, metric):
    x, rows = blobs(20_000, d, groups=12)[0], np.arange(0, 20_000, 20)
    all_pairs, expected = true_distances(x, rows, 15, metric)
    found = np.take_along_axis(all_pairs, knn(torch.from_numpy(x), 15, metric=metric).indices[rows].numpy(), 1)
    assert (found <= expected[:, -1:] * (1 + 1e-5)).mean() >= 0.98


def test_queries_in_chunks_of_points():
    x = blobs(40_000, 4)[0]
    distances, _ = knn_among(torch.from_numpy(x[:50] + 0.01), torch.from_numpy(x), 5)
    np.testing.assert_allclose(distances, np.sort(cdist(x[:50] + 0.01, x), axis=1)[:, :5], rtol=5e-3)


def test_the_number_of_threads_changes_nothing():
    x, before, results = torch.from_numpy(blobs(9000)[0]), torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.append(knn(x, 10))
    torch.set_num_threads(before)
    assert all(map(torch.equal, *results))


def test_an_error_in_a_job_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        in_parallel(lambda number: 1 / (number - 30), range(100))


def test_draws_follow_the_weights():
    graph = sparse.random(50, 50, 0.3, "csr", np.float32, np.random.default_rng(0))
    counts = [np.bincount(row, minlength=50) for row in weighted_draws(graph, 64, np.random.default_rng(0))]
    assert np.abs(counts - 64 * graph.toarray() / graph.toarray().sum(1, keepdims=True)).max() < 1.001


def test_twins():
    x = np.array([[1, 0], [0, 1], [1, -0.0], [2, 1], [0, 1]])
    assert first_twins(x).tolist() == [0, 1, 0, 3, 1]


def test_many_centres_are_assigned_by_region(monkeypatch):
    from scgeom.ops.kmeans import k_means

    monkeypatch.setattr("scgeom.ops.kmeans.REGIONS", 8)
    x = torch.from_numpy(blobs(30_000, groups=20)[0])
    centres, near = k_means(x, 200, np.random.default_rng(0), x.device, nearest=3)
    shift = (x - centres[near[:, 0]]).mean(0)
    assert (torch.cdist(x - shift, centres).argmin(1) == near[:, 0]).float().mean() > 0.97


def test_the_work_on_many_cells_without_structure_is_bounded_and_its_recall_reported(monkeypatch, caplog):
    x = torch.from_numpy(np.random.default_rng(0).standard_normal((9000, 40), np.float32))
    exact = knn(x, 10).indices
    assert not caplog.text
    monkeypatch.setattr("scgeom.ops.knn.UNLIMITED", 0)
    monkeypatch.setattr("scgeom.ops.knn.block_values", lambda _: 2**15)
    recall = (knn(x, 10).indices[:, :, None] == exact[:, None]).any(2).float().mean()
    assert 0.5 < recall < 0.95 and int(re.search(r"(\d+)%", caplog.text)[1]) == pytest.approx(100 * recall, abs=4)
