"""What can be shown of the GPU path without a GPU."""

import subprocess
import sys

import pytest
import torch
from helpers import blobs
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

import scgeom as sg
from scgeom.ops.runtime.replay import Replay

X = blobs(700)[0]
WAITING = (
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "unique",
    "lift_fresh",
    "linalg_e",
    "linalg_q",
    "linalg_s",
    "is_nonzero",
)


class Trace(TorchDispatchMode):
    """Each operation, with its shapes and every number that is not in a tensor."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        shown = tree_map(lambda value: value.shape if isinstance(value, torch.Tensor) else value, (args, kwargs))
        self.operations.append((str(function), repr(shown)))
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(
    "estimator",
    [
        sg.GeometricAutoencoder(n_epochs=10),
        sg.GeometricAutoencoder(preset="paper", n_epochs=3),
        *(kind(max_iter=90) for kind in (sg.UMAP, sg.TSNE, sg.SNE, sg.TSNEkhorn, sg.LargeVis, sg.PaCMAP)),
    ],
    ids=repr,
)
def test_a_step_is_the_same_every_time_and_never_waits(estimator, monkeypatch):
    """So a CUDA graph of one step is a true step later too."""
    repeated = []
    monkeypatch.setattr("scgeom.ops.runtime.compiled.DEVICES", ())  # take the torch operations that a GPU takes

    def traced(replay, *tensors, key=None):
        with Trace() as trace:
            output = replay.step(*tensors)
        replay.calls = replay.calls + 1 if key == replay.key else 1
        if replay.calls > 3:
            assert trace.operations == replay.graph
            assert not [name for name, _ in trace.operations if any(f".{word}" in name for word in WAITING)]
            repeated.append(key)
        replay.key, replay.graph = key, trace.operations
        return output

    monkeypatch.setattr(Replay, "__call__", traced)
    monkeypatch.setattr("scgeom.ops.runtime.threads.MOST_THREADS", 1)
    estimator.fit(X)
    assert len(repeated) > 10


@pytest.mark.processes
def test_the_gpu_check_needs_only_the_engine():
    code = "import sys; sys.modules.update(dict.fromkeys(['anndata', 'scanpy', 'pykeops', 'matplotlib', 'tqdm']))\n"
    code += "from benchmarks import gpu; gpu.CHECKS = dict(list(gpu.CHECKS.items())[::20]); gpu.main('cpu', 300)"
    assert "TSNE" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
