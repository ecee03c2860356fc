"""Two gloo processes against one."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import blobs, recall

import scgeom
from scgeom.ops.search.knn import knn

SHARED = """
import numpy as np, torch, scgeom
from scgeom.ops.search.knn import knn
x = np.load("x.npy")
with scgeom.distributed(timeout=60) as rank:
    maps = {f"{kind.__name__}{steps}": kind(max_iter=steps).fit_transform(x[:2000])
            for kind in (scgeom.UMAP, scgeom.TSNE) for steps in (3, 200)}
    np.savez(f"rank{rank}.npz", knn=knn(torch.from_numpy(x), 10).indices, **maps)
    try:
        scgeom.UMAP(random_state=rank).fit(x[:100])
    except ValueError as error:
        print(error)
"""
DYING = """
import os, numpy as np, scgeom
from scgeom.neighbor.descent import Motion
with scgeom.distributed(timeout=60) as rank:
    if rank == 1:
        Motion.move = lambda *_: os._exit(1)
    scgeom.UMAP().fit(np.load("x.npy")[:500])
"""
X = blobs(9000)[0]


@pytest.fixture
def folder(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return tmp_path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


@pytest.mark.processes
def test_two_processes_give_the_result_of_one(folder):
    (folder / "run.py").write_text(SHARED)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    result = subprocess.run(
        [*command, f"--master-port={free_port()}", "run.py"], cwd=folder, capture_output=True, text=True, timeout=200
    )
    assert result.stdout.count("different data or seeds") == 2, result.stderr
    first, second = (dict(np.load(folder / f"rank{rank}.npz")) for rank in (0, 1))
    assert all(np.array_equal(first[name], second[name]) for name in first)
    np.testing.assert_array_equal(first["knn"], knn(torch.from_numpy(X), 10).indices)
    for kind in (scgeom.UMAP, scgeom.TSNE):
        early, late = (kind(max_iter=steps).fit_transform(X[:2000]) for steps in (3, 200))
        # Other block sizes round differently, and a layout magnifies that as it goes on.
        np.testing.assert_allclose(first[f"{kind.__name__}3"], early, atol=1e-3 * np.ptp(early))
        assert recall(X[:2000], first[f"{kind.__name__}200"]) == pytest.approx(recall(X[:2000], late), abs=0.02)


@pytest.mark.processes
def test_a_dead_process_is_an_error_in_the_other(folder):
    """Started by hand, since torchrun would stop the survivor itself."""
    settings = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", DYING], cwd=folder, env=settings | {"RANK": rank}, stderr=subprocess.PIPE, text=True
        )
        for rank in "01"
    ]
    survivor, _ = (rank.communicate(timeout=200)[1] for rank in ranks)
    assert ranks[0].returncode == 1 and "Another process has died" in survivor


def test_without_torchrun():
    with pytest.raises(ValueError, match="torchrun"), scgeom.distributed():
        pass
