"""Which batches have a say in the choice of genes."""

import numpy as np
import pytest
from helpers import counts, counts_adata

import scgeom

COUNTS = counts(420)


def selected(*sizes):
    adata = counts_adata(COUNTS[: sum(sizes)])
    adata.obs["batch"] = np.repeat(np.arange(len(sizes)), sizes)
    allowed = (COUNTS[:200] > 0).sum(0) >= 10
    scgeom.pp.select_genes(adata, n_top_genes=200, batch_key="batch", mask_var=allowed)
    return adata.var["highly_variable"].to_numpy()


@pytest.mark.parametrize("tiny", [(1,), (8,), (2, 1, 3, 1, 5)])
def test_tiny_batches_change_nothing(tiny):
    np.testing.assert_array_equal(selected(150, 150, *tiny), selected(150, 150))


@pytest.mark.parametrize("sizes", [(360, 60), (30, 30, 20)])
def test_a_small_batch_has_a_say_if_it_has_enough_cells_or_is_like_the_others(sizes):
    assert (selected(*sizes) != selected(*sizes[:-1])).sum() > 20
