"""Every public function, against every kind of input that can reach it.

test_map_inputs.py adds how good the maps stay; test_ingest.py the rows about new cells; the engine's tests, arrays.
"""

import random
import sys
import warnings
from functools import cache

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import torch
from callers import unusual_settings
from helpers import counts, counts_adata, import_mudata, snapshot
from public_calls import CALLS, POINTS, numbers
from scipy import sparse

import scgeom

ROWS = []
READS_DATA = ("counts", "logs", "pcs")


def row(*traits, unless=()):
    """A kind of input, for the functions with any of these traits; by default for all."""

    def register(check):
        calls = [call for call in CALLS if (not traits or call.has(*traits)) and not call.has(*unless)]
        ROWS.extend(pytest.param(check, call, id=f"{check.__name__}-{call.name}") for call in calls)

    return register


@cache
def analysed(change=None, n_components=2):
    adata = counts_adata(sparse.csr_matrix(counts(120, 250)))
    scgeom.pp.recipe_pbmc(adata, n_top_genes=100, n_pcs=6)
    if change:
        adata.obsm["X_pca"] = change(adata.obsm["X_pca"])
    scgeom.tl.geom_ae(adata, n_epochs=40, n_components=n_components)
    adata.obsm["other"] = adata.obsm["X_geom_ae"][:, :2] * 2
    return adata


def fresh(call, *how):
    if call.has("counts"):
        return counts_adata(analysed().layers["counts"].copy())
    return counts_adata(analysed().X.copy()) if call.has("logs") else analysed(*how).copy()


@cache
def _expected(name):
    call = next(call for call in CALLS if call.name == name)
    result = call(fresh(call))
    assert len(result)
    return result


def gives_the_usual(call, adata):
    np.testing.assert_allclose(call(adata), _expected(call.name), rtol=1e-3, atol=1e-4)


def works(call, adata, *, tiny_groups=False, **options):
    """No value is infinite, and no more are missing than usual. A table says NaN for a group too small to measure."""
    result, usual = call(adata, **options), np.isnan(_expected(call.name)).mean()
    assert len(result) and not np.isinf(result).any()
    if tiny_groups and call.has("tl.areas", "tl.heterogeneity", "tl.quality", "get.changing_genes", "pl.explore"):
        assert not np.isnan(result).all()
    elif adata.X is None and call.has("tl.heterogeneity"):
        assert np.isnan(result).mean() < 0.5  # no genes and no depth can be given
    else:
        # A gene that is constant in the cells has no share of explained variance.
        assert np.isnan(result).mean() <= usual + 0.01 * call.has("get.changing_genes", "pl.explore")


@row()
def dense_double_read_only(call, path):
    adata = fresh(call)
    np.save(path / "x.npy", np.asfortranarray(adata.X.toarray(), dtype=np.float16 if call.has("counts") else float))
    adata.X = np.load(path / "x.npy", mmap_mode="r")
    for key, values in adata.obsm.items():
        adata.obsm[key] = np.asfortranarray(values, dtype=float)
        adata.obsm[key].flags.writeable = False
    gives_the_usual(call, adata)


@row()
def csc_array_and_data_frames(call, path):
    adata = fresh(call)
    x = sparse.csc_array(adata.X, dtype=np.int64 if call.has("counts") else np.float32)
    x.indices, x.indptr = x.indices.astype(np.int64), x.indptr.astype(np.int64)
    adata.X = x
    for key, values in adata.obsm.items():
        adata.obsm[key] = pd.DataFrame(values, index=adata.obs_names)
    gives_the_usual(call, adata)


@row()
def view(call, path):
    parent = fresh(call)
    before = snapshot(parent)
    gives_the_usual(call, parent[np.ones(parent.n_obs, dtype=bool)])
    assert snapshot(parent) == before


@row()
def saved_and_backed(call, path):
    fresh(call).write_h5ad(path / "a.h5ad")
    adata = ad.read_h5ad(path / "a.h5ad", backed="r")
    if call.name == "pp.recipe_pbmc":
        call(adata), call(other := fresh(call))
        np.testing.assert_allclose(adata.obsm["X_pca"], other.obsm["X_pca"], atol=1e-4)
    else:
        gives_the_usual(call, adata)
    assert adata.isbacked
    adata.file.close()


@row()
def dask_backed(call, path):
    adata = fresh(call)
    adata.X = da.from_array(adata.X.toarray(), chunks=(70, 200))
    gives_the_usual(call, adata)
    assert isinstance(adata.X, da.Array)


@row()
def no_x(call, path):
    adata = fresh(call)
    adata = ad.AnnData(obs=adata.obs, obsm=dict(adata.obsm), uns=adata.uns)
    if call.has("counts", "logs", "expression"):
        call.refuses(adata, "X is None")
    else:
        works(call, adata)


def tiny_and_offset(x):
    return (x + 100) * 1e-3


def huge_with_an_outlier_and_an_island(x):
    return 1e6 * np.concatenate([x[:114], x[114:119] + 300, x[119:] + 1e5])


def two_features_and_a_constant(x):
    return np.c_[x[:, :2], np.ones(len(x))]


def half_are_twins(x):
    return np.concatenate([x[:60], np.tile(x[5], (60, 1))])


@row("pcs", "map", "tl.artefacts")
def awkward_values(call, path):
    for change in (tiny_and_offset, huge_with_an_outlier_and_an_island, two_features_and_a_constant, half_are_twins):
        works(call, fresh(call, change))


@row()
def few_cells_left_after_the_fit(call, path):
    for n in (3, 25):
        adata = fresh(call)[:n].copy()
        works(call, adata, tiny_groups=True, **({"n_top_genes": 20} if call.has("counts") else {}))


@row()
def too_few_cells(call, path):
    for n in (0, 1, 2) if call.has(*READS_DATA) else (0,):
        call.refuses(fresh(call)[:n].copy(), f"{n} cells")


@row("pcs", "pp.recipe_pbmc", unless=["pp.standardize"])
def identical_cells(call, path):
    adata = fresh(call)
    adata.X = adata.X[np.zeros(120, dtype=int)]
    adata.obsm["X_pca"] = np.ones((120, 6))
    call.refuses(adata, "identical", **({"n_top_genes": 20} if call.has("counts") else {}))


@row("counts", "logs", "expression")
def no_genes(call, path):
    call.refuses(fresh(call)[:, :0].copy(), "0 genes")


@row(*READS_DATA, "map")
def not_finite(call, path):
    adata = fresh(call)
    adata.X = adata.X.toarray()
    spoilt = adata.obsm["X_pca"] if call.has("pcs") else adata.obsm["X_geom_ae"] if call.has("map") else adata.X
    spoilt[[7, 50], 1] = np.nan, np.inf
    call.refuses(adata, "1 cell.*cell50" if call.has("pl.embedding", "pl.explore") else "2 cells.*cell7")


@row("counts", "logs")
def genes_missing_after_an_outer_join(call, path):
    adata = fresh(call)
    adata.X = adata.X.toarray()
    call.refuses(ad.concat([adata[:100, :240], adata[100:]], join="outer"), '10 of the 250 genes.*join="inner"')


@row()
def the_caller_s_settings(call, path):
    adata, expected = fresh(call), _expected(call.name)
    with unusual_settings():
        np.testing.assert_array_equal(call(adata), expected)


@row()
def joint_slots_of_a_mudata(call, path):
    adata = fresh(call)
    if call.has("pl.artefacts"):
        scgeom.tl.artefacts(adata)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=FutureWarning, module="mudata")
        mdata = import_mudata().MuData({"rna": adata})
    mdata.obs, mdata.uns = adata.obs.copy(), dict(adata.uns)
    mdata.obsm.update(adata.obsm)
    options = call.options | ({"show": False} if call.has("pl") else {})
    if call.has("counts", "logs", "expression"):
        with pytest.raises((KeyError, ValueError), match=r'mdata.mod\["rna"\]'):
            call.function(mdata, **options)
        return
    plain = ad.AnnData(obs=adata.obs.copy(), obsm=dict(adata.obsm), uns=dict(adata.uns))
    if call.has("tl.ingest"):
        np.testing.assert_array_equal(call(mdata), call(plain))
        return
    np.testing.assert_array_equal(*(numbers(call.function(data, **options)) for data in (mdata, plain)))
    assert set(mdata.uns) == set(plain.uns) and mdata.obsm["rna"].all()
    pd.testing.assert_frame_equal(mdata.obs, plain.obs)
    for slot in ("obsm", "obsp"):
        for key, values in getattr(plain, slot).items():
            np.testing.assert_array_equal(numbers(getattr(mdata, slot)[key]), numbers(values))


@row("counts", "logs")
def a_cell_without_counts(call, path):
    adata = fresh(call)
    adata.X.data[: adata.X.indptr[1]] = 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        works(call, adata)
    assert adata.n_obs == 120 and any("no counts" in str(w.message) for w in caught) == call.has("pp.recipe_pbmc")


@row("counts")
def processed_values(call, path):
    for x in (analysed().X.copy(), analysed().X.toarray() - 1):
        call.refuses(counts_adata(x), "layer=")
    works(call, counts_adata(analysed().layers["counts"] * 1.37))


@row("pcs", unless=["pp.standardize", "tl.geometry"])
def raw_counts(call, path):
    adata = fresh(call)
    with pytest.warns(UserWarning, match="recipe_pbmc"):
        call(adata, layer="counts")


@row()
def odd_names_and_labels(call, path):
    adata = fresh(call)
    adata.obs_names = [f"célula {index // 2}" for index in range(120)]
    adata.var_names = [name if name == "g7" else f"γ/{index // 2}" for index, name in enumerate(adata.var_names)]
    adata.obs["type"] = pd.Categorical([None if index < 9 else f"_$a/b {index % 100}$$" for index in range(120)])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*names are not unique")
        works(call, adata, tiny_groups=True, **({"save": path / "a.svg"} if call.name == "pl.embedding" else {}))
        adata.write_h5ad(path / "a.h5ad")


@row()
def the_same_call_twice(call, path):
    def state():
        return torch.get_rng_state().tolist(), str(np.random.get_state()), random.getstate(), torch.get_num_threads()

    adata, before, expected = fresh(call), state(), _expected(call.name)
    arrays = [adata.X.data, *adata.obsm.values()]
    copies = [values.copy() for values in arrays]
    np.testing.assert_array_equal(call(adata), expected)
    assert state() == before and all(np.array_equal(*pair) for pair in zip(arrays, copies))


@row("pcs", unless=["tl.quality"])
def the_input_of_the_user_s_graph(call, path):
    adata = fresh(call)
    adata.obsm["X_harmony"], adata.obsm["X_pca"] = adata.obsm["X_pca"], adata.obsm["X_pca"][::-1]
    adata.uns["neighbors"] = {"params": {"use_rep": "X_harmony"}}
    # Building a graph starts afresh, as in scanpy.
    assert np.allclose(call(adata), _expected(call.name)) != call.has("pp.neighbors")


@row("fitted")
def an_overwritten_map(call, path):
    adata = fresh(call)
    adata.obsm["X_geom_ae"] = adata.obsm["X_geom_ae"][::-1]
    call.refuses(adata, r"stale.*tl\.geometry")


@row("fitted", "tl.ingest", unless=["pl.loss"])
def an_overwritten_input(call, path):
    adata = fresh(call)
    adata.obsm["X_pca"] = adata.obsm["X_pca"][:, ::-1]
    call.refuses(adata, "X_pca.*has changed", (UserWarning, ValueError))


@row()
def misspelt(call, path):
    adata = fresh(call)
    if call.has("pl.artefacts"):
        scgeom.tl.artefacts(adata)
    wrong = {"basis": ("geom_ea", "X_geom_ae"), "use_rep": ("X_pac", "X_pca"), "layer": ("cuonts", "no layer")}
    wrong |= {"color": ("tpye", "type"), "groupby": ("tpye", "type")}
    for keyword, (value, message) in wrong.items():
        if call.has(keyword) and not (call.has("tl.ingest") and keyword == "layer"):
            call.refuses(adata, message, **{keyword: value})
    call.refuses(adata, "no keyword 'nonsense'.*Available", nonsense=1)


@row("map")
def three_dimensions(call, path):
    adata = fresh(call, None, 3)
    if call.has("flat"):
        call.refuses(adata, "3-D")
    else:
        works(call, adata, **({"points": np.pad(POINTS, ((0, 0), (0, 1)))} if call.has("points") else {}))


@row("fitted", "tl.ingest")
def a_newer_or_damaged_record(call, path):
    adata = fresh(call)
    del adata.uns["scgeom"]["geom_ae"]["decoder"]["network"]["weight_1"]
    call.refuses(adata, "weight_1")
    adata.uns["scgeom"]["geom_ae"]["format_version"] = 99
    call.refuses(adata, "format_version 99")


@row("device")
def absent_hardware(call, path):
    call.refuses(fresh(call), "not available", device="cuda:99")


@row("pp", "tl", unless=["tl.areas", "tl.heterogeneity", "tl.geodesic"])
def an_interrupt_as_the_work_ends(call, path):
    def interrupt(frame, event, _):
        if event == "call" and frame.f_code.co_name == "writable":
            raise KeyboardInterrupt

    adata = fresh(call)
    sys.setprofile(interrupt)
    try:
        call.refuses(adata, None, KeyboardInterrupt)
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize(("check", "call"), ROWS)
def test_input(check, call, tmp_path):
    check(call, tmp_path)


def test_no_public_function_is_left_out():
    public = {f"{module}.{name}" for module in ("pp", "tl", "get", "pl") for name in getattr(scgeom, module).__all__}
    assert {call.name for call in CALLS} == public
