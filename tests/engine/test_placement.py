"""Every estimator and affinity keeps its tensors on the device that it was given."""

import pytest
import torch
from helpers import blobs
from pretend_gpu import PretendGPU
from scipy.spatial import KDTree

import scgeom as sg
from benchmarks.agreement import CHECKS, X


def test_the_pretence_fails_as_a_gpu_would(monkeypatch):
    with PretendGPU(monkeypatch):
        there = torch.ones(3).to("cuda")
        assert (there * 2).is_cuda and not there.cpu().is_cuda
        with pytest.raises(RuntimeError, match="same device"):
            there + torch.ones(3)
        with pytest.raises(TypeError, match="numpy"):
            there.numpy()


@pytest.mark.parametrize("name", CHECKS)
def test_agrees_with_the_cpu(name, monkeypatch):
    with PretendGPU(monkeypatch) as gpu:
        CHECKS[name]("cuda")
    assert gpu.peak > 3 * X.nbytes


def test_data_larger_than_the_device_is_streamed(monkeypatch):
    x, labels = blobs(9000, 1000, groups=60)
    with PretendGPU(monkeypatch, memory=2**25) as gpu:
        z = sg.UMAP(max_iter=20, device="cuda").fit_transform(x)
    assert 0 < gpu.peak < 2**25 < x.nbytes
    assert (labels[KDTree(z).query(z, [2])[1][:, 0]] == labels).mean() > 0.95
