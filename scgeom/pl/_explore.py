from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from anndata import AnnData

from .._adata.options import tool
from ..ops.runtime.report import listing, logger
from ..ops.validation.checks import RandomState, check_count, make_rng
from ._lookup import as_list
from ._page.document import Page, check_path, display, plotly_script, render, wants_display
from ._page.genes import describe_genes, gene_source
from ._page.labels import choose_columns, describe_column, describe_findings, read_flags
from ._page.maps import choose_maps, describe_maps
from ._page.sample import sample_cells


@tool
def explore(
    adata: AnnData,
    basis: str | Sequence[str] = "geom_ae",
    *,
    color: str | Sequence[str] | None = None,
    obs: str | Sequence[str] | None = None,
    genes: str | Sequence[str] | None = None,
    findings: bool = True,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    title: str = "Cell maps",
    max_cells: int = 200_000,
    random_state: RandomState = 0,
    show: bool | None = None,
    save: str | PathLike[str] | None = None,
) -> Page | None:
    """Make a page on which anyone can explore the maps, their distortion, labels and genes.

    It is one HTML file that needs no server and no network. Making it needs plotly, which the extra `explore` installs.
    Whoever gets the file can read all that it holds: the maps, `obs`, `genes` and `findings`. It has no cell names.

    Parameters
    ----------
    basis
        The map shown first; every other `obsm` entry with two columns can be switched to. If there is no "geom_ae",
        the default is the first of those, or else "pca". A list gives just these maps.
    color
        The `obs` column or gene shown first, or a list that starts with it. These are always in the page. By default,
        a column of cell types or clusters.
    obs
        The `obs` columns in the page. By default, all of numbers, and all of labels that recur and have at most 200
        values. `[]` gives none.
    genes
        The genes in the page. By default those in `var["highly_variable"]`, or all if there is no such column: by
        falling variance, at most 2,000, and as many as fit in 20 MB. `[]` gives none.
    findings
        List what :func:`scgeom.tl.artefacts` has found, if it was run. Its texts can name samples, columns and genes.
    use_raw
        Take the genes from `raw`. By default they are if it exists and no `layer` is given, unless it holds counts and
        `X` holds the logs that scgeom's recipe made.
    title
        The page's heading.
    max_cells
        Above this many cells, the page shows a sample that keeps rare types, and says so.
    random_state
        The seed of that sample.
    show
        Show the page in the notebook, or else in a web browser. By default it is shown, unless a script saves it.
    save
        The path of the HTML file to write.

    Returns
    -------
    The page if it is not shown. Its `html` is the file's text. Nothing is written to `adata`.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> adata = sc.datasets.pbmc68k_reduced()
    >>> scgeom.tl.geometry(adata, "umap")
    >>> scgeom.pl.explore(adata, "umap", color="bulk_labels", save="pbmc.html")
    """
    library = plotly_script()
    check_path(save)
    check_count("max_cells", max_cells)
    maps, colors = choose_maps(adata, basis), as_list(color)
    source = gene_source(adata, layer, use_raw, gene_symbols)
    source.check(colors, "obs column or gene (color)", besides=adata.obs.columns)
    columns = choose_columns(adata, _names(obs), [name for name in colors if name in adata.obs])
    flags = read_flags(adata) if findings else {}
    rows = sample_cells(maps[0].coordinates, [*columns.values(), *flags.values()], max_cells, make_rng(random_state))

    content = {
        "title": str(title),
        "cells": len(rows),
        "allCells": adata.n_obs,
        "color": colors[0] if colors else None,
        "columns": [describe_column(adata, name, column, rows) for name, column in columns.items()],
        **describe_genes(source, _names(genes), [name for name in colors if name not in adata.obs], rows),
        **describe_maps(maps, rows),
        **describe_findings(adata, flags, rows, wanted=findings),
    }
    page = render(content, library)
    logger.info(f"The page holds {len(content['genes']):,} genes and the obs columns {listing(columns)}.")
    if len(rows) < adata.n_obs:
        logger.warning(f"The page shows a sample of {len(rows):,} of the {adata.n_obs:,} cells; see max_cells.")
    if save is not None:
        Path(save).write_text(page.html, encoding="utf-8")
    if not wants_display(show, saved=save is not None):
        return page
    display(page, save)
    return None


def _names(names: str | Sequence[str] | None) -> list[str] | None:
    """None asks for the default, and an empty list for nothing."""
    return None if names is None else as_list(names)
