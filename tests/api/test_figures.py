"""What makes a figure fit for print: nothing collides, nothing is cut off, and its notes are true."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from scipy.spatial.distance import cdist

import scgeom


@pytest.fixture(scope="module")
def horseshoe():
    """A flat band that bends back on itself, on a map that is a third of its size."""
    rng = np.random.default_rng(0)
    angle, radius = rng.uniform(0, 1.6 * np.pi, 1500), rng.uniform(8, 11, 1500)
    x = np.c_[radius * np.cos(angle), radius * np.sin(angle), 0.01 * rng.normal(size=1500)].astype("f")
    adata = AnnData(obsm={"X_pca": x, "small": x[:, :2] / 3})
    scgeom.tl.geometry(adata, "small", use_rep="X_pca")
    return adata


def captions(figure):
    return [text for text in figure.findobj(Text) if "decoder explains" in text.get_text()]


def test_the_caption_stands_once_under_diagnostics_only(mapped):
    for plot in (scgeom.pl.det_heatmap, scgeom.pl.indicatrices, scgeom.pl.grid):
        assert len(captions(plot(mapped, split_by="type", return_fig=True))) == 1
        assert not captions(plot(mapped, caption=False, return_fig=True))
    assert not captions(scgeom.pl.embedding(mapped, color="type", return_fig=True))


@pytest.mark.parametrize("plot", [scgeom.pl.det_heatmap, scgeom.pl.indicatrices])
def test_nothing_is_cut_off_a_small_figure(mapped, plot):
    with plt.rc_context({"figure.figsize": (2.5, 2.5)}):
        figure = plot(mapped, color="type", return_fig=True)
    figure.draw_without_rendering()
    content = figure.get_tightbbox()
    assert (content.p0 >= 0).all() and (content.p1 <= figure.get_size_inches()).all()


def test_shared_axes_show_maps_at_one_scale(mapped):
    mapped.obsm["twice"] = 2 * mapped.obsm["X_geom_ae"]
    figure, axes = plt.subplots(1, 2, sharex=True, sharey=True)
    scgeom.pl.embedding(mapped, "twice", color="type", legend_loc="on data", ax=axes[0], show=False)
    scgeom.pl.det_heatmap(mapped, ax=axes[1], show=False)
    figure.draw_without_rendering()
    steps = [np.diff(ax.transData.transform([[0, 0], [1, 1]]), axis=0) for ax in axes]
    np.testing.assert_allclose(steps, steps[0][0, 0])


def test_a_colour_bar_stays_by_its_panel_under_a_legend(mapped):
    mapped.obs["long"] = mapped.obs["type"].astype(str) + " with a very long name indeed"
    axes = scgeom.pl.embedding(mapped, color=["long", "type", "geom_ae_logdet"], ncols=2, show=False)
    axes[0].figure.draw_without_rendering()
    assert 0 < axes[2].collections[0].colorbar.ax.bbox.x0 - axes[2].bbox.x1 < 0.1 * axes[2].bbox.width


def test_labels_cover_neither_each_other_nor_rare_groups():
    rng, codes = np.random.default_rng(0), np.repeat(np.arange(40), [400] * 4 + [6] * 36)
    z = rng.normal(size=(40, 2))[codes] * 5 + rng.normal(size=(len(codes), 2)) * np.where(codes < 4, 1, 0.05)[:, None]
    adata = AnnData(obsm={"map": z})
    adata.obs["type"] = pd.Categorical([f"type {code}" for code in codes])
    ax, again = (scgeom.pl.embedding(adata, "map", color="type", legend_loc="on data", show=False) for _ in range(2))
    ax.figure.draw_without_rendering()
    boxes, rare = [text.get_window_extent() for text in ax.texts], ax.transData.transform(z[codes >= 4])
    assert len(boxes) == 40 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert sum(box.count_contains(rare) for box in boxes) < 0.05 * len(rare)
    assert np.array_equal(*([text.get_position() for text in each.texts] for each in (ax, again)))


def test_a_scale_bar_has_its_length_in_the_data(horseshoe):
    for asked in (6, True):
        note = scgeom.pl.embedding(horseshoe, "small", scale_bar=asked, show=False).artists[-1]
        length = float(note.findobj(Text)[0].get_text().split()[0])
        assert length in ((2, 5) if asked is True else (6,))
        assert note.get_child().findobj(Rectangle)[0].get_width() == pytest.approx(length / 3, rel=0.02)
    with pytest.raises(ValueError, match="scale_bar"):
        scgeom.pl.embedding(horseshoe, "small", scale_bar=-1)
    with pytest.raises(KeyError, match="tl.geometry"):
        scgeom.pl.embedding(horseshoe, "pca", scale_bar=True)


def test_a_grid_follows_a_bend_and_stays_on_the_cells(horseshoe):
    lines = scgeom.pl.grid(horseshoe, "small", spacing=1, show=False).collections[-1].get_segments()
    nodes = 3 * np.concatenate(lines)
    assert (cdist(nodes, horseshoe.obsm["X_pca"][:, :2]).min(0) < 1).mean() > 0.95
    radius, angle = np.hypot(*nodes.T), np.arctan2(nodes[:, 1], nodes[:, 0])
    assert np.abs(radius - 9.5).max() < 1.5 + 0.3 and not ((angle > -0.38 * np.pi) & (angle < -0.02 * np.pi)).any()


def test_edges_are_drawn_and_the_graph_s_record_is_left_alone(mapped):
    scgeom.pp.neighbors(mapped)
    record = mapped.uns["neighbors"]
    ax = scgeom.pl.embedding(mapped, color="geom_ae_logdet", edges=True, show=False)
    assert len(ax.findobj(LineCollection)[0].get_segments()) > mapped.n_obs and mapped.uns["neighbors"] is record
