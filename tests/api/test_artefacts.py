"""Planted faults in simulated counts. benchmarks/artefacts.py does the same on real ones."""

import anndata as ad
import dask.array as da
import numpy as np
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
)
COUNTS = counts(600, 2500)


def simulated():
    adata = counts_adata(sparse.csr_matrix(COUNTS))
    adata.obs["cell_type"] = adata.obs["type"]
    return adata


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("kind", faults.FAULTS)
def test_a_planted_fault_is_named_flagged_and_mended(kind, dense):
    for plant in list(faults.FAULTS[kind].values())[dense::2]:
        result = trial(kind, finished(plant(simulated()), dense=dense))
        assert result["found"] and min(result.get(name, 1) for name in ("precision", "recall", "mended")) >= 0.9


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
    assert found["fix"][0] in repr(found) and "doublets" in found._repr_html_() and (before != adata.X).nnz == 0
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
