"""What users bring, for every tool that makes a map."""

import random
import subprocess
import sys

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import blobs, counts_adata, pca_adata, recall, reference, snapshot
from scipy import sparse

import scgeom

# Each tool with its key, and keywords that make it quick where quality is not the point.
TOOLS = {
    "geom_ae": ("geom_ae", {"n_epochs": 5}),
    "umap_torch": ("umap", {"maxiter": 20, "geometry": False}),
    "tsne_torch": ("tsne", {"maxiter": 20, "geometry": False}),
}
X = blobs()[0]


class Tool:
    def __init__(self, name):
        self.name, self.function = name, getattr(scgeom.tl, name)
        self.key, self.quick = TOOLS[name]

    def __call__(self, x, *, quick=True, **options):
        adata = x if isinstance(x, ad.AnnData) else pca_adata(x)
        self.function(adata, **(self.quick if quick else {}) | options)
        assert np.isfinite(adata.obs.select_dtypes("number")).all().all()
        return adata.obsm[options.get("key_added", f"X_{self.key}")]

    def refuses(self, x, message, **options):
        adata = x if isinstance(x, ad.AnnData) else pca_adata(x)
        before = snapshot(adata)
        with pytest.raises((ValueError, KeyError, TypeError), match=message):
            self.function(adata, **options)
        assert snapshot(adata) == before


@pytest.fixture(scope="module", params=TOOLS)
def tool(request):
    return Tool(request.param)


@pytest.fixture(scope="module")
def usual_recall(tool):
    return recall(X, tool(X, quick=False))


def test_any_form_gives_the_same_map(tool, tmp_path):
    x = np.round(X * 8)
    read_only, wide_indices = x.copy(), sparse.csr_matrix(x)
    read_only.flags.writeable = False
    wide_indices.indices, wide_indices.indptr = (
        a.astype(np.int64) for a in (wide_indices.indices, wide_indices.indptr)
    )
    np.save(tmp_path / "x.npy", x)
    forms = [x.astype(dtype) for dtype in (np.int32, np.float16, np.float64)]
    forms += [form(x) for form in (np.asfortranarray, sparse.csc_matrix, sparse.csr_array, sparse.csc_array)]
    forms += [read_only, wide_indices, np.load(tmp_path / "x.npy", mmap_mode="r"), da.from_array(x, chunks=(300, 4))]
    expected = tool(x)
    for form in [*forms, pd.DataFrame(x, index=pca_adata().obs_names)]:
        np.testing.assert_array_equal(tool(form), expected)


def test_a_view_leaves_its_parent_alone(tool):
    parent = pca_adata()
    before = snapshot(parent)
    np.testing.assert_array_equal(tool(parent[:200]), tool(X[:200]))
    assert snapshot(parent) == before


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_backed(tool, form, tmp_path):
    ad.AnnData(form(X)).write_h5ad(tmp_path / "a.h5ad")
    adata = ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
    np.testing.assert_array_equal(tool(adata), tool(X))
    assert adata.isbacked
    adata.file.close()


@pytest.mark.parametrize("change", [lambda x: x * 1e-3, lambda x: x * 1e6, lambda x: x + 1e4])
def test_units_do_not_matter(tool, change, usual_recall):
    assert recall(X, tool(change(X), quick=False)) > usual_recall - 0.03


def test_few_and_constant_features(tool):
    assert recall(X[:, :2], tool(np.c_[X[:, :2], np.ones(300)], quick=False)) > 0.75
    tool.refuses(np.outer(X[:, 0], [1, 2, 3]), "rank 1")


@pytest.mark.parametrize("n", [3, 4, 20, 257])
def test_few_cells(tool, n, caplog):
    assert len(np.unique(tool(X[:n]), axis=0)) == n
    assert n > 4 or "only" in caplog.text


def test_twins_land_together(tool):
    x = np.concatenate([X[:150], np.tile(X[0], (150, 1)), X[1:2]])
    z = tool(x, quick=False)
    assert np.linalg.norm(z[150:300] - z[0], axis=1).max() < 0.02 * np.ptp(z)
    assert np.linalg.norm(z[300] - z[1]) < 0.02 * np.ptp(z)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.ones((50, 5)), "identical"),
        (X[:0], "at least 3"),
        (X[:2], "at least 3"),
        (X[:, :0], "0 genes"),
        (np.where(np.arange(300)[:, None] % 100 == 7, np.nan, X), "3 cells.*cell7"),
        (np.where(np.arange(300)[:, None] == 9, np.inf, X), "1 cell;.*cell9"),
    ],
)
def test_unusable_data(tool, x, message):
    tool.refuses(x, message)


@pytest.mark.parametrize("extra", [X[:1] + 1e6, X[:5] + 1e3, X[::2] + 1e3], ids=["outlier", "five", "island"])
def test_far_cells_do_not_spoil_the_rest(tool, extra, usual_recall):
    z = tool(np.concatenate([X, extra]), quick=False)
    assert recall(X, z[:300]) > usual_recall - 0.06
    assert np.ptp(z[:300], axis=0).max() > 0.15 * np.ptp(z, axis=0).max()


def test_raw_counts_warn_and_a_missing_pca_is_computed(tool):
    adata = counts_adata()
    with pytest.warns(UserWarning, match="recipe_pbmc") as caught:
        tool(adata)
    assert caught[0].filename == __file__
    assert adata.obsm["X_pca"].shape == (300, 50)


def test_the_graph_s_input_is_the_default(tool):
    adata = pca_adata(X[::-1].copy())
    adata.obsm["X_harmony"], adata.uns["neighbors"] = X, {"params": {"use_rep": "X_harmony", "n_pcs": 6}}
    np.testing.assert_array_equal(tool(adata), tool(X[:, :6]))
    assert adata.uns["scgeom"][tool.key]["input"] == {"use_rep": "X_harmony", "n_pcs": 6}


def test_repeatable_and_leaves_global_state_alone(tool):
    def state():
        return torch.get_rng_state().tolist(), str(np.random.get_state()), random.getstate(), torch.get_num_threads()

    x, before = X.copy(), state()
    z = tool(x)
    assert state() == before and (x == X).all()
    np.testing.assert_array_equal(tool(x, rng=0, use="obsm.X_pca"), z)
    assert not np.array_equal(tool(x, random_state=1), z) or tool.name == "tsne_torch"


@pytest.mark.processes
def test_a_new_process_gives_the_same_maps(tmp_path):
    pca_adata().write_h5ad(tmp_path / "a.h5ad")
    calls = "; ".join(f"scgeom.tl.{name}(a, **{quick})" for name, (_, quick) in TOOLS.items())
    code = f"import anndata, scgeom; a = anndata.read_h5ad('a.h5ad'); {calls}; a.write_h5ad('b.h5ad')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    for name, (key, _) in TOOLS.items():
        np.testing.assert_array_equal(ad.read_h5ad(tmp_path / "b.h5ad").obsm[f"X_{key}"], Tool(name)(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"use_rep": "X_pac"}, "X_pca"),
        ({"layer": "nope"}, "no layer"),
        ({"n_componets": 2}, "n_components"),
        ({"n_pcs": 11}, "1 to 10"),
        ({"n_components": 0}, "n_components"),
        ({"key_added": "a/b"}, "slashes"),
        ({"key_added": "pca"}, "X_pca"),
        ({"key_added": "X_pca"}, "its input"),
        ({"device": "cuda:99"}, "not available"),
        ({"device": "gpu"}, "Unknown device"),
    ],
)
def test_wrong_keywords(tool, options, message):
    tool.refuses(X, message, **options)


def test_three_dimensions_and_a_key_with_spaces(tool, tmp_path):
    adata = pca_adata()
    assert tool(adata, quick=False, n_components=3, key_added="my màp").shape == (300, 3)
    adata.write_h5ad(tmp_path / "a.h5ad")
    adata = ad.read_h5ad(tmp_path / "a.h5ad")
    scgeom.pl.det_heatmap(adata, "my màp", show=False)
    with pytest.raises(ValueError, match="3-D"):
        scgeom.pl.indicatrices(adata, "my màp")


def test_an_interrupt_writes_nothing(tool, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    adata, threads = pca_adata(), torch.get_num_threads()
    before = snapshot(adata)
    monkeypatch.setattr("scgeom.geometry.network.Network.hidden", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tool(adata, quick=False)
    assert (snapshot(adata), torch.get_num_threads()) == (before, threads)


def test_a_diverging_fit_and_an_impossible_batch_write_nothing():
    Tool("geom_ae").refuses(X, "diverged", learning_rate=1e12)
    Tool("geom_ae").refuses(X, "batch_size", batch_size=301)


@pytest.mark.parametrize("file", ["zheng2017_cell_lines_pca.h5ad", "flowsom_flow_cytometry.h5ad"])
def test_real_tiny_values_and_few_features(tool, file):
    adata = ad.read_h5ad(reference(f"data/{file}"))
    adata = adata[:: adata.n_obs // 1000].copy()
    x = adata.obsm.get("X_pca", adata.X)
    assert recall(x, tool(adata, quick=False)) > recall(x, x[:, :2]) + 0.05
