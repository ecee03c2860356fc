"""Affinities and forces against the exact formulas and the peers."""

import numpy as np
import pytest
import torch
from helpers import blobs, recall
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

import scgeom
from scgeom.affinity.graphs import entropic_graph, fuzzy_graph
from scgeom.affinity.umap import fit_curve
from scgeom.neighbor.attraction import EdgePull, SampledPull
from scgeom.neighbor.fields import Balanced, LogOfRows, LogOfSum, exact_field, grid_field
from scgeom.neighbor.kernels import Kernel
from scgeom.neighbor.negatives import LogOfSamples, SampledPush
from scgeom.neighbor.start import spectral_start
from scgeom.ops.search.knn import knn
from scgeom.ops.sums.grid import KernelGrid

X = blobs(500)[0]
RNG = np.random.default_rng
STUDENT, GAUSSIAN = Kernel(scgeom.StudentAffinity()), Kernel(scgeom.GaussianAffinity())


@pytest.fixture(params=["loops", "torch"])
def both_ways(request, monkeypatch):
    """The CPU's compiled loops, and the operations that GPUs use."""
    if request.param == "torch":
        monkeypatch.setattr("scgeom.ops.runtime.compiled.DEVICES", ())


def evaluate(force, steps=1):
    total = 0
    for step in range(steps):
        force.prepare(step)
        for job in force.jobs():
            job()
        total = total + force.result()
    return total / steps


def squared(z):
    return (z[:, :, None] - z[:, None]).square().sum(0)


def relative_error(ours, exact):
    return float((ours - exact).norm() / exact.norm())


def joint_probabilities():
    graph = entropic_graph(knn(torch.from_numpy(X), 90), 30)
    return (graph + graph.T) / (2 * len(X))


@pytest.mark.usefixtures("both_ways")
def test_tsne_affinities_and_gradient_match_opentsne():
    opentsne = pytest.importorskip("openTSNE")
    theirs = opentsne.affinity.PerplexityBasedNN(X, 30, method="exact").P
    assert abs(joint_probabilities() - theirs).max() < 1e-3 * theirs.max()
    z = torch.from_numpy(X[:, :2].T.copy())
    ours = evaluate(EdgePull(joint_probabilities(), STUDENT.pull, z)) + evaluate(
        LogOfSum(exact_field(STUDENT, False), z)
    )
    options = {"dof": 1, "bh_params": {"theta": 1e-6}, "n_jobs": 1}
    gradient = opentsne.tsne.kl_divergence_bh(X[:, :2].astype(float), theirs, **options)[1]
    assert relative_error(ours, -torch.from_numpy(gradient).T) < 2e-3


@pytest.mark.filterwarnings("ignore::ImportWarning")
def test_umap_affinities_and_curve_match_umap_learn():
    umap = pytest.importorskip("umap.umap_")
    found = knn(torch.from_numpy(X), 14)
    indices, distances = np.c_[np.arange(500), found.indices], np.c_[np.zeros(500, "f"), found.distances]
    theirs = umap.fuzzy_simplicial_set(X, 15, None, None, knn_indices=indices, knn_dists=distances)[0]
    assert abs(fuzzy_graph(found) - theirs).max() < 1e-4
    for min_dist, spread in [(0.1, 1), (0.5, 1), (0.3, 2)]:
        assert fit_curve(min_dist, spread) == pytest.approx(umap.find_ab_params(spread, min_dist), rel=1e-3)


@pytest.mark.parametrize(
    ("field", "scale", "tolerance"),
    [
        (lambda: exact_field(STUDENT, False), 3, 1e-3),
        (lambda: exact_field(STUDENT, True), 3, 1e-3),
        (lambda: grid_field(STUDENT), 1e-4, 0.005),
        (lambda: grid_field(STUDENT), 1, 0.01),
        (lambda: grid_field(STUDENT), 5, 0.06),
        (lambda: KernelGrid(STUDENT.minus_one, 0.1), 5, 0.005),
    ],
)
@pytest.mark.usefixtures("both_ways")
def test_tsne_repulsion_is_the_gradient_of_the_log_sum(field, scale, tolerance):
    z = torch.from_numpy(scale * X[:, :2].T.copy())
    force = LogOfSum(field(), z)
    exact = z.double().requires_grad_()
    total = (1 / (1 + squared(exact))).sum() - len(X)
    assert relative_error(evaluate(force), -torch.autograd.grad(total.log() / 4, exact)[0]) < tolerance
    assert float(force.total) == pytest.approx(total.item(), rel=tolerance / 5)


@pytest.mark.usefixtures("both_ways")
def test_umap_forces_average_to_the_gradient_of_the_cross_entropy():
    graph, kernel = fuzzy_graph(knn(torch.from_numpy(X), 14)), Kernel(scgeom.UMAPAffinityOut(a=1.3, b=0.8))
    z = torch.from_numpy(X[:, :2].T.copy())
    moving, weights = z.clone().requires_grad_(), torch.from_numpy(graph.toarray())
    similarity = 1 / (1 + 1.3 * ((moving[:, :, None] - z[:, None]).square().sum(0) + 1e-3 * torch.eye(500)) ** 0.8)
    pull = torch.autograd.grad(
        (weights / weights.sum(1, keepdim=True) * similarity.log()).sum() / 2, moving, retain_graph=True
    )[0]
    assert relative_error(evaluate(SampledPull(graph, kernel.pull, z, RNG(0), 64), 16), pull) < 0.02
    apart = squared(z) / (squared(z) + 1e-3)  # umap-learn softens the repulsion alike
    push = torch.autograd.grad((apart * (1 - similarity).log()).mean(1).sum() / 2, moving)[0]
    assert relative_error(evaluate(SampledPush(kernel.push, z, RNG(0), 500)), push) < 1e-3


@pytest.mark.parametrize("method", ["exact", "fft"])
def test_the_reported_divergence_is_true(method):
    model = scgeom.TSNE(method=method).fit(X)
    p, q = joint_probabilities().toarray(), squareform(1 / (1 + pdist(model.embedding_, "sqeuclidean")))
    assert model.kl_divergence_ == pytest.approx((p * np.log(p / (q / q.sum() + 1e-30) + 1e-30)).sum(), abs=0.005)
    assert recall(X, model.embedding_) > 0.55


def test_the_spectral_start_unrolls_a_chain():
    along = np.linspace(0, 1, 200)
    chain = sparse.diags([1.0] * 6, [-3, -2, -1, 1, 2, 3], (200, 200), "csr")
    start = spectral_start(chain, np.c_[np.cos(9 * along) + 0.3 * along, np.sin(9 * along)])
    assert abs(np.corrcoef(start[:, 0], np.cos(np.pi * along))[0, 1]) > 0.93


def test_min_dist_and_spread_mean_what_they_do_in_umap_learn():
    def gap(**options):
        return float(knn(torch.from_numpy(scgeom.UMAP(**options).fit_transform(X)), 5).distances.median())

    assert gap(min_dist=0.5) > 1.5 * gap(min_dist=0.05)
    assert gap(min_dist=1, spread=2) == pytest.approx(2 * gap(min_dist=0.5), rel=0.05)


def test_groups_of_cells_start_a_large_umap():
    x, labels = blobs(10_000, groups=8)
    z = scgeom.UMAP().fit_transform(x)
    assert (labels[knn(torch.from_numpy(z), 5).indices] == labels[:, None]).mean() > 0.98


@pytest.mark.parametrize(
    ("field", "tolerance"), [(lambda kernel: exact_field(kernel, False), 1e-3), (grid_field, 0.02)]
)
@pytest.mark.usefixtures("both_ways")
def test_sne_and_tsnekhorn_repulsions_are_their_gradients(field, tolerance):
    z = torch.from_numpy(X[:, :2].T / 3).contiguous()
    exact, zero_diag = z.double().requires_grad_(), 1 - torch.eye(len(X))
    rows = ((-squared(exact)).exp() * zero_diag).sum(1).log().mean()
    assert relative_error(evaluate(LogOfRows(field(GAUSSIAN), z)), -torch.autograd.grad(rows / 4, exact)[0]) < tolerance

    balanced = Balanced(field(STUDENT), z)
    evaluate(balanced, 30)
    plan = balanced.scale[:, None] * balanced.scale * zero_diag / (1 + squared(exact))
    assert (plan.sum(1) - 1).abs().max() < tolerance
    assert relative_error(evaluate(balanced), -torch.autograd.grad(plan.sum(1).mean() / 4, exact)[0]) < tolerance


@pytest.mark.usefixtures("both_ways")
def test_infotsne_repulsion_is_the_gradient_for_the_cells_it_drew(monkeypatch):
    monkeypatch.setattr("scgeom.ops.runtime.ranks.block_values", lambda _: 1000)
    z = torch.from_numpy(X[:, :2].T.copy())
    force = LogOfSamples(STUDENT, z, RNG(0), 7)
    ours, exact = evaluate(force), z.clone().requires_grad_()
    partners = force.shuffled[force.shift + torch.arange(500)[:, None] + torch.arange(7)]
    kernel = (partners != torch.arange(500)[:, None]) / (1 + squared(exact).gather(1, partners.long()))
    assert relative_error(ours, -torch.autograd.grad(kernel.sum(1).log().mean() / 4, exact)[0]) < 3e-3


@pytest.mark.parametrize("given_graph", [False, True])
def test_cells_that_are_sorted_for_the_cache_return_to_their_rows(given_graph, monkeypatch):

    x = blobs(900)[0]
    x[800:] = x[:100]
    given = {"graph": fuzzy_graph(knn(torch.from_numpy(x), 14))} if given_graph else {}
    expected = recall(x[:800], scgeom.UMAP().fit_transform(x, **given)[:800])
    monkeypatch.setattr("scgeom.neighbor.embedding.SORTED_FROM", 500)
    z = scgeom.UMAP().fit_transform(x, **given)
    assert recall(x[:800], z[:800]) == pytest.approx(expected, abs=0.02) and (z[800:] == z[:100]).all()
