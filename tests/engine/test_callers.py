"""Results depend neither on the caller's settings, nor on a fork, nor on whether an array has labels."""

import multiprocessing
import os

import numpy as np
import pandas as pd
import pytest
import torch
from callers import settings, unusual_settings
from helpers import blobs
from sklearn.base import clone

import scgeom as sg
from scgeom.ops.runtime.entry import public_call

X = blobs(60)[0]
ESTIMATORS = [sg.UMAP(max_iter=3, init=X[:, :2]), sg.TSNE(max_iter=3), sg.IncrementalPCA(), sg.KernelPCA()]
ESTIMATORS += [sg.GeometricAutoencoder(n_epochs=2)]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_estimators(estimator):
    def results(x, model):
        z = model.fit_transform(x)
        return [z, model.transform(x), *([model.inverse_transform(z)] if hasattr(model, "inverse_transform") else [])]

    expected, model = results(X, clone(estimator)), clone(estimator)
    if isinstance(model, sg.UMAP):
        model.set_params(init=pd.DataFrame(model.init))
    with unusual_settings():
        found = results(pd.DataFrame(X), model)
    assert isinstance(found[0], pd.DataFrame) and isinstance(found[1], pd.DataFrame)
    for ours, theirs in zip(found, expected):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float64"])
def test_affinities_and_scores(dtype):
    def results(x):
        affinity = sg.EntropicAffinity(5)
        parts = [affinity(x), affinity.sparse(x, 20).data, (affinity.lazy(x) @ x).numpy()]
        return [*parts, np.array(list(sg.quality.score(x, x).values()))]

    expected = results(X.astype(dtype.lower()))
    with unusual_settings():
        for ours, theirs in zip(results(pd.DataFrame(X).astype(dtype)), expected):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_the_metric_of_the_caller_s_network_under_autocast():
    decoder = torch.nn.Linear(2, 9)
    with torch.autocast("cpu"):
        metric = sg.geometry.pullback_metric(decoder, torch.ones(3, 9) @ decoder.weight)
    torch.testing.assert_close(metric[0], decoder.weight.T @ decoder.weight)


def test_settings_within_a_call_and_after_an_error():
    with unusual_settings():
        assert public_call(settings)() == (False, "highest", torch.float32, False, "default")
        with pytest.raises(ValueError, match="NaN"):
            sg.PCA().fit(X * np.nan)


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="torch 2.9 has the setting")
def test_tf32_set_for_one_backend():
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        assert public_call(lambda: matmul.fp32_precision)() == "ieee" and matmul.fp32_precision == "tf32"
    finally:
        matmul.fp32_precision = before


def _work_that_asks_for_threads():
    x = blobs(400)[0]
    return sg.KernelPCA().fit(x).transform(x), sg.NormalizedGaussianAffinity(50)(x), torch.get_num_threads()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        torch.ones(10**6).exp()  # starts OpenMP's threads
        expected = _work_that_asks_for_threads()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            found = pool.apply_async(_work_that_asks_for_threads).get(120)
    finally:
        torch.set_num_threads(before)
    for ours, theirs in zip(found, expected):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
