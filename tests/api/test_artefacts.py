"""Planted faults in simulated counts. benchmarks/artefacts.py does the same on real ones."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import blobs, counts, counts_adata, pca_adata, reference, snapshot
from scipy import sparse

import scgeom
from benchmarks import faults
from benchmarks.artefacts import finished, problems, trial

pytestmark = pytest.mark.filterwarnings(
    "ignore::numba.core.errors.NumbaPerformanceWarning",
    "ignore:Some cells have zero counts",
    "ignore:zero-centering a sparse",
    "ignore:X seems transposed",
    "ignore:About .* hold logged values",
)
COUNTS = counts(600, 2500)
# The kinds of fault, and the ways to plant one, whose only fix is to load the counts again.
COUNTS_ARE_LOST = {"too_few_genes", "quantized", "smoothed", "then logged", "log first", "subset, scaled", "SoupX"}
COUNTS_ARE_LOST |= {"normalised twice, SoupX", "20% scaled"}


def simulated():
    adata = counts_adata(sparse.csr_matrix(COUNTS))
    adata.obs["cell_type"] = adata.obs["type"]
    return adata


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("kind", faults.FAULTS)
def test_a_planted_fault_is_named_flagged_and_mended(kind, dense):
    for way, plant in list(faults.FAULTS[kind].items())[dense::2]:
        adata = finished(plant(simulated()), dense=dense)
        scores = {"precision", "recall"} if "planted" in adata.obs else set()
        scores |= set() if {kind, way} & COUNTS_ARE_LOST else {"mended"}
        result = trial(kind, adata)
        assert result["found"] and all(result[name] >= 0.9 for name in scores), (way, result)


@pytest.mark.parametrize("pipeline", faults.SOUND)
def test_sound_data_has_no_problem(pipeline):
    assert problems(finished(faults.SOUND[pipeline](simulated()), dense=False)).empty


@pytest.mark.parametrize("file", ["flowsom_flow_cytometry.h5ad", "zheng2017_cell_lines_pca.h5ad"])
def test_data_without_counts_says_what_was_not_checked(file):
    found = scgeom.tl.artefacts(ad.read_h5ad(reference(f"data/{file}")))
    assert set(found["severity"]) == {"note"} and "not_logged" in found["evidence"].iloc[-1]


def test_samples_are_named_and_all_survives_a_file(tmp_path):
    adata = faults.in_parts(simulated(), 0.3, faults.logged, faults.normalised)
    adata.obs["sample"] = np.where(adata.obs["planted"], "b$", "a")
    adata = finished(adata, dense=False)
    before = adata.X.copy()
    found = scgeom.tl.artefacts(adata, batch_key="sample")
    assert found.iloc[0][["kind", "matrix", "samples"]].tolist() == ["mixed_scales", "X", "'b$'"]
    assert (
        found["fix"][0].split("; ")[-1] in repr(found)
        and "doublets" in found._repr_html_()
        and (before != adata.X).nnz == 0
    )
    adata.write_h5ad(tmp_path / "a.h5ad")
    left, right = scgeom.pl.artefacts(ad.read_h5ad(tmp_path / "a.h5ad")[::2], show=False)
    assert "mixed_scales" in left.get_title() and right.has_data()
    exec(found["fix"][0])
    np.testing.assert_array_equal(adata.layers["counts"].sum(0).A1, COUNTS.sum(0))
    assert problems(adata).empty and "artefact_mixed_scales" not in adata.obs


def test_layers_raw_backed_and_dask(tmp_path):
    adata = finished(faults.mapped(faults.logged(simulated()), np.log1p), dense=False)
    adata.write_h5ad(tmp_path / "a.h5ad")
    backed, lazy = ad.read_h5ad(tmp_path / "a.h5ad", backed="r"), adata.copy()
    lazy.X = da.from_array(adata.X.toarray(), chunks=(250, -1))
    adata.raw, adata.layers["twice"] = adata.copy(), adata.X.copy()
    adata.X = adata.X.expm1()
    for data, options, name in [
        (backed, {}, "X"),
        (lazy, {}, "X"),
        (adata, {"use_raw": True}, "raw.X"),
        (adata, {"layer": "twice"}, 'layers["twice"]'),
    ]:
        assert scgeom.tl.artefacts(data, **options).iloc[0][["kind", "matrix"]].tolist() == ["logged_twice", name]
    backed.file.close()
    assert problems(adata).empty


def test_counts_beside_a_representation_made_elsewhere_are_sound():
    adata = simulated()
    adata.obsm["X_pca"] = faults.recipe(simulated()).obsm["X_pca"]
    assert problems(adata).empty
    sc.pp.pca(adata, 10)
    adata.layers["counts"] = adata.X.copy()
    assert "not_logged" in set(problems(faults.logged(adata))["kind"])


def test_streaks_and_distortion_in_maps():
    rays = np.repeat(np.eye(10)[:4], 150, axis=0) * np.random.default_rng(0).uniform(0, 9, (600, 1))
    adata = pca_adata(rays.astype("f"))
    scgeom.tl.geom_ae(adata)
    assert "regular_structure" in set(scgeom.tl.artefacts(adata)["kind"])
    adata = pca_adata(blobs(600)[0])
    scgeom.tl.geom_ae(adata)
    adata.obsm["bent"] = np.sinh(adata.obsm["X_geom_ae"] / 2)
    scgeom.tl.geometry(adata, "bent")
    found = scgeom.tl.artefacts(adata)[:-1]
    assert found[["kind", "severity", "matrix"]].to_numpy().tolist() == [["distorted_map", "note", 'obsm["bent"]']]


@pytest.mark.parametrize("n", [3, 20])
def test_few_cells(n):
    assert problems(faults.logged(simulated()[:n].copy())).empty


def run(fix, adata):
    exec(fix, names := {"adata": adata, "scgeom": scgeom, "sc": sc})
    return names["adata"]


@pytest.mark.parametrize(("first", "second"), [((1e4, 2), (None, 10)), ((1e6, None), (1, None))])
def test_the_counts_come_back_from_two_rounds_of_normalising_and_logging(first, second):
    adata = faults.logged(faults.logged(simulated()[:200].copy(), *first), *second)[:, ::2].copy()
    found = problems(adata)
    assert found["kind"].tolist() == ["logged_twice"]
    np.testing.assert_array_equal(run(found["fix"][0], adata).layers["counts"].toarray(), COUNTS[:200, ::2])


def test_logs_that_were_normalised_to_small_values_are_not_logged_twice():
    assert problems(faults.normalised(faults.logged(simulated()[:200].copy(), 1e4), 1)).empty


def test_a_logged_sample_among_the_counts_is_mended_and_no_layer_is_lost():
    adata = simulated()[:200].copy()
    odd = np.arange(200) >= 150
    adata.X = sparse.vstack([adata.X[~odd], faults.logged(adata[odd].copy(), 1e4).X], format="csr")
    adata.layers["before"], mixed = 2.5 * adata.X, adata.X.toarray()
    found = problems(faults.recipe(adata))
    assert found[["kind", "matrix"]].to_numpy().tolist() == [["mixed_scales", 'layers["counts"]']]
    np.testing.assert_array_equal(adata.obs["artefact_mixed_scales"], odd)
    run(found["fix"][0], adata)
    np.testing.assert_array_equal(adata.layers["counts"].toarray(), COUNTS[:200])
    np.testing.assert_array_equal(adata.layers["before"].toarray(), 2.5 * mixed)
    assert any(np.array_equal(layer.toarray(), mixed) for layer in adata.layers.values())


@pytest.mark.parametrize("named", [True, False])
def test_a_transposed_matrix_is_turned_back_after_the_recipe(named):
    x = COUNTS[:250, COUNTS[:250].any(0)][:, :600]
    adata = faults.recipe((counts_adata(x) if named else ad.AnnData(x)).T)
    found = scgeom.tl.artefacts(adata)
    assert found["kind"].tolist() == ["transposed", "not_checked"] and "transposed" in found["evidence"][0]
    np.testing.assert_array_equal(run(found["fix"][0], adata).layers["counts"], x)


def test_only_cells_that_are_copies_in_raw_are_duplicates():
    x = COUNTS[:200].copy()
    x[:20, :40], x[190:] = x[0, :40], x[100:110]
    adata = faults.logged(counts_adata(sparse.csr_matrix(x)))
    adata.raw = adata.copy()
    adata = adata[:, :40].copy()
    adata.X = sc.pp.scale(np.log1p(x[:, :40]))
    scgeom.tl.artefacts(adata)
    np.testing.assert_array_equal(np.flatnonzero(adata.obs["artefact_duplicate_cells"]), np.arange(190, 200))


def test_cells_that_lack_a_few_genes_are_neither_copies_nor_empty():
    rare = COUNTS[:300, (COUNTS.mean(0) > 0.05) & (COUNTS.mean(0) < 0.15)]
    markers = COUNTS[:300, :150] * (np.arange(300) >= 20)[:, None]
    for x in (sc.pp.scale(np.log1p(rare[:, :20])), markers):
        assert not {"duplicate_cells", "empty_cells"} & set(problems(counts_adata(x))["kind"])


def test_shallow_cells_in_a_panel_of_abundant_genes_are_not_copies():
    rng = np.random.default_rng(0)
    rates = np.r_[300, 100, np.full(58, 3)] * rng.lognormal(0, 0.6, (600, 1)) * rng.lognormal(0, 0.5, (600, 60))
    assert "duplicate_cells" not in set(problems(counts_adata(rng.poisson(rates).astype("f")))["kind"])


def test_a_finding_is_drawn_on_its_own_map_even_if_that_has_nan_or_the_file_is_older():
    adata = pca_adata(blobs(100)[0])
    adata.obsm['a"]b'] = z = np.random.default_rng(0).normal(size=(100, 2)).astype("f")
    z[::2] = np.nan
    row = ["distorted_map", "note", 100, 'obsm["a"]b"]', "", "evidence", ""]
    columns = ["kind", "severity", "n_cells", "matrix", "samples", "evidence", "fix"]
    adata.uns["scgeom_artefacts"], adata.obs["artefact_distorted_map"] = pd.DataFrame([row], columns=columns), True
    histogram = {"name": "area", "log": False, "edges": np.arange(3), "all": np.ones(2), "flagged": np.ones(2)}
    for stored in (histogram, histogram | {"map": 'a"]b'}):
        adata.uns["scgeom_artefacts_evidence"] = {"0": stored}
        drawn = np.ma.compress_rows(scgeom.pl.artefacts(adata, show=False)[0].collections[-1].get_offsets())
        np.testing.assert_allclose(np.sort(drawn, axis=0), np.sort(z[1::2], axis=0))


def test_bad_input():
    adata = faults.mapped(faults.logged(simulated()), lambda values: values.round(2))
    before = snapshot(adata)
    for call, options, message in [
        (scgeom.tl.artefacts, {"batch_key": "typ"}, "type"),
        (scgeom.tl.artefacts, {"use_raw": True}, "raw"),
        (scgeom.pp.recover_counts, {}, "cannot be read"),
        (scgeom.pl.artefacts, {}, "tl.artefacts"),
    ]:
        with pytest.raises((KeyError, ValueError), match=message):
            call(adata, **options)
    assert snapshot(adata) == before
