import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import counts_adata
from matplotlib.collections import EllipseCollection
from matplotlib.patches import Circle
from scipy.spatial.distance import cdist

import scgeom

MAP_PLOTS = [scgeom.pl.embedding, scgeom.pl.det_heatmap, scgeom.pl.indicatrices]


@pytest.mark.parametrize("options", [{"color": "type"}, {"color": "value"}, {"color": "type", "groups": "rare"}])
def test_a_crowd_is_drawn_without_its_covered_cells(options, monkeypatch):
    rng = np.random.default_rng(0)
    adata = AnnData(obsm={"map": rng.random((40_000, 2)) ** 3 * 20})
    adata.obsm["map"][[5, 6]] = [[-3, -3], [1, 1]]
    adata.obs["type"] = pd.Categorical(np.where(np.isin(np.arange(40_000), [5, 6]), "rare", "usual"))
    adata.obs["value"] = rng.random(40_000)
    monkeypatch.setattr("scgeom.pl._crowds.SQUARES", 40)

    def picture():
        ax = scgeom.pl.embedding(adata, "map", size=700, **options, show=False)
        ax.figure.canvas.draw()
        return ax.collections[0].get_offsets(), np.asarray(ax.figure.canvas.buffer_rgba(), dtype=float)

    everything = picture()
    monkeypatch.setattr("scgeom.pl._crowds.MOST_DRAWN", 1000)
    thinned = picture()
    assert len(everything[0]) == 40_000 and len(thinned[0]) < 2000 and [-3, -3] in thinned[0].tolist()
    assert ([1, 1] in thinned[0].tolist()) == ("groups" in options)
    assert np.abs(everything[1] - thinned[1]).mean() < 3 and len(adata.uns) == (options["color"] == "type")


def ellipses(ax):
    return next(artist for artist in ax.collections if isinstance(artist, EllipseCollection))


@pytest.mark.parametrize("plot", MAP_PLOTS)
def test_scanpy_s_conventions(mapped, plot, tmp_path):
    settings = dict(plt.rcParams)
    ax = plt.subplots()[1]
    assert plot(mapped, color="type", groups=["a"], palette="Set2", ax=ax, show=False) is ax
    assert ax.get_aspect() == 1
    assert isinstance(plot(mapped, return_fig=True, save=tmp_path / "a.pdf"), plt.Figure)
    assert (tmp_path / "a.pdf").stat().st_size and dict(plt.rcParams) == settings
    axes = plot(mapped, split_by="type", show=False)
    assert [axis.get_title() for axis in axes] == list("abcd")
    assert len({axis.get_xlim() for axis in axes}) == 1


@pytest.mark.parametrize("plot", MAP_PLOTS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"basis": "geomae"}, "X_geom_ae"),
        ({"color": "typ"}, "'type'"),
        ({"colour": "type"}, "'color'"),
        ({"split_by": "typ"}, "'type'"),
        ({"color": "type", "groups": "e"}, "'d'"),
    ],
)
def test_misspellings_list_what_exists(mapped, plot, options, message):
    with pytest.raises((KeyError, TypeError), match=message):
        plot(mapped, **options)
    assert not plt.get_fignums()


def test_an_honest_map_looks_flat_and_subsets_share_its_scale(mapped):
    whole, part = (scgeom.pl.det_heatmap(a, show=False).collections[0] for a in (mapped, mapped[:40]))
    logdet = mapped.obs["geom_ae_logdet"].to_numpy()
    np.testing.assert_allclose(whole.get_array(), logdet - logdet.mean(), atol=1e-6)
    np.testing.assert_array_equal(part.get_array(), whole.get_array()[:40])
    assert part.get_clim() == whole.get_clim()
    assert np.quantile(np.abs(whole.norm(whole.get_array()).data - 0.5), 0.9) < 0.1
    labels = [text.get_text() for text in whole.figure.axes[-1].get_yticklabels()]
    assert labels == ["4× too large", "2× too large", "true size", "2× too small", "4× too small"]


def test_the_paper_s_scale_is_finite(mapped):
    values = scgeom.pl.det_heatmap(mapped, scale="paper", show=False).collections[0].get_array()
    assert np.corrcoef(values, mapped.obs["geom_ae_logdet"])[0, 1] == pytest.approx(1)
    assert np.abs(values).max() < 1


def test_ellipses_are_the_metric_s_and_lie_on_cells(mapped):
    drawn = ellipses(scgeom.pl.indicatrices(mapped, show=False))
    nodes, angle = np.asarray(drawn.get_offsets()), np.radians(drawn.get_angles())
    assert 8 <= len(nodes) <= 40 and cdist(nodes, mapped.obsm["X_geom_ae"]).min(1).max() < 1e-5
    assert set(mapped.obs["type"].iloc[cdist(nodes, mapped.obsm["X_geom_ae"]).argmin(1)]) == set("abcd")
    # The key is a circle in the data of the same radius as all the others, as the average cell would show it.
    radius = drawn.axes.artists[0].findobj(Circle)[0].radius * np.exp(mapped.obs["geom_ae_logdet"].mean() / 4)
    tips = np.c_[np.cos(angle), np.sin(angle)] * drawn.get_widths()[:, None] / 2 / radius
    metric = scgeom.get.model(mapped).decoder_.metric(nodes).numpy()
    np.testing.assert_allclose(np.einsum("ni,nij,nj->n", tips, metric, tips), 1, rtol=1e-3)
    assert len(ellipses(scgeom.pl.indicatrices(mapped, hull=True, show=False)).get_offsets()) > len(nodes)


def test_a_subset_gets_ellipses_of_the_same_scale(mapped):
    mask = (mapped.obs["type"] == "a").to_numpy()
    calls = [(mapped, {}), (mapped[mask], {}), (mapped, {"mask_obs": mask})]
    drawn = [ellipses(scgeom.pl.indicatrices(adata, show=False, **options)) for adata, options in calls]
    whole, subset, masked = (dict(zip(map(tuple, e.get_offsets()), e.get_widths())) for e in drawn)
    assert subset == masked and 0 < len(subset) < len(whole)
    assert len({e.axes.artists[0].findobj(Circle)[0].radius for e in drawn}) == 1


def test_worst_cells_are_marked(mapped):
    marked = scgeom.pl.det_heatmap(mapped, mark_worst=0.01, show=False).collections[1].get_offsets()
    worst = np.sort(np.argsort(mapped.obs["geom_ae_residual"].to_numpy())[-3:])
    np.testing.assert_array_equal(marked, mapped.obsm["X_geom_ae"][worst])


def test_labels_stay_text(mapped):
    names = ["$\\frac$", "_hidden", "a/b β", *map(str, range(97))]
    mapped.obs["a$_$b"] = pd.Categorical.from_codes(np.arange(300) % 101 - 1, names)
    ax = scgeom.pl.embedding(mapped, color="a$_$b", show=False)
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [*names, "NA"]
    scgeom.pl.embedding(mapped, color="a$_$b", legend_loc="on data", return_fig=True).canvas.draw()


def test_genes_show_log_expression_on_any_basis():
    adata = scgeom.pp.recipe_pbmc(counts_adata(), copy=True)
    gene, _ = scgeom.pl.embedding(adata, "pca", color=["g3", "type"], show=False)
    np.testing.assert_allclose(gene.collections[0].get_array(), np.sort(adata[:, "g3"].X.toarray().ravel()))
    assert len(adata.uns["type_colors"]) == 3


def test_selected_cells_lie_on_top_and_alone_in_the_legend(mapped):
    chosen = (mapped.obs["type"] == "a").to_numpy()
    top = scgeom.pl.det_heatmap(mapped, mask_obs=chosen, show=False).collections[-1]
    np.testing.assert_array_equal(top.get_offsets(), mapped.obsm["X_geom_ae"][chosen])
    legend = scgeom.pl.embedding(mapped, color="type", groups="b", show=False).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["b"]


@pytest.mark.parametrize("save", [True, ".pdf", "no folder/map.pdf"])
def test_save_needs_a_real_path(mapped, save):
    with pytest.raises((TypeError, ValueError), match="save="):
        scgeom.pl.embedding(mapped, save=save)


@pytest.mark.parametrize(
    "options", [{}, {"split_by": "type"}, {"groups": "b"}, {"legend_loc": "on data"}, {"size": 9, "crowd": True}]
)
def test_cells_that_a_map_leaves_out(mapped, options, monkeypatch):
    if options.pop("crowd", False):
        monkeypatch.setattr("scgeom.pl._crowds.MOST_DRAWN", 100)
    z = mapped.obsm["part"] = np.c_[np.arange(300) % 20, np.arange(300) // 20].astype(float)
    z[::4], z[1, 1] = np.nan, np.nan
    ax = scgeom.pl.embedding(mapped, "part", color="type", return_fig=True, **options).axes[0]
    drawn = np.ma.filled(ax.collections[0].get_offsets(), np.nan)
    assert {*map(tuple, drawn[~np.isnan(drawn).any(1)])} == {*map(tuple, z[~np.isnan(z).any(1)])}
    assert [text.get_text() for text in ax.texts] == (["b", "c", "d"] if "legend_loc" in options else [])
