import subprocess
import sys

import pytest
import torch

from scgeom.ops.sums.lazy import LazyMatrix
from scgeom.ops.sums.pairs import Points

KEOPS = [
    False,
    pytest.param(True, marks=pytest.mark.skipif(sys.platform == "win32", reason="KeOps has no Windows build")),
]


@pytest.mark.parametrize("keops", KEOPS)
def test_reductions_and_gradients_match_the_dense_matrix(keops):
    x = torch.randn(1700, 3, generator=torch.Generator().manual_seed(0)).requires_grad_()
    shift = torch.linspace(-1, 1, 1700)
    lazy = LazyMatrix(
        lambda pairs: pairs.row(shift) - pairs.squared_distance, Points(x), keops, zero_diag=True, log=True
    )
    dense = (shift[:, None] - (x[:, None] - x).square().sum(2)).exp() * (1 - torch.eye(1700))
    close = {"rtol": 2e-4, "atol": 2e-4}
    torch.testing.assert_close(lazy.dense(), dense, **close)
    torch.testing.assert_close(lazy.sum(0), dense.sum(0), **close)
    torch.testing.assert_close(lazy @ x, dense @ x, rtol=1e-3, atol=1e-3)
    ours, theirs = lazy.logsumexp(1), dense.sum(1).log()
    torch.testing.assert_close(ours, theirs, **close)
    torch.testing.assert_close(*(torch.autograd.grad(value.sum(), x)[0] for value in (ours, theirs)), **close)


def test_a_matrix_too_large_is_refused():
    with pytest.raises(ValueError, match="4,000.0 GB.*lazy"):
        LazyMatrix(lambda pairs: pairs.dot, Points(torch.zeros(10**6, 1))).dense()


@pytest.mark.processes
@pytest.mark.skipif(sys.platform == "win32", reason="Python needs more of its environment there")
def test_without_a_compiler_only_keops_true_fails(tmp_path):
    code = """
import numpy as np, scgeom
x = np.random.default_rng(0).normal(size=(100, 4))
scgeom.TSNE(max_iter=1).fit(x)
try:
    scgeom.TSNE(max_iter=1, keops=True).fit(x)
except ValueError as error:
    print(error)
"""
    environment = {"PATH": str(tmp_path), "HOME": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("keops=True cannot work here")
