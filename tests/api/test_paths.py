"""Paths that follow the cells, and curvature that can be told from zero, on surfaces whose answers are known."""

import anndata as ad
import numpy as np
import pytest

import scgeom

ARC = 1.6 * np.pi
START, END, MIDDLE, STRAY = range(4)


@pytest.fixture(scope="module")
def _bend():
    """An arc of the unit circle with a dense middle, strays between its ends, and one cell far outside."""
    rng = np.random.default_rng(0)
    angle = np.r_[-ARC / 2, ARC / 2, 0, 0, rng.uniform(-ARC / 2, ARC / 2, 600), rng.normal(0, 0.5, 1400)]
    plane = np.c_[np.sin(angle), np.cos(angle)]
    plane = np.r_[plane, np.linspace(plane[START], plane[END], 25)]
    plane[4:] += rng.normal(0, 0.05, plane[4:].shape)
    plane[STRAY] = 0, 2
    adata = ad.AnnData(np.c_[plane, rng.normal(0, 0.01, len(plane))].astype("f"), obsm={"plane": plane})
    adata.var["symbol"], adata.layers["twice"] = ["x", "y", "noise"], 2 * adata.X
    scgeom.tl.geometry(adata, "plane")
    return adata


@pytest.fixture
def bend(_bend):
    return _bend.copy()


def test_a_path_takes_the_bend_and_not_the_strays(bend):
    for prefer_dense, expected in [(True, ARC), (False, 2 * np.sin(ARC / 2))]:
        found = scgeom.tl.geodesic(bend, START, END, basis="plane", prefer_dense=prefer_dense)
        assert found.length == pytest.approx(expected, rel=0.12)
        assert found.length == pytest.approx(np.linalg.norm(np.diff(found.path, axis=0), axis=1).sum(), rel=0.03)
        scgeom.tl.geodesic(bend, START, basis="plane", prefer_dense=prefer_dense)
        assert bend.obs["plane_geodesic"].iloc[END] == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("via", [MIDDLE, ["2"], np.arange(2029) == MIDDLE])
def test_via_is_passed(bend, via):
    options = {"basis": "plane", "prefer_dense": False, "n_points": 40}
    found = scgeom.tl.geodesic(bend, START, END, via=via, **options)
    legs = [scgeom.tl.geodesic(bend, *ends, **options).length for ends in [(START, MIDDLE), (MIDDLE, END)]]
    assert found.length == pytest.approx(sum(legs), rel=0.01) and found.name == "0 to 1 via 2"
    assert len(found.path) == 40 and np.linalg.norm(found.path - [0, 1], axis=1).min() < 1e-4
    np.testing.assert_array_equal(found.expression.index, found.distances)
    assert found.expression.attrs["units"] == "those of X"


def test_a_stray_root_reaches_the_cells_with_a_warning(bend, caplog):
    scgeom.tl.geodesic(bend, STRAY, basis="plane")
    distances = bend.obs["plane_geodesic"]
    assert "straight step" in caplog.text and np.isfinite(distances).mean() > 0.98
    assert distances.iloc[MIDDLE] == pytest.approx(1, abs=0.3)
    assert scgeom.tl.geodesic(bend, MIDDLE, STRAY, basis="plane").length == pytest.approx(1, abs=0.3)


def test_a_root_on_a_small_island_says_so(bend, caplog):
    x, y = bend.obsm["plane"].T
    scgeom.tl.geodesic(bend[(y > 0.5) | ((y < -0.3) & (x < -0.55))].copy(), START, basis="plane")
    assert "cells are connected to 0" in caplog.text


def test_each_path_has_its_colour_and_name(bend):
    paths = [scgeom.tl.geodesic(bend, MIDDLE, end, basis="plane") for end in (START, END)]
    for given, names in [(paths, ["2 to 0", "2 to 1"]), (dict(zip(["_left", "right"], paths)), ["_left", "right"])]:
        ax = scgeom.pl.geodesic(bend, "plane", path=given, show=False)
        legend = ax.artists[-1]
        assert [text.get_text().split(":")[0] for text in legend.get_texts()] == names
        assert len({line.get_color() for line in ax.lines}) == 2


def test_genes_along_a_path_lie_over_the_observed_cells(bend):
    options = {"start": START, "end": END, "via": MIDDLE, "gene_symbols": "symbol", "layer": "twice", "show": False}
    ax = scgeom.pl.path_genes(bend, "plane", genes=["y", "x"], **options)[0]
    along, values = ax.collections[0].get_offsets().data.T
    assert np.isin(values, bend.layers["twice"][:, 1]).all() and values.max() > 2
    assert np.median(np.abs(np.interp(along, *ax.lines[0].get_data()) - values)) < 0.15


@pytest.mark.parametrize(("shape", "expected"), [("saddle", -0.44), ("roll", 0)])
def test_curvature_is_given_only_where_it_is_not_zero(shape, expected):
    adata = scgeom.datasets.surface(1500, shape=shape, noise=0.03, n_features=70)
    scgeom.tl.geometry(adata, "warped")
    scgeom.tl.curvature(adata, "warped")
    values = adata.obs["warped_curvature"]
    if expected:
        assert values.notna().mean() > 0.8 and values.median() == pytest.approx(expected, rel=0.25)
    else:
        assert values.notna().mean() < 0.05


def test_curvature_without_the_data_is_only_pointwise(bend):
    bend.X = None
    with pytest.raises(ValueError, match="pointwise=True"):
        scgeom.tl.curvature(bend, "plane")
    scgeom.tl.curvature(bend, "plane", pointwise=True)
    assert np.isfinite(bend.obs["plane_curvature"]).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: scgeom.tl.geodesic(a, START, via=MIDDLE, basis="plane"), "needs an end"),
        (lambda a: scgeom.tl.geodesic(a, START, genes=a.var_names[:2], basis="plane"), "needs an end"),
        (lambda a: scgeom.tl.geodesic(a, START, layer="counts", basis="plane"), "needs an end"),
        (lambda a: scgeom.tl.geodesic(a, START, gene_symbols="symbol", basis="plane"), "needs an end"),
        (lambda a: scgeom.pl.geodesic(a, "plane", via=MIDDLE), "start and end"),
        (lambda a: scgeom.pl.geodesic(a, "plane", path=a.obsm["plane"]), "result of"),
        (lambda a: scgeom.pl.path_genes(a, "plane", start=START, end=END), "Name the genes"),
        (lambda a: scgeom.pl.path_genes(a, "plane", genes="0"), "start= and end="),
        (lambda a: scgeom.tl.curvature(a, "plane", n_neighbors=10), "at least 60"),
    ],
)
def test_bad_input(bend, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(bend)
