import re

import numpy as np
import pytest
import torch
from helpers import blobs
from scipy import sparse
from scipy.spatial.distance import cdist

from scgeom.ops.arrays.graph import first_duplicates, weighted_draws
from scgeom.ops.runtime.threads import in_parallel
from scgeom.ops.search.kmeans import k_means
from scgeom.ops.search.knn import knn, knn_among
from scgeom.ops.search.nearest import smallest
from scgeom.ops.search.refine import links, refined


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
@pytest.mark.parametrize("devices", [("cpu",), ()], ids=["loop", "torch"])
def test_offsets_islands_and_twins_cost_no_digits(change, devices, monkeypatch):
    monkeypatch.setattr("scgeom.ops.runtime.compiled.DEVICES", devices)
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
    assert first_duplicates(x).tolist() == [0, 1, 0, 3, 1]


def test_k_means_gives_each_point_its_nearest_centres():
    x = torch.from_numpy(blobs(3000, groups=20)[0] + 100)
    centres, near = k_means(x, 50, np.random.default_rng(0), x.device, nearest=3)
    apart = cdist(x, centres)
    np.testing.assert_allclose(np.take_along_axis(apart, near.numpy(), 1), np.sort(apart, axis=1)[:, :3], rtol=1e-5)


@pytest.mark.parametrize("k", [1, 15, 200, 999])
def test_smallest_is_topk(k):
    values = torch.from_numpy(np.random.default_rng(0).standard_normal((30, 203), np.float32))
    values[:, :9], values[3], values[4, 50] = torch.inf, 0, -torch.inf
    found, columns = smallest(values, k)
    assert torch.equal(found, values.topk(min(k, 203), largest=False).values)
    assert torch.equal(found, values.gather(1, columns)) and (columns.sort(1)[0].diff(dim=1) > 0).all()


def shared(first, second):
    return float((first[:, :, None] == second[:, None]).any(2).float().mean())


@pytest.mark.parametrize(("d", "metric"), [(2, "euclidean"), (37, "euclidean"), (3, "cityblock"), (17, "cityblock")])
@pytest.mark.parametrize("always_exact", [0, 10_000])
def test_the_loop_and_torch_find_the_same(d, metric, always_exact, monkeypatch):
    monkeypatch.setattr("scgeom.ops.search.knn.ALWAYS_EXACT", always_exact)
    x = torch.from_numpy(blobs(3001, d)[0])
    by_loop = knn(x, 10, metric=metric)
    monkeypatch.setattr("scgeom.ops.runtime.compiled.DEVICES", ())
    by_torch = knn(x, 10, metric=metric)
    assert shared(by_loop.indices, by_torch.indices) > 0.999
    assert torch.isclose(by_loop.distances, by_torch.distances, rtol=2e-3).float().mean() > 0.995


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("k", [3, 20])
def test_the_loop_and_torch_refine_alike(p, k, monkeypatch):
    x = torch.from_numpy(blobs(500, 21)[0])
    table = links(knn(x[:, :3].contiguous(), k).indices)
    by_loop = refined(x, table, slice(100, 400), p)
    monkeypatch.setattr("scgeom.ops.runtime.compiled.DEVICES", ())
    by_torch = refined(x, table, slice(100, 400), p)
    torch.testing.assert_close(by_loop[0], by_torch[0])
    assert shared(by_loop[1], by_torch[1]) > 0.999


def test_the_size_of_blocks_changes_nothing(monkeypatch):
    x = torch.from_numpy(blobs(9000, 20)[0].round())  # with many equal distances
    expected = knn(x, 10)
    monkeypatch.setattr("scgeom.ops.search.nearest.LOOP_ROWS", 77)
    monkeypatch.setattr("scgeom.ops.search.nearest.LOOP_VALUES", 1)
    assert all(map(torch.equal, knn(x, 10), expected))


def test_a_point_whose_buckets_hold_too_few_searches_all(monkeypatch):
    monkeypatch.setattr("scgeom.ops.search.knn.ALWAYS_EXACT", 0)
    monkeypatch.setattr("scgeom.ops.search.buckets.Sample.ratio_for", lambda *_: 0.0)
    distances, indices = knn(torch.from_numpy(blobs(1000)[0]), 100)
    assert distances.isfinite().all() and (indices.sort(1)[0].diff(dim=1) > 0).all()


def test_many_noisy_cells_are_refined_with_bounded_work_and_their_recall_reported(monkeypatch, caplog):
    x = torch.from_numpy(np.random.default_rng(0).standard_normal((9000, 40), np.float32))
    exact = knn(x, 10, exact=True).indices
    assert shared(knn(x, 10).indices, exact) > 0.98 and not caplog.text
    for name, value in {"REFINE_ABOVE": 0, "WORTH_REFINING": 0, "MOST_COMPARISONS": 1000}.items():
        monkeypatch.setattr(f"scgeom.ops.search.knn.{name}", value)
    recall = shared(knn(x, 10).indices, exact)
    assert recall < 0.95 and int(re.search(r"(\d+)%", caplog.text)[1]) == pytest.approx(100 * recall, abs=4)
    monkeypatch.setattr("scgeom.ops.search.knn.MOST_PASSES", 0)
    assert shared(knn(x, 10).indices, exact) < recall - 0.15
