import numpy as np
from helpers import pca_adata

import scgeom


def test_a_split_cell_type_is_compared_with_itself():
    # The treatment moves cells further than the two types are apart, and a few control cells lie on their own island.
    rng, sizes = np.random.default_rng(0), [300, 280, 200, 180, 20]
    cell_type, treated = np.repeat([0, 0, 1, 1, 0], sizes), np.repeat([0, 1, 0, 1, 0], sizes)
    adata = pca_adata((np.c_[4 * cell_type, 12 * treated, 0 * treated] + rng.normal(size=(980, 3))).astype("f"))
    adata.obs["type"], adata.obs["condition"] = cell_type.astype(str), treated.astype(str)
    adata.obsm["map"] = np.repeat([[0, 0], [0, 9], [9, 0], [9, 9], [-9, 0]], sizes, axis=0) + rng.random((980, 2))
    splits = scgeom.tl.drivers(adata, "map", groupby="type", covariates=["type", "condition"]).splits
    assert splits["versus"].tolist() == ["1", "0", "3", "2", "0"]
    assert splits["covariate"].tolist() == ["condition"] * 4 + [""]
