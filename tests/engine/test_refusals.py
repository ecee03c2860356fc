"""Requests that cannot fit in memory, and values that are not finite."""

import sys

import numpy as np
import pytest
from scipy import sparse

import scgeom as sg
from scgeom.ops.runtime.device import CPU
from scgeom.ops.validation import memory
from scgeom.ops.validation.checks import check_finite

linux = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")


@pytest.fixture
def process(tmp_path, monkeypatch):
    """A process that has mapped 1,000 pages and holds none."""
    monkeypatch.setattr(memory, "PROCESS", tmp_path)
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    (tmp_path / "statm").write_text("1000 0 0 0 0 0 0")
    return tmp_path


@linux
@pytest.mark.parametrize(
    ("line", "folder", "name", "unlimited"),
    [
        ("0::/job/step", "job", "memory.max", "max"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", 2**63),
    ],
)
def test_the_limit_of_a_parent_cgroup(process, line, folder, name, unlimited):
    (process / "cgroup").write_text(f"1:cpu:/\n{line}\n")
    (process / folder / "step").mkdir(parents=True)
    (process / folder / name).write_text("123000000\n")
    (process / folder / "step" / name).write_text(f"{unlimited}\n")
    assert memory.total_memory(CPU) == 123_000_000


@linux
def test_ulimit_counts_what_is_mapped_already(process, monkeypatch):
    import resource

    monkeypatch.setattr(resource, "getrlimit", lambda _: (3000 * resource.getpagesize(),) * 2)
    assert memory.total_memory(CPU) == 2000 * resource.getpagesize()


WIDE = sparse.eye(20_000, 5000, dtype="f", format="csr")
LONG = np.random.default_rng(0).normal(size=(5000, 4))


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (lambda: sg.UMAP().fit(WIDE), r"20,000 x 5,000 matrix \(0.4 GB\).*X_pca"),
        (lambda: sg.PHATE().fit(WIDE), "0.4 GB.*X_pca"),
        (lambda: sg.quality.score(WIDE, WIDE[:, :2]), "0.4 GB.*X_pca"),
        (lambda: sg.IncrementalPCA().fit(sparse.eye(9, 9000)), "9,000 x 9,000.*Select genes"),
        (lambda: sg.TSNE(perplexity=1500).fit(LONG), "4,500 neighbours.*GB.*perplexity"),
        (lambda: sg.UMAP(n_neighbors=4001).fit(LONG), "4,000 neighbours.*GB.*n_neighbors"),
        (lambda: sg.GaussianAffinity().sparse(LONG, 4000), "4,000 neighbours.*GB.*n_neighbors"),
    ],
)
def test_too_large_for_half_a_gigabyte(request_, message, monkeypatch):
    monkeypatch.setattr(memory, "total_memory", lambda _: 5 * 10**8)
    with pytest.raises(ValueError, match=message):
        request_()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("where", "message"),
    [
        (np.s_[:, 3], "500 cells.*1 of the 8 genes.*column 3"),
        (np.s_[:200, 5:], '3 of the 8 genes.*join="inner"'),
        (np.s_[:6, 5:], "3 of the 8 genes"),
        (np.s_[:6, 5], "6 cells.*Remove them"),
        (np.s_[4:10], "6 cells.*row 4.*Remove them"),
        (np.s_[200:], "300 cells.*Redo the step"),
    ],
)
def test_nan_in_genes_or_in_cells(form, where, message):
    x = np.ones((500, 8))
    x[where] = np.nan
    with pytest.raises(ValueError, match=message) as raised:
        check_finite(form(x))
    assert ("Remove" in str(raised.value)) == ("Remove" in message)
