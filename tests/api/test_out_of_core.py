"""Counts that stay on disk, sorted by type, give what they give in memory."""

import anndata as ad
import numpy as np
import pytest
import zarr
from dask.distributed import Client, LocalCluster, get_task_stream
from helpers import counts, counts_adata
from scipy import sparse

import scgeom
from scgeom.ops.arrays.matrix import take_rows, to_numpy

COUNTS = sparse.csr_matrix(counts(900))[np.argsort(np.arange(900) % 3, kind="stable")]


def analyse(adata):
    query = adata.copy() if not adata.isbacked else ad.read_h5ad(adata.filename, backed="r")
    scgeom.pp.recipe_pbmc(adata, n_top_genes=300, n_pcs=5)
    scgeom.tl.geom_ae(adata, n_epochs=10)
    scgeom.tl.geometry(adata, "pca")
    scgeom.tl.ingest(query, adata)
    np.testing.assert_allclose(query.obsm["X_geom_ae"], adata.obsm["X_geom_ae"], atol=1e-2)
    assert "problem" not in set(scgeom.tl.artefacts(adata)["severity"])
    if query.isbacked:
        query.file.close()
    return adata


@pytest.fixture(scope="module")
def expected():
    return analyse(counts_adata(COUNTS.copy()))


def check(adata, expected):
    np.testing.assert_allclose(adata.obsm["X_pca"][:, :2], expected.obsm["X_pca"][:, :2], atol=2e-3)
    np.testing.assert_allclose(adata.obs["geom_ae_residual"].mean(), expected.obs["geom_ae_residual"].mean(), rtol=0.1)
    assert not sparse.issparse(adata.X) and not isinstance(adata.X, np.ndarray)


def test_backed_is_read_in_blocks(expected, tmp_path, monkeypatch):
    counts_adata(COUNTS).write_h5ad(tmp_path / "a.h5ad")
    adata, sizes = ad.read_h5ad(tmp_path / "a.h5ad", backed="r"), []
    read = type(adata.X).__getitem__
    monkeypatch.setattr(
        type(adata.X), "__getitem__", lambda x, rows: (sizes.append((part := read(x, rows)).shape[0]), part)[1]
    )
    monkeypatch.setattr("scgeom.ops.arrays.matrix.BLOCK_ROWS", 200)
    check(analyse(adata), expected)
    assert max(sizes) == 200
    adata.file.close()


def test_a_file_stored_by_columns_is_never_loaded_whole(expected, tmp_path, monkeypatch):
    counts_adata(COUNTS.tocsc()).write_h5ad(tmp_path / "a.h5ad")
    adata, sizes = ad.read_h5ad(tmp_path / "a.h5ad", backed="r"), []
    read = type(adata.X).__getitem__
    monkeypatch.setattr(
        type(adata.X), "__getitem__", lambda x, index: (sizes.append((part := read(x, index)).shape), part)[1]
    )
    monkeypatch.setattr("scgeom.ops.arrays.matrix.BLOCK_ROWS", 200)
    monkeypatch.setattr("scgeom.ops.arrays.matrix.HELD_VALUES", COUNTS.nnz // 2 + 1)
    check(analyse(adata), expected)
    assert {rows for rows, _ in sizes} == {900} and max(width for _, width in sizes) < 200
    adata.file.close()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_a_few_rows_of_a_long_file(form, tmp_path):
    x = np.arange(15_000, dtype=np.float32).reshape(-1, 3)
    ad.AnnData(form(x)).write_h5ad(tmp_path / "a.h5ad")
    adata = ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
    np.testing.assert_array_equal(to_numpy(take_rows(adata.X, np.array([7, 4999]))), x[[7, 4999]])
    adata.file.close()


@pytest.mark.filterwarnings("ignore::UserWarning:anndata", "ignore::UserWarning:distributed", "ignore::ResourceWarning")
@pytest.mark.processes
def test_zarr_on_a_cluster_of_worker_processes(expected, tmp_path):
    counts_adata(COUNTS).write_zarr(tmp_path / "a.zarr")
    adata = counts_adata(COUNTS)
    adata.X = ad.experimental.read_elem_lazy(zarr.open(tmp_path / "a.zarr", mode="r")["X"], chunks=(250, -1))
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster), get_task_stream() as stream:
        check(analyse(adata), expected)
    assert len({task["worker"] for task in stream.data if "task" in str(task["key"])}) == 2
