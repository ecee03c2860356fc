"""New cells that differ from the reference by a shift, by a type, or by both."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import counts_adata, snapshot
from scipy import sparse
from scipy.spatial.distance import cdist

import scgeom

GENES, OWN = 600, slice(0, 20)
RNG = np.random.default_rng(0)
RATES = np.exp(RNG.normal(-0.5, 1, GENES) + RNG.normal(0, 1, (5, GENES)) * (RNG.random((5, GENES)) < 0.2))
RATES[:, OWN] = 0.005
RATES[4] = RATES[0]
RATES[4, OWN] = 4  # the fifth type is the first, but for genes that the reference hardly has
STUDY = RNG.lognormal(0, 0.7, GENES)


def cells(sizes, factors=1, seed=1):
    kinds = np.repeat(np.arange(len(sizes)), sizes)
    adata = counts_adata(sparse.csr_matrix(np.random.default_rng(seed).poisson(RATES[kinds] * factors).astype("f4")))
    adata.obs["type"] = pd.Categorical(np.array(list("abcde"))[kinds])
    return adata


@pytest.fixture(scope="module")
def reference():
    adata = cells([120] * 4, seed=0)
    scgeom.pp.recipe_pbmc(adata, n_top_genes=300, n_pcs=20, mask_var=np.arange(GENES) >= OWN.stop)
    scgeom.tl.geom_ae(adata, n_epochs=5)
    scgeom.tl.umap_torch(adata, geometry=False)
    adata.uns["type_colors"] = ["red", "green", "blue", "orange"]
    return adata


def ingest(query, reference, basis="umap", **options):
    return scgeom.tl.ingest(query, reference, basis=basis, obs="type", copy=True, **options)


@pytest.mark.parametrize("factors", [1, STUDY], ids=["one study", "two studies"])
def test_only_a_type_with_its_own_genes_is_novel_although_the_pcs_lack_them(reference, factors):
    obs = ingest(cells([100, 100, 100, 100, 40], factors), reference).obs
    new = obs["type"] == "e"
    assert (obs["umap_novelty"][~new] > 1).mean() < 0.15 and obs["type_confidence"][~new].median() > 0.9
    assert (obs["umap_novelty"][new] > 1).mean() > 0.8 and obs["type_confidence"][new].median() < 0.5


def test_a_query_of_one_unknown_type_is_not_taken_for_a_shift(reference):
    without = reference[reference.obs["type"] != "d"].copy()
    for integrate in (False, True):
        with pytest.warns(UserWarning, match="unlike the reference"):
            obs = ingest(cells([0, 0, 0, 150]), without, integrate=integrate).obs
        assert obs["type_confidence"].median() < 0.5


def test_integrating_brings_types_to_their_own_even_if_the_query_lacks_some(reference):
    query, before, z = cells([200, 40, 60], STUDY), snapshot(reference), reference.obsm["X_geom_ae"]
    centres = pd.DataFrame(z).groupby(reference.obs["type"].to_numpy()).mean().loc[query.obs["type"]].to_numpy()
    plain, integrated = (ingest(query, reference, "geom_ae", integrate=integrate) for integrate in (False, True))
    errors = [np.linalg.norm((a.obsm["X_geom_ae"] - centres).mean(0)) for a in (plain, integrated)]
    assert errors[1] < errors[0] / 2 and snapshot(reference) == before
    assert list(integrated.obs["type_transferred"]) == list(query.obs["type"])
    nearest = cdist(ingest(query, reference, integrate=True).obsm["X_umap"], reference.obsm["X_umap"]).argmin(1)
    assert list(reference.obs["type"].iloc[nearest]) == list(query.obs["type"])
    with pytest.raises(ValueError, match="over 30"):
        ingest(query[:30], reference, integrate=True)


def test_the_query_is_drawn_over_the_reference_in_its_colours(reference):
    query = ingest(cells([0, 10, 10]), reference, key_added="X_placed")
    options = {"color": "type_transferred", "reference": reference, "show": False}
    ax = scgeom.pl.embedding(query, "placed", reference_basis="umap", **options)
    below, above = sorted(ax.collections, key=lambda dots: dots.zorder)
    np.testing.assert_allclose(below.get_offsets(), reference.obsm["X_umap"])
    assert {tuple(colour[:3].round(1)) for colour in above.get_facecolors()} == {(0, 0.5, 0), (0, 0, 1)}
    plt.close(ax.figure)
    with pytest.raises(KeyError, match="reference_basis"):
        scgeom.pl.embedding(query, "placed", **options)
