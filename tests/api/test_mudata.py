"""Copies and views of a MuData. test_every_function.py has each function's result."""

import numpy as np
import pytest
from helpers import import_mudata, pca_adata

import scgeom

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:mudata")


@pytest.fixture
def mdata():
    both = import_mudata().MuData({"rna": pca_adata(), "protein": pca_adata()[:200].copy()})
    both.obsm["X_joint"] = both["rna"].obsm["X_pca"]
    return both


def test_a_copy_and_a_view_leave_the_original_alone(mdata):
    copied, view = scgeom.pp.neighbors(mdata, use_rep="X_joint", copy=True), mdata[:100]
    scgeom.pp.neighbors(view, use_rep="X_joint")
    assert set(copied.mod) == set(view.mod) == {"rna", "protein"}
    assert copied.obsp["distances"].nnz == 300 * 14 and view.obsp["distances"].nnz == 100 * 14
    assert not mdata.obsp and not mdata.uns


def test_a_modality_s_mask_is_not_replaced(mdata):
    with pytest.raises(ValueError, match="key_added"):
        scgeom.tl.embed(mdata, scgeom.PCA(), use_rep="X_joint", key_added="protein", geometry=False)
    assert np.sum(mdata.obsm["protein"]) == 200 and not mdata.uns
