"""tl.heterogeneity on simulated counts whose variation is known."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse, stats

import scgeom
from scgeom.populations.halves import expected_halves
from scgeom.populations.ratios import Mean, ratio_with_interval

RATIO = ["ratio", "ratio_low", "ratio_high"]
PROGRAM = {f"g{index}" for index in range(10)}


def cells(spread, depth=1500, seed=0, shift=0, **obs):
    """Five of 120 genes rise with a cell's state and five fall. `spread` is the deviation of their log rates."""
    rng, n = np.random.default_rng(seed), len(spread)
    logs = np.outer(spread * rng.standard_normal(n), np.r_[[1] * 5, [-1] * 5, [0] * 110]) + shift
    rates = np.exp(logs) / np.exp(logs).sum(1, keepdims=True)
    x = rng.poisson(rates * (depth * rng.lognormal(0, 0.2, n))[:, None])
    obs = pd.DataFrame({"type": "a", "side": np.where(np.arange(n) < n // 2, "ctrl", "stim")} | obs)
    return ad.AnnData(
        sparse.csr_matrix(x, dtype="f4"), obs.rename(index=str), {"var_names": [f"g{i}" for i in range(120)]}
    )


def sides(ctrl, stim, n):
    return np.repeat([ctrl, stim], n)


def stim(adata, **options):
    return scgeom.tl.heterogeneity(adata, "type", split_by="side", **options).loc["a", "stim"]


def test_expected_halves_are_those_of_random_draws():
    counts = np.array([1, 4, 30, 265])
    rng = np.random.default_rng(0)
    draws = rng.permuted(np.tile(np.repeat(np.arange(4), counts), (20_000, 1)), axis=1)
    a, b = (np.log1p((half[..., None] == np.arange(4)).sum(1)) for half in (draws[:, :50], draws[:, 50:100]))
    values, products = expected_halves(sparse.csr_matrix(counts), np.array([300]), 100)
    np.testing.assert_allclose(values, a.mean(0), atol=0.01)
    np.testing.assert_allclose(products, (a * b).mean(0), atol=0.015)


@pytest.mark.parametrize("paired", [True, False])
def test_the_interval_ends_where_a_t_test_rejects(paired):
    rng = np.random.default_rng(0)
    y = rng.normal(5, 1, 6)
    x = 2 * y + rng.normal(0, 0.5, 6)
    _, *ends = ratio_with_interval(Mean.of(x, np.arange(6)), Mean.of(y, np.arange(6) + 6 * (not paired)))
    for end in ends:
        test = stats.ttest_rel(x, end * y) if paired else stats.ttest_ind(x, end * y, equal_var=False)
        assert test.pvalue == pytest.approx(0.05, abs=1e-6 if paired else 0.015)


def test_twice_the_variance_is_found_with_its_genes_at_a_fifth_of_the_depth():
    found = stim(cells(sides(0.3, 0.3 * 2**0.5, 2000), sides(5000, 1000, 2000)))
    assert 1.6 < found["ratio_low"] < 2 < found["ratio_high"] < 2.4
    assert set(found["genes"].split(", ")) == PROGRAM and found["genes_share"] == pytest.approx(1, abs=0.1)


def test_counting_noise_is_no_variance():
    adata = cells(sides(0, 0.5, 1000), 500)
    for table in (
        scgeom.tl.heterogeneity(adata, "type", split_by="side"),
        scgeom.tl.heterogeneity(adata, "side", reference="ctrl"),
    ):
        assert table["variance"].iloc[0] < 0.03 * table["variance"].iloc[1]
        assert table["ratio_low"].iloc[1] > 5


def test_intervals_cover_whatever_the_depth_and_the_abundance():
    side = np.where(np.arange(400) < 100, "ctrl", "stim")
    depth = np.where(side == "ctrl", 400, 1600)
    found = pd.DataFrame([stim(cells(np.full(400, 0.5), depth, seed, side=side)) for seed in range(30)])
    assert ((found["ratio_low"] < 1) & (found["ratio_high"] > 1)).mean() >= 0.85
    assert found["ratio"].median() == pytest.approx(1, abs=0.15)  # three standard errors


def test_donors_that_differ_fool_cells_but_not_samples():
    donor, alarms = np.repeat(np.arange(8), 100), {None: 0, "donor": 0}
    for seed in range(15):
        spread = 0.4 * np.random.default_rng(seed).lognormal(0, 0.4, 8)
        adata = cells(spread[donor], seed=seed, donor=donor)
        for key in alarms:
            found = stim(adata, sample_key=key)
            alarms[key] += not found["ratio_low"] <= 1 <= found["ratio_high"]
    assert alarms["donor"] <= 2 and alarms[None] >= 6
    assert (found["interval_over"], found["n_samples"]) == ("samples", 4)


def test_the_same_donors_on_both_sides_are_paired_and_their_means_do_not_count():
    donor = np.arange(4800) % 6
    shift = (
        np.random.default_rng(0).normal(0, 0.5, (6, 120))[donor] * (np.arange(120) >= 60) * sides(0, 1, 2400)[:, None]
    )
    adata = cells(np.geomspace(0.25, 0.6, 6)[donor] * sides(1, 1.3, 2400), shift=shift, donor=donor)
    adata.obs["library"] = adata.obs["side"] + adata.obs["donor"].astype(str)
    paired, unpaired = (stim(adata, sample_key=key) for key in ("donor", "library"))
    assert paired["ratio"] == pytest.approx(1.3**2, rel=0.15)
    assert paired["ratio_low"] > 1.2 and unpaired["ratio_low"] < 1


def test_groups_against_the_median_or_a_reference_and_nan_for_small_ones(caplog):
    sizes = [1500, 500, 1000, 12, 30]
    adata = cells(np.repeat([0.2, 0.3, 0.45, 1, 1], sizes), type=np.repeat([*"abcd", None], sizes))
    table = scgeom.tl.heterogeneity(adata, "type")
    np.testing.assert_allclose(table["ratio"], [1 / 2.25, 1, 2.25, np.nan], rtol=0.2)
    assert table.loc["b", "ratio_low"] < 1 < table.loc["b", "ratio_high"]
    assert list(table["genes"] != "") == [False, False, True, False] and "Too few cells" in caplog.text
    against = scgeom.tl.heterogeneity(adata, "type", reference="c")
    np.testing.assert_allclose(against["ratio"], table["ratio"] / table.loc["c", "ratio"])
    assert set(against.loc["a", "genes"].split(", ")) == PROGRAM


def test_one_sample_gives_no_interval(caplog):
    found = stim(cells(sides(0.3, 0.6, 100), donor=sides(0, 1, 100)), sample_key="donor")
    assert found["ratio"] > 2 and found[RATIO[1:]].isna().all() and "two samples" in caplog.text


def test_counts_are_found_wherever_they_are(tmp_path):
    adata = cells(sides(0.3, 0.6, 100))
    expected, counts, logs = stim(adata), adata.X, adata.X.log1p()

    def holding(x, **slots):
        return ad.AnnData(x, adata.obs, adata.var, **slots)

    in_raw = holding(logs)
    in_raw.raw = adata
    in_raw = in_raw[:, 20:].copy()
    antibodies = ad.concat([adata, cells(np.full(200, 2), 10**5)[:, :3]], axis=1, merge="first", index_unique="")
    antibodies.var = pd.DataFrame(
        {"feature_types": ["Gene Expression"] * 120 + ["ADT"] * 3}, [*adata.var_names, *"xyz"]
    )
    holding(counts.tocsc()).write_h5ad(tmp_path / "x.h5ad")
    in_raw.write_h5ad(tmp_path / "raw.h5ad")
    backed = [ad.read_h5ad(tmp_path / name, backed="r") for name in ("x.h5ad", "raw.h5ad")]
    chunked = holding(da.from_array(counts.toarray(), chunks=(70, 50)))
    for other in (holding(logs, layers={"counts": counts}), in_raw, antibodies, chunked, *backed):
        pd.testing.assert_series_equal(stim(other), expected)
    pd.testing.assert_series_equal(stim(holding(None, layers={"umi": counts}), layer="umi"), expected)
    for other in backed:
        other.file.close()
    estimated = counts.copy()
    estimated.data += np.random.default_rng(0).uniform(-0.4, 0.4, counts.nnz)
    assert stim(holding(estimated))["variance"] == pytest.approx(expected["variance"], rel=0.1)


def test_without_counts_a_representation_is_measured_and_the_result_says_so(caplog):
    adata = cells(np.ones(400))
    x = np.random.default_rng(0).normal(size=(400, 8)) * sides(1, 2, 200)[:, None] + 1e4
    adata = ad.AnnData(obs=adata.obs, obsm={"X_pca": x})
    table = scgeom.tl.heterogeneity(adata, "type", split_by="side")
    np.testing.assert_allclose(table["variance"], x.reshape(2, 200, 8).var(1, ddof=1).sum(1), rtol=1e-3)
    assert "depth" in table.attrs["uncorrected"] and "Found no counts" in caplog.text
    assert "not corrected" in scgeom.pl.heterogeneity(adata, "side", show=False).get_title()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": "control"}, "Available.*ctrl.*stim"),
        ({"layer": "logs"}, "holds no counts"),
        ({"sample_key": "side"}, "different columns"),
        ({"layer": "logs", "use_rep": "X_pca"}, "not both"),
    ],
)
def test_refusals(options, message):
    adata = cells(np.ones(60))
    adata.layers["logs"] = adata.X.log1p()
    with pytest.raises((KeyError, ValueError), match=message):
        stim(adata, **options)


def test_the_plot_shows_the_table():
    adata = cells(sides(0.3, 0.6, 205), type=np.where(np.arange(410) % 41, "$a_$", "rare"))
    row = scgeom.tl.heterogeneity(adata, "type", split_by="side").loc["$a_$", "stim"]
    axis = scgeom.pl.heterogeneity(adata, "type", split_by="side", show=False)
    axis.figure.canvas.draw()
    bars, dots = axis.collections
    np.testing.assert_allclose([dots.get_offsets()[0, 0], *bars.get_segments()[0][:, 0]], row[RATIO].astype(float))
    assert [label.get_text() for label in axis.get_yticklabels()] == [r"\$a_\$", "rare"]
    notes = [label.get_text() for label in axis.child_axes[0].get_yticklabels()]
    assert row["genes"].startswith(notes[0] + ", ") and notes[1] == "too few cells"
    assert "over cells" in axis.get_xlabel()


@pytest.mark.filterwarnings("ignore:zero-centering a sparse")
@pytest.mark.parametrize("kept", ["logs", "scaled, and logs in raw", "scaled"])
def test_counts_that_scanpy_has_overwritten_give_the_same_answer(kept):
    adata = cells(sides(0.5, 1, 200), depth=200)
    expected = scgeom.tl.heterogeneity(adata, "type", split_by="side")["ratio"]
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    if "raw" in kept:
        adata.raw = adata.copy()
    if "scaled" in kept:
        sc.pp.scale(adata, max_value=10)
    np.testing.assert_allclose(scgeom.tl.heterogeneity(adata, "type", split_by="side")["ratio"], expected, rtol=0.02)


def test_genes_whose_counts_are_lost_are_refused():
    adata = cells(np.ones(100))
    adata.X = np.random.default_rng(0).normal(size=adata.shape)
    with pytest.raises(ValueError, match="cannot be recovered.*use_rep"):
        scgeom.tl.heterogeneity(adata, "type", split_by="side")


@pytest.mark.parametrize("raw", ["counts", "logs", "logs with NaN"])
def test_the_counts_of_all_genes_are_preferred_to_a_layer_of_the_variable_ones(raw):
    adata = cells(sides(0.5, 1, 200), depth=200)
    whole, subset = stim(adata)["ratio"], stim(adata[:, :15])["ratio"]
    adata.layers["counts"] = adata.X.copy()
    if raw != "counts":
        sc.pp.normalize_total(adata)
        sc.pp.log1p(adata)
    if "NaN" in raw:
        adata.X.data[adata.X.indices == 100] = np.nan
    adata.raw = adata.copy()
    assert abs(whole - subset) > 0.05
    assert stim(adata[:, :15])["ratio"] == pytest.approx(subset if "NaN" in raw else whole, rel=1e-4)
