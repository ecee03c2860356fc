import matplotlib.pyplot as plt
import pytest
from helpers import pca_adata

import scgeom

plt.switch_backend("agg")

# Only one process may compile into KeOps' cache, and umap-learn compiles anew in each process that imports it.
COMPILERS = dict.fromkeys(
    ["test_affinity", "test_lazy", "test_neighbor", "test_neighbors", "test_sequences", "test_slots"], "compiling"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share a process, and so their fixtures. So do the files that wait for the same compiler."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(COMPILERS.get(item.path.stem, item.path.stem)))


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
