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


def test_a_cell_type_at_both_ends_of_one_island_is_split_too():
    rng, place = np.random.default_rng(0), np.repeat([0, 1, 2], [300, 600, 280])
    adata = pca_adata((4 * place[:, None] + rng.normal(size=(1180, 3))).astype("f"))
    adata.obs["type"], adata.obs["condition"] = (place % 2).astype(str), (place == 2).astype(str)
    adata.obsm["map"] = np.c_[
        np.array([0, 1, 6])[place] + np.array([1, 5, 1])[place] * rng.random(1180), rng.random(1180)
    ]
    splits = scgeom.tl.drivers(adata, "map", groupby="type", covariates=["type", "condition"]).splits
    assert splits["covariate"].tolist()[1:] == ["condition"] * 2


def test_the_plot_leads_with_what_splits_the_types_and_does_not_repeat_a_covariate():
    rng, treated = np.random.default_rng(0), np.arange(400) // 4 % 2
    adata = pca_adata(rng.normal(size=(400, 3)).astype("f"))
    adata.obsm["map"] = np.c_[30 * (np.arange(400) % 4), 10 * treated] + rng.normal(size=(400, 2))
    adata.obs["reads"] = np.arange(400) % 4 + rng.normal(0, 1, 400) + 10
    adata.obs["log_reads"], adata.obs["condition"] = np.log(adata.obs["reads"]), treated.astype(str)
    bars, _, first_map = scgeom.pl.drivers(adata, "map", groupby="type", n_maps=1, show=False)
    names = [label.get_text() for label in bars.get_yticklabels()]
    assert set(names[:2]) == {"type", "condition"} and names[2:] == ["reads"] and first_map.get_title() == "condition"
