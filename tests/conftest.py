import matplotlib.pyplot as plt
import pytest
from helpers import pca_adata

import scgeom

plt.switch_backend("agg")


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
