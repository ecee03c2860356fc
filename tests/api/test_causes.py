"""Planted causes of an odd map in simulated counts, and the covariates that drive a map."""

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from helpers import counts, counts_adata, pca_adata, reference
from scipy import sparse

import scgeom
from benchmarks import causes, faults
from benchmarks.artefacts import cause_trial
from scgeom.drivers.genes import PHASES

pytestmark = pytest.mark.filterwarnings(
    "ignore:.n_top_genes. .* number of normalized dispersions",
    "ignore::numba.core.errors.NumbaPerformanceWarning",
    "ignore:zero-centering a sparse",
    "ignore:.n_top_genes. >",
)
CYCLE = [gene for pattern in PHASES.values() for gene in pattern.pattern.strip("^()$").split("|")[:15]]


def simulated():
    adata = counts_adata(sparse.csr_matrix(counts(480, 800)))
    adata.var_names = [*(f"MT-ND{i}" for i in range(5)), "RPL3", *CYCLE, *adata.var_names[36:]]
    adata.obs = adata.obs.rename(columns={"type": "cell_type"})
    return adata


@pytest.mark.parametrize(
    ("kind", "strength", "severity"),
    [
        ("batch_effect", "40 genes, 15%", "note"),
        ("over_integrated", "two types, over X_pca", "problem"),
        ("depth_effect", "LSI, binary", "problem"),
        ("dying_cells", "25% at 40%", "problem"),
        ("cell_cycle", "30%, strong", "note"),
        ("doublets", "15%", None),
        ("non_gene_features", "hashtags", "problem"),
        ("scaled_genes", "scanpy", "note"),
    ],
)
def test_a_planted_cause_is_named_and_its_fix_runs(kind, strength, severity):
    result = cause_trial(kind, causes.CAUSES[kind][strength](simulated()), mend=True)
    assert result["named"] and not result["other problems"] and severity in (None, result["severity"])
    # A third of the doublets are of one type, and cannot be seen.
    assert result.get("precision", 1) >= 0.8 and result.get("recall", 1) >= (0.5 if kind == "doublets" else 0.9)
    assert result["mended"] or kind in ("batch_effect", "cell_cycle", "depth_effect")  # these may leave a note


def test_a_batch_s_mean_is_not_removed_twice():
    rng, cell_type, treated = np.random.default_rng(0), np.arange(600) % 3, np.arange(600) // 3 % 2
    x = 20 * np.eye(10)[cell_type] + 8 * treated[:, None] * np.eye(10)[3 + cell_type] + rng.normal(size=(600, 10))
    adata = pca_adata(x.astype("f"))
    adata.obs["sample"] = treated.astype(str)
    exec(scgeom.tl.artefacts(adata).set_index("kind").loc["batch_effect", "fix"])
    assert scgeom.tl.artefacts(adata).set_index("kind").loc["batch_effect", "fix"].startswith("# each sample's mean")


def test_a_random_sample_is_no_cause_and_the_plot_says_what_was_checked():
    adata = faults.recipe(causes.with_runs(simulated(), np.arange(480) % 2))
    adata.obs["group"] = adata.obs["cell_type"]
    found = scgeom.tl.artefacts(adata)
    assert set(found["kind"]) <= {"depth_effect", "not_checked"} and set(found["severity"]) == {"note"}
    assert "batch_effect" in found.attrs["checked"]
    text = scgeom.pl.artefacts(adata, return_fig=True).get_supxlabel()
    assert "Checked" in repr(found) and text.index("doublets") < text.index("Not checked") < text.index("distorted_map")


def test_the_cell_lines_lie_apart_by_dataset():
    found = scgeom.tl.artefacts(ad.read_h5ad(reference("data/zheng2017_cell_lines_pca.h5ad")))
    assert found["kind"][0] == "batch_effect" and "'dataset'" in found["evidence"][0]


def test_scaled_genes_are_mentioned_once(caplog):
    for process, times in ((faults.recipe, 0), (causes.usual, 1)):
        adata = process(simulated())
        for _ in range(2):
            scgeom.tl.areas(adata, "cell_type", "pca")
        assert caplog.text.count("scaled to unit variance") == times


def test_shares_are_those_of_an_analysis_of_variance():
    rng, batch = np.random.default_rng(0), np.arange(800) // 4 % 2
    adata = pca_adata(rng.normal(size=(800, 5)).astype("f"))
    # Variances: 4 x 1.25 between the types, 1 between the batches, and 2 of noise.
    adata.obsm["map"] = np.c_[2 * (np.arange(800) % 4), 2 * batch] + rng.normal(size=(800, 2))
    adata.obs["lane"], adata.obs["noise"] = batch.astype(str), rng.random(800)
    table = scgeom.tl.drivers(adata, "map", groupby="type")
    assert table.index.tolist() == ["type", "lane", "noise"]
    expected = [[5 / 8, 1, 0], [1 / 8, 0, 1 / 3]]
    np.testing.assert_allclose(table[["explained", "between", "within"]][:2], expected, atol=0.04)
    assert table.loc["noise", "explained"] < 1.5 * table.loc["noise", "chance"] < 0.06


def test_an_island_gets_its_covariate_and_genes_from_a_column_of_mouse_symbols():
    adata = causes.dying(simulated(), 0.2, 0.5, 1)
    planted, raw = adata.obs.pop("planted").to_numpy(), adata.X.toarray()
    adata.var["symbol"] = [name.capitalize().replace("Mt-", "mt-") for name in adata.var_names]
    adata.var_names = [f"ENSMUSG{i:011}" for i in range(800)]
    sc.pp.pca(faults.logged(adata), 10)
    adata.obsm["map"] = 30 * planted[:, None] + np.random.default_rng(0).normal(size=(480, 2))
    table = scgeom.tl.drivers(adata, "map")
    assert table.index[0] == "mito_share" and {"S_score", "ribo_share", "depth"} < set(table.index)
    row = table.splits.loc[region := adata.obs["map_region"][planted].mode()[0]]
    assert row["covariate"] == "mito_share" and row["genes_up"].startswith("mt-")
    shares = (raw[:, :5].sum(1) / raw.sum(1))[adata.obs["map_region"] == region]
    assert float(row["here"]) == pytest.approx(np.median(shares), abs=0.002)
    assert scgeom.pl.drivers(adata, "map", n_maps=1, show=False)[2].get_title() == "mito_share"
    with pytest.raises(KeyError, match="mito_share"):
        scgeom.tl.drivers(adata, "map", covariates="mito_shar")
