"""What a GPU machine may lack, played by mocks."""

import sys
from contextlib import contextmanager, nullcontext
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import blobs
from pretend_gpu import PretendGPU

import scgeom as sg
from scgeom.ops.arrays import linalg
from scgeom.ops.runtime import device, replay
from scgeom.ops.sums import keops

X = blobs(100)[0]
CUDA, SECOND = torch.device("cuda"), torch.device("cuda", 1)


def forget(monkeypatch, module, *names):
    """Give cached functions an empty cache for one test."""
    for name in names:
        monkeypatch.setattr(module, name, cache(getattr(module, name).__wrapped__))


def test_keops_is_not_run_on_a_gpu_that_it_cannot_see(monkeypatch):
    forget(monkeypatch, keops, "_load")
    monkeypatch.setitem(sys.modules, "pykeops", SimpleNamespace(config=SimpleNamespace(gpu_available=False)))
    monkeypatch.setitem(sys.modules, "pykeops.torch", SimpleNamespace(LazyTensor=pytest.fail))
    monkeypatch.setattr(torch, "ones", lambda *_, **__: pytest.fail("KeOps would be handed the GPU's pointers"))
    assert not keops.use_keops("auto", CUDA)
    with pytest.raises(ValueError, match="found no CUDA toolkit"):
        keops.use_keops(True, CUDA)


def test_keops_is_tried_only_for_the_lazy_form(monkeypatch):
    affinity, tried = sg.GaussianAffinity(device="cuda"), []
    with PretendGPU(monkeypatch):
        monkeypatch.setattr(keops, "_load", lambda name: tried.append(name) or RuntimeError())
        affinity(X), affinity.sparse(X, 5)
        assert not tried
        affinity.lazy(X)
    assert tried


@pytest.mark.parametrize("works", [True, False])
def test_a_card_is_tried_once(works, monkeypatch, caplog):
    ones, tried = torch.ones(2, 2), []

    def on_the_card(*shape, dtype, device):
        tried.append(device)
        if not works:
            raise RuntimeError("CUDA error: no kernel image is available\nAdvice on debugging")
        return ones

    forget(monkeypatch, device, "_fault", "_automatic")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", on_the_card)
    assert {device.resolve_device("auto").type for _ in range(3)} == {"cuda" if works else "cpu"}
    with nullcontext() if works else pytest.raises(ValueError, match="no kernel image"):
        device.resolve_device("cuda")
    assert tried == [CUDA]
    assert ["no kernel image" in message for message in caplog.messages] == ([] if works else [True])


class Streams:
    """torch.cuda's streams and graphs. A `launch` runs at once, or is recorded while a capture lasts."""

    def __init__(self, monkeypatch, *, fails):
        self.main = self.current = SimpleNamespace(wait_stream=lambda _: None)
        self.fails, self.made, self.captured_on, self.recording = fails, [], [], None
        forget(monkeypatch, replay, "_side_stream")
        monkeypatch.setattr(torch.cuda, "device", nullcontext)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: self.current)
        monkeypatch.setattr(torch.cuda, "CUDAGraph", SimpleNamespace)
        for name, mock in [("Stream", self.new), ("stream", self.stream), ("graph", self.graph)]:
            monkeypatch.setattr(torch.cuda, name, mock)

    def new(self, device):
        self.made.append(SimpleNamespace(device=device, wait_stream=lambda _: None))
        return self.made[-1]

    @contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before

    @contextmanager
    def graph(self, graph, stream=None):
        before, self.current, self.recording = self.current, stream, []
        self.captured_on.append(stream)
        yield
        kernels, self.recording = self.recording, None
        if self.fails:  # torch too stays on the capture's stream
            raise RuntimeError("operation not permitted when stream is capturing")
        graph.replay, self.current = lambda: [kernel() for kernel in kernels], before

    def launch(self, kernel):
        kernel() if self.recording is None else self.recording.append(kernel)


@pytest.mark.parametrize("fails", [False, True])
def test_each_step_counts_once_whether_or_not_it_is_captured(fails, monkeypatch, caplog):
    cuda, total, calls = Streams(monkeypatch, fails=fails), torch.zeros(()), []

    def step(value):
        calls.append(value)
        cuda.launch(lambda: total.add_(value))
        return total

    run = replay.Replay(step, SECOND)
    totals = [float(run(torch.tensor(float(value)), key=value // 10)) for value in range(20)]
    assert totals == np.cumsum(range(20)).tolist()
    assert len(calls) == (21 if fails else 2 * (replay.WARM_UP + 1))
    (side,) = cuda.made
    assert side.device == SECOND and cuda.current is cuda.main
    assert [stream is side for stream in cuda.captured_on] == [True] * (1 if fails else 2)
    assert len(caplog.messages) == fails


class StrictGPU(PretendGPU):
    """It compiles nothing at run time, and allows only deterministic algorithms."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "").rstrip("_")
        if name in ("exp2", "sinc", "kthvalue") or (name == "median" and len(args) > 1):
            assert not self.holds(args[0]), name
        return super().__torch_function__(function, types, args, kwargs)


def test_all_pairs_need_no_operation_that_cuda_may_refuse(monkeypatch):
    expected = sg.NormalizedGaussianAffinity(20)(X)
    with StrictGPU(monkeypatch):
        found = sg.NormalizedGaussianAffinity(20, device="cuda")(X)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-12)


def test_sums_of_rows_and_of_edges_need_nothing_that_mps_lacks(monkeypatch):
    table, rows, weights = torch.from_numpy(X), torch.arange(60).view(20, 3), torch.from_numpy(X[:20, :3])
    affinity, segment_reduce = sg.NormalizedGaussianAffinity(20), torch.segment_reduce
    expected = affinity.sparse(X, 5).toarray()
    monkeypatch.setattr(torch.Tensor, "is_mps", True)
    with monkeypatch.context() as patch:
        patch.delattr(torch.nn.functional, "embedding_bag")
        torch.testing.assert_close(linalg.sum_rows(table, rows), table[rows].sum(1))
        torch.testing.assert_close(linalg.sum_rows(table, rows, weights), (table[rows] * weights[..., None]).sum(1))

    def on_the_host(values, *args, **keywords):
        assert not gpu.holds(values)
        return segment_reduce(values, *args, **keywords)

    monkeypatch.setattr(torch, "segment_reduce", on_the_host)
    with PretendGPU(monkeypatch) as gpu:
        found = affinity.set_params(device="cuda").sparse(X, 5)
    np.testing.assert_allclose(found.toarray(), expected, rtol=1e-4, atol=1e-12)
