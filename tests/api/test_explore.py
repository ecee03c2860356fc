import json
import shutil
import zlib
from base64 import b64decode

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import counts_adata
from matplotlib.collections import EllipseCollection
from playwright.sync_api import sync_playwright

import scgeom
from scgeom.artefacts.finding import one_statement_per_line
from scgeom.pl._page.sample import sample_cells

ODD = "<b>é</b></script>%{x}\"'"
DRAWN = "JSON.stringify(document.getElementById('plot').data.map(t => [t.marker?.color, t.x.length, t.x[0]]))"
A_CELL = """() => {
  const plot = document.getElementById('plot'), box = plot.getBoundingClientRect(), {xaxis, yaxis} = plot._fullLayout;
  return [box.left + xaxis._offset + xaxis.l2p(plot.data[0].x[0]), box.top + yaxis._offset + yaxis.l2p(plot.data[0].y[0])];
}"""  # noqa: E501


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_in_a_browser(tmp_path):
    cells = counts_adata()
    adata = ad.concat([cells, cells[:30]], index_unique="-")
    adata.var_names, adata.obs[ODD] = [ODD + "g", *adata.var_names[1:]], ODD
    adata.obsm.update(X_umap=adata.X[:, :600].toarray().reshape(-1, 300, 2).sum(1))
    adata.obsm["X_tsne"] = -adata.obsm["X_umap"]
    scgeom.tl.artefacts(adata)
    scgeom.pl.explore(adata, color=ODD, genes=ODD + "g", save=tmp_path / "a.html")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--use-angle=swiftshader"])
        page, errors = browser.new_page(offline=True), []
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))

        def drawn(_=None):
            page.wait_for_selector("body[aria-busy=false]")
            return page.evaluate(DRAWN)

        views = [drawn(page.goto((tmp_path / "a.html").as_uri()))]
        page.mouse.move(*page.evaluate(A_CELL))
        assert f"{ODD}: {ODD}" in page.wait_for_selector("#tooltip").text_content()
        views.append(drawn(page.fill("#gene", ODD + "G")))
        views.append(drawn(page.click("#findings button:has-text('duplicate')")))
        selected = page.inner_text("#selected")
        views.append(drawn(page.click("text=t-SNE")))
        assert len(set(views)) == 4 and selected and page.inner_text("#selected") == selected and not errors


def test_the_page_holds_no_cell_names_and_only_the_chosen_columns_and_genes(tmp_path):
    adata = counts_adata()
    adata.obs["patient"] = np.where(np.arange(300) % 2, "first patient", "second patient")
    adata.obs_names, adata.var_names = "barcode " + adata.obs_names, "gene " + adata.var_names + ";"
    adata.obsm["X_umap"] = adata.X[:, :2].toarray() + np.arange(600).reshape(-1, 2)
    scgeom.pl.explore(adata, obs=["type"], genes=["gene g7;"], save=tmp_path / "a.html", show=False)
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "gene g7;" in page and not any(text in page for text in ("barcode cell", "first patient", "gene g8;"))


def test_a_sample_keeps_rare_types_and_small_islands():
    rng = np.random.default_rng(0)
    z, labels = 0.1 * rng.standard_normal((50_000, 2)), pd.Series(np.arange(50_000) < 30)
    z[-15:] = 0.9
    rows = sample_cells(z, [labels], 2000, rng)
    assert len(set(rows)) == 2000 and (rows < 30).sum() == 30 and (rows >= 49_985).sum() >= 5  # chance: 0.6


def test_the_page_has_the_ellipses_of_the_figure():
    adata = counts_adata()[:200].copy()
    adata.obsm["X_pca"] = np.random.default_rng(0).normal(size=(200, 4))
    adata.obsm["X_umap"] = np.sinh(adata.obsm["X_pca"][:, :2]) * [3, 1]
    scgeom.tl.geometry(adata, "umap")
    ax = scgeom.pl.indicatrices(adata, "umap", show=False)
    (drawn,) = (each for each in ax.collections if isinstance(each, EllipseCollection))
    html = scgeom.pl.explore(adata, ["umap"], genes=[], show=False).html
    packed = json.JSONDecoder().raw_decode(html[html.index('"ellipses":{"x"') :].removeprefix('"ellipses":'))[0]
    corners = np.transpose([np.frombuffer(zlib.decompress(b64decode(packed[axis]["data"])), "<f4") for axis in "xy"])
    low, high = adata.obsm["X_umap"].min(0), adata.obsm["X_umap"].max(0)
    corners = (corners * (high - low).max() / 2 + (low + high) / 2).reshape(len(drawn.get_offsets()), -1, 2)[:, :-2]
    np.testing.assert_allclose(corners.mean(1), drawn.get_offsets(), atol=1e-4)
    radii = np.linalg.norm(corners - corners.mean(1, keepdims=True), axis=2)
    np.testing.assert_allclose([radii.max(1), radii.min(1)], [drawn.get_widths() / 2, drawn.get_heights() / 2], 1e-3)


def test_a_fix_is_broken_only_between_statements():
    lines = ['a = b["c; \\"d"]', "e = 'f; g'  # h; i"]
    assert one_statement_per_line("; ".join(lines)) == "\n".join(lines)
