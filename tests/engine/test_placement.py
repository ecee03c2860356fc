"""Every estimator and affinity keeps its tensors on the device that it was given."""

import numpy as np
import pytest
import torch
from helpers import blobs, recall
from pretend_gpu import PretendGPU
from scipy.spatial import KDTree

import scgeom as sg
from scgeom.geometry.fit import fit_decoder

X = blobs(240)[0]
ESTIMATORS = [
    *(sg.GeometricAutoencoder(n_epochs=12, variant=name) for name in ("geometric", "isometric", "topological", "umap")),
    sg.GeometricAutoencoder(preset="paper", n_epochs=3, output_metric=np.eye(10)),
    *(kind(max_iter=12) for kind in (sg.UMAP, sg.InfoTSNE, sg.LargeVis, sg.PaCMAP, sg.PHATE)),
    *(kind(max_iter=12, method="fft", keops=False) for kind in (sg.TSNE, sg.SNE, sg.TSNEkhorn)),
    sg.TSNE(max_iter=12, method="exact", keops=False),
    sg.AffinityMatcher(max_iter=3, keops=False),
    sg.AffinityMatcher(max_iter=3, n_neighbors=100, keops=False),
    sg.KernelPCA(keops=False),
]
AFFINITIES = [
    getattr(sg, name)(**({"eps": 20} if "eps" in getattr(sg, name)().get_params() else {}), keops=False)
    for name in sg.affinity.__all__
    if name not in ("Affinity", "LogAffinity")
]


def test_the_pretence_fails_as_a_gpu_would(monkeypatch):
    with PretendGPU(monkeypatch):
        there = torch.ones(3).to("cuda")
        assert (there * 2).is_cuda and not there.cpu().is_cuda
        with pytest.raises(RuntimeError, match="same device"):
            there + torch.ones(3)
        with pytest.raises(TypeError, match="numpy"):
            there.numpy()


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_estimators(estimator, monkeypatch):
    expected = estimator.set_params(device="cpu").fit_transform(X)
    with PretendGPU(monkeypatch) as gpu:
        z = estimator.set_params(device="cuda").fit_transform(torch.from_numpy(X).to("cuda"))
        assert z.is_cuda and gpu.peak > 3 * X.nbytes
        if hasattr(type(estimator), "transform"):
            assert np.isfinite(estimator.transform(X[:5])).all()
    assert recall(X, z.numpy()) == pytest.approx(recall(X, expected), abs=0.05)


@pytest.mark.parametrize("affinity", AFFINITIES, ids=lambda affinity: type(affinity).__name__)
def test_affinities(affinity, monkeypatch):
    def forms():
        return affinity(X), affinity.lazy(X).sum(0).cpu().numpy(), affinity.sparse(X, 100).toarray()

    expected = forms()
    with PretendGPU(monkeypatch) as gpu:
        affinity.device = "cuda"
        for found, wanted in zip(forms(), expected):
            np.testing.assert_allclose(found, wanted, rtol=1e-2, atol=1e-4)
    assert gpu.peak > len(X) ** 2


def test_a_decoder_is_fitted_there_and_comes_home(monkeypatch):
    with PretendGPU(monkeypatch):
        decoder = fit_decoder(X[:, :2], X, np.random.default_rng(0), torch.device("cuda")).decoder
        assert decoder.device.type == "cpu"
        there = decoder.to(torch.device("cuda")).examine(X[:, :2], X)
    np.testing.assert_allclose(there.logdet, decoder.examine(X[:, :2], X).logdet, atol=1e-4)


def test_data_larger_than_the_device_is_streamed(monkeypatch):
    x, labels = blobs(9000, 1000, groups=60)
    with PretendGPU(monkeypatch, memory=2**25) as gpu:
        z = sg.UMAP(max_iter=20, device="cuda").fit_transform(x)
    assert 0 < gpu.peak < 2**25 < x.nbytes
    assert (labels[KDTree(z).query(z, [2])[1][:, 0]] == labels).mean() > 0.95
