import warnings
from importlib.metadata import version
from unittest.mock import patch

import matplotlib.pyplot as plt
import pytest
from helpers import pca_adata
from packaging.version import Version

import scgeom

plt.switch_backend("agg")

# umap-learn, which scanpy uses too, compiles for up to a minute. As plain Python it is quick enough for the tests.
# scanpy 1.13 calls a part of it that runs only when compiled.
with patch("numba.config.DISABLE_JIT", Version(version("scanpy")) < Version("1.13")), warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import umap  # noqa: F401

USING_KEOPS = ("test_affinity", "test_lazy", "test_neighbor")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share a process, and so their fixtures. Only one process may compile into KeOps' cache."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("keops" if item.path.stem in USING_KEOPS else item.path.stem))


@pytest.fixture(scope="session")
def _mapped():
    adata = pca_adata()
    scgeom.tl.geom_ae(adata)
    return adata


@pytest.fixture
def mapped(_mapped):
    """Four groups of cells with a default geom_ae map."""
    return _mapped.copy()


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
