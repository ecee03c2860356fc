"""Each affinity's defining properties, in every form."""

import sys

import numpy as np
import pytest
import torch
from helpers import blobs
from scipy.spatial.distance import cdist
from scipy.special import entr
from sklearn.exceptions import ConvergenceWarning

import scgeom as sg
from scgeom.affinity.graphs import fuzzy_graph
from scgeom.ops.search.knn import knn

X = blobs(150, 5)[0] / 2
C = cdist(X, X, "sqeuclidean")
OFF = ~np.eye(len(X), dtype=bool)
ALL = [
    sg.GaussianAffinity(2),
    sg.StudentAffinity(3),
    sg.ScalarProductAffinity(centering=True),
    sg.NormalizedGaussianAffinity(2, normalization_dim=1),
    sg.NormalizedStudentAffinity(),
    sg.SinkhornAffinity(),
    sg.SinkhornAffinity(base_kernel="student"),
    sg.DoublyStochasticQuadraticAffinity(5),
    sg.EntropicAffinity(10),
    sg.SymmetricEntropicAffinity(10),
    sg.SelfTuningAffinity(),
    sg.MAGICAffinity(),
    sg.UMAPAffinityIn(),
    sg.UMAPAffinityOut(),
]


def close(ours, expected, tolerance=1e-4):
    np.testing.assert_allclose(ours, expected, rtol=tolerance, atol=tolerance * np.abs(expected).max())


def entropies(p):
    return entr(p.astype(float)).sum(1)


@pytest.mark.parametrize("affinity", ALL, ids=repr)
def test_dense_lazy_and_sparse_agree(affinity):
    dense = affinity(X)
    assert isinstance(dense, np.ndarray) and dense.dtype == np.float32
    close(affinity.lazy(X) @ X, dense @ X)
    close(affinity.sparse(X, len(X) - 1).toarray(), dense)
    close(affinity.sparse(torch.from_numpy(X), len(X) - 1).to_dense(), dense)
    assert (dense.diagonal() == 0).all() == affinity.normalised


# Each formula costs KeOps several seconds to compile, so one with a solver and one with a mask stand for all.
@pytest.mark.skipif(sys.platform == "win32", reason="KeOps has no Windows build")
@pytest.mark.processes
@pytest.mark.parametrize("affinity", [ALL[7], ALL[12]], ids=repr)
def test_keops_agrees(affinity):
    close(sg.Affinity.checked(affinity, "", True).lazy(X).sum(0), affinity(X).sum(0))


@pytest.mark.parametrize("affinity", ALL, ids=repr)
def test_gradients_match_finite_differences(affinity):
    rng = np.random.default_rng(0)
    x, direction = torch.tensor(X[:60], dtype=torch.float64, requires_grad=True), torch.tensor(rng.normal(size=(60, 5)))
    weights, affinity = torch.tensor(rng.normal(size=(60, 60))), sg.Affinity.checked(affinity, "", False)
    affinity.tol, affinity.max_iter = 1e-9, 4000
    slope = (torch.autograd.grad((affinity(x) * weights).sum(), x)[0] * direction).sum()
    with torch.no_grad():
        change = ((affinity(x + 1e-5 * direction) - affinity(x - 1e-5 * direction)) * weights).sum() / 2e-5
    assert float(slope) == pytest.approx(float(change), rel=2e-3)


def test_closed_forms():
    close(sg.GaussianAffinity(2)(X), np.exp(-C / 2))
    close(sg.GaussianAffinity(metric="manhattan").log(X), -cdist(X, X, "cityblock"))
    close(sg.GaussianAffinity(metric="cosine").log(X), -cdist(X, X, "cosine"))
    close(sg.StudentAffinity(3)(X), (1 + C / 3) ** -2)
    close(sg.ScalarProductAffinity()(X), X @ X.T)
    close(sg.UMAPAffinityOut(a=1.2, b=0.8)(X), 1 / (1 + 1.2 * C**0.8))
    for dim in (0, 1, (0, 1)):
        kernel = np.exp(-C) * OFF
        close(sg.NormalizedGaussianAffinity(normalization_dim=dim)(X), kernel / kernel.sum(dim, keepdims=True))
    reach = np.sqrt(np.sort(C, axis=1)[:, 7])
    close(sg.SelfTuningAffinity(normalization_dim=None)(X), np.exp(-C / np.outer(reach, reach)) * OFF)
    close(sg.UMAPAffinityIn()(X), fuzzy_graph(knn(torch.from_numpy(X), 14)).toarray())


@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
def test_entropic_rows(scale):
    for p in (sg.EntropicAffinity(10)(X * scale), sg.EntropicAffinity(10).sparse(X * scale, 30).toarray()):
        close(p.sum(1), 1)
        np.testing.assert_allclose(entropies(p), np.log(10), atol=1e-4)


@pytest.mark.parametrize("scale", [1e-3, 1])
def test_symmetric_entropic_is_feasible_and_optimal(scale):
    p = sg.SymmetricEntropicAffinity(10, tol=1e-7)(scale * X.astype(float))
    close(p, p.T)
    close(p.sum(1), 1)
    slack = entropies(p) - np.log(10)
    assert slack.min() > -1e-4
    # Optimal if some λ and γ >= 0 give (γ_i + γ_j) log P_ij = λ_i + λ_j - 2 C_ij, with γ = 0 on slack rows.
    i, j = np.nonzero(np.triu(p > 1e-12))
    ends = np.eye(len(X))[i] + np.eye(len(X))[j]
    system = np.c_[ends, -ends * np.log(p[i, j])[:, None]]
    duals = np.linalg.lstsq(system, 2 * C[i, j], rcond=None)[0]
    close(system @ duals, 2 * C[i, j])
    gamma = duals[len(X) :]
    assert gamma.min() > -1e-4 and np.abs(gamma * slack).max() < 1e-4


def test_doubly_stochastic_optimality():
    for affinity, potential in [
        (sg.SinkhornAffinity(2), lambda p: 2 * np.log(p) + C),
        (sg.SinkhornAffinity(base_kernel="student"), lambda p: np.log(p) + np.log1p(C)),
        (sg.DoublyStochasticQuadraticAffinity(20), lambda p: 20 * p + C),
    ]:
        p = affinity(X.astype(float))
        close(p, p.T)
        close(p.sum(1), 1)
        i, j = np.nonzero(np.triu(p))
        ends = np.eye(len(X))[i] + np.eye(len(X))[j]
        f = np.linalg.lstsq(ends, potential(p + ~OFF)[i, j], rcond=None)[0]
        close(ends @ f, potential(p + ~OFF)[i, j])
        assert (f[:, None] + f - C)[(p == 0) & OFF].max(initial=0) < 1e-4
    assert (p == 0).mean() > 0.8


@pytest.mark.parametrize(
    "kind", [sg.SinkhornAffinity, sg.DoublyStochasticQuadraticAffinity, sg.SymmetricEntropicAffinity]
)
def test_a_solver_that_stops_short_says_so(kind):
    with pytest.warns(ConvergenceWarning, match=kind.__name__):
        kind(max_iter=2)(X)


def test_too_many_twins_for_the_perplexity_are_reported():
    with pytest.warns(ConvergenceWarning, match="tie"):
        p = sg.EntropicAffinity(5)(np.r_[X, np.tile(X[0], (20, 1))])
    close(p.sum(1), 1, 1e-3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "options", "theirs", "per_row"),
    [
        ("NormalizedGaussianAffinity", {}, {}, False),
        ("NormalizedStudentAffinity", {"degrees_of_freedom": 2}, {}, False),
        ("SinkhornAffinity", {}, {}, True),
        ("EntropicAffinity", {"perplexity": 10}, {"sparsity": False}, True),
        ("MAGICAffinity", {}, {}, False),
    ],
)
def test_values_match_torchdr(name, options, theirs, per_row):
    affinity = getattr(pytest.importorskip("torchdr"), name)(**options, **theirs, device="cpu")
    expected = affinity(torch.from_numpy(X).double(), **({"return_indices": False} if theirs else {}))
    close(getattr(sg, name)(**options)(X), expected.numpy() * (len(X) if per_row else 1))


def test_a_subclass_is_a_few_lines():
    class Laplace(sg.LogAffinity):
        def of_cost(self, cost):
            return -cost

    close(Laplace(metric="euclidean")(X), np.exp(-np.sqrt(C)), 1e-3)
    close(Laplace(metric="euclidean").lazy(X[:9], X).sum(1), np.exp(-np.sqrt(C[:9])).sum(1), 1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sg.EntropicAffinity(150)(X), "1 to 149"),
        (lambda: sg.GaussianAffinity(0)(X), "sigma"),
        (lambda: sg.GaussianAffinity(metric="nope")(X), "cosine"),
        (lambda: sg.GaussianAffinity()(X * np.nan), "NaN"),
        (lambda: sg.SinkhornAffinity()(np.zeros((10**6, 1), "f")), "GB.*lazy"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_far_island_changes_nothing_for_the_others():
    both = sg.EntropicAffinity(10)(np.r_[X, X[:100] + 1e3])
    close(both[:150, :150], sg.EntropicAffinity(10)(X), 1e-3)
    close(both[150:, 150:], sg.EntropicAffinity(10)(X[:100] + 1e3), 1e-3)
