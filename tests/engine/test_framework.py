"""`NeighborEmbedding`: the methods as its rows, users' own parts, and the loops beside torch's operations."""

import pkgutil
from importlib import import_module

import numpy as np
import pytest
import torch
from helpers import blobs, recall
from numba.extending import is_jitted
from sklearn.base import clone

import scgeom
import scgeom as sg
from scgeom.neighbor import AllPairs, Annealing, Contrastive, Exaggeration, Negatives
from scgeom.neighbor.kernels import Kernel
from scgeom.ops.forces.table import looked_up
from scgeom.ops.runtime.compiled import compiled

X = blobs(700)[0]


class Laplace(sg.LogAffinity):
    def __init__(self, scale=1.0):
        super().__init__(metric="euclidean")
        self.scale = scale

    def of_cost(self, cost):
        return -cost / self.scale


@pytest.mark.parametrize(
    ("method", "row"),
    [
        (sg.TSNE(max_iter=60), {"schedule": Exaggeration(60)}),
        (
            sg.SNE(max_iter=60),
            {
                "kernel": sg.GaussianAffinity(),
                "repulsion": AllPairs("rows"),
                "schedule": Exaggeration(60, decay_from=0.25),
            },
        ),
        (sg.InfoTSNE(max_iter=60), {"repulsion": Contrastive(), "schedule": Exaggeration(60, 4)}),
        (sg.LargeVis(), {"repulsion": Negatives(5, by_degree=False), "schedule": Annealing()}),
        (
            sg.UMAP(a=1.577, b=0.9, init="pca"),
            {
                "affinity": sg.UMAPAffinityIn(),
                "kernel": sg.UMAPAffinityOut(a=1.577, b=0.9),
                "repulsion": Negatives(),
                "schedule": Annealing(),
            },
        ),
    ],
)
def test_each_method_is_a_row(method, row):
    assert np.array_equal(clone(sg.NeighborEmbedding(**row)).fit_transform(X), method.fit_transform(X))


@pytest.mark.parametrize("schedule", [Exaggeration(250), Annealing(250)])
@pytest.mark.parametrize("repulsion", [AllPairs(), Contrastive(50), Negatives()])
def test_any_repulsion_goes_with_any_schedule(repulsion, schedule):
    model = sg.NeighborEmbedding(
        sg.SelfTuningAffinity(), lambda s: (1 + 2 * s) ** -0.8, repulsion, schedule, n_neighbors=20
    )
    assert recall(X, model.fit_transform(X)) > recall(X, sg.PCA(2).fit_transform(X)) + 0.05


def test_tables_follow_the_kernels_formula():
    squared = torch.logspace(-4, 4, 1000)
    student, laplace = Kernel(lambda s: 3 / (1 + s)), Kernel(Laplace(2))
    for table, exact in [
        (student.similarity, 1 / (1 + squared)),
        (student.negative_slope, (1 + squared) ** -2),
        (student.pull, 1 / (1 + squared)),
        (student.push, 1 / (1 + squared) / (1e-3 + squared)),
        (laplace.pull, 0.25 / squared.sqrt()),
        (Kernel(lambda s: (-s).exp()).pull, torch.ones(1000)),  # also where it has underflowed
    ]:
        assert torch.allclose(looked_up(table, squared), exact, rtol=5e-3, atol=0)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"kernel": lambda s: 1 + s}, "fall towards 0"),
        ({"kernel": lambda s: 1 / s}, "finite and positive"),
        ({"kernel": sg.EntropicAffinity()}, "distance alone"),
        ({"kernel": "student"}, "kernel must be"),
        ({"affinity": "umap"}, "must be an affinity"),
        ({"repulsion": "fft"}, "repulsion must be"),
        ({"schedule": 500}, "schedule must be"),
    ],
)
def test_parts_that_cannot_work_are_named(parts, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sg.NeighborEmbedding(**parts).fit(X)


@pytest.mark.parametrize(
    "model",
    [
        sg.UMAP(max_iter=2, learning_rate=0.01),
        sg.UMAP(3, max_iter=2, learning_rate=0.01),
        sg.PaCMAP(max_iter=3, learning_rate=0.01),
        sg.TSNE(max_iter=6),
        sg.TSNE(3, max_iter=6),
        sg.InfoTSNE(max_iter=6),
    ],
)
def test_the_loops_and_torchs_operations_take_the_same_steps(model, monkeypatch):
    by_loops = clone(model).fit_transform(X)
    monkeypatch.setattr("scgeom.ops.runtime.compiled.DEVICES", ())
    by_torch = clone(model).fit_transform(X)
    assert np.median(np.abs(by_loops - by_torch)) < 1e-3 * by_loops.std()


@pytest.mark.parametrize(
    "model",
    [sg.UMAP(max_iter=9), sg.TSNE(max_iter=9), sg.InfoTSNE(max_iter=3), sg.GeometricAutoencoder(n_epochs=1)],
)
def test_a_seed_gives_the_same_map_for_any_number_of_threads(model, monkeypatch):
    monkeypatch.setattr("scgeom.ops.runtime.ranks.block_values", lambda _: 2**14)
    x, before, maps = blobs(10_000)[0], torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            maps.append(clone(model).fit_transform(x))
    finally:
        torch.set_num_threads(before)
    assert np.array_equal(*maps)


def test_a_subclass_may_have_parameters_of_its_own():
    class Fine(sg.UMAP):
        def __init__(self, size=5):
            super().__init__(n_neighbors=size, max_iter=20)
            self.size = size

    assert np.array_equal(clone(Fine(7)).fit_transform(X), sg.UMAP(n_neighbors=7, max_iter=20).fit_transform(X))
    assert clone(Laplace(2.0))(X[:2])[0, 1] == pytest.approx(np.exp(-np.linalg.norm(X[0] - X[1]) / 2), rel=1e-4)


def test_compiled_loops_call_only_inlined_functions():
    """A separate callee rounds differently when it is read from numba's cache, and so changes a seed's map."""
    modules = [import_module(found.name) for found in pkgutil.walk_packages(scgeom.__path__, "scgeom.")]
    loops = {value for module in modules for value in vars(module).values() if is_jitted(value)}
    callees = {
        callee
        for loop in loops
        for name in loop.py_func.__code__.co_names
        if is_jitted(callee := loop.py_func.__globals__.get(name))
    }
    assert len(callees) > 5 and all(callee.targetoptions.get("forceinline") for callee in callees)


def test_loops_compile_where_no_cache_can_be_written(monkeypatch):
    def read_only(_):
        raise PermissionError

    def total(values):
        return values.sum()

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", read_only)
    loop = compiled(total)
    assert loop(np.arange(4)) == 6 and loop.stats.cache_path is None
