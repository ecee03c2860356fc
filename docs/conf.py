"""The manual. Every notebook is run when it is built, and fails the build if it raises or prints a warning."""

import os
import shutil
from pathlib import Path

import anndata as ad
import matplotlib.pyplot  # noqa: F401  (builds the font cache now, so that no notebook prints a message about it)

import scgeom

project, release = "scgeom", scgeom.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme, html_title = "furo", "scgeom"
default_role = "literal"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
nb_execution_mode = "force"
nb_execution_timeout = 600
nb_execution_raise_on_error = True
nb_output_stderr = "error"
os.environ["TQDM_DISABLE"] = "1"

HERE = Path(__file__).resolve().parent
NOTEBOOKS, COPIES = HERE.parent / "tutorials", HERE / "tutorials"
CACHE = Path(os.environ.get("SCGEOM_REFERENCE", HERE.parent.parent / "shared")) / "data"

# Sphinx reads only what is under docs/, so the notebooks are copied there.
shutil.rmtree(COPIES, ignore_errors=True)
shutil.copytree(NOTEBOOKS, COPIES, ignore=shutil.ignore_patterns("*.py", ".*"))

# With a cached file, sc.datasets.pbmc3k() needs no download.
if (CACHE / "pbmc3k.h5ad").exists():
    cells = ad.read_h5ad(CACHE / "pbmc3k.h5ad")
    del cells.obs["cell_type"]  # the download has no labels
    for folder in (HERE / "api" / "data", COPIES / "data"):
        folder.mkdir(exist_ok=True)
        cells.write_h5ad(folder / "pbmc3k_raw.h5ad")

# scanpy cannot download Kang's data, so without a cached file that tutorial shows its stored output.
if (CACHE / "kang2018_ifnb.h5ad").exists():
    (COPIES / "data").mkdir(exist_ok=True)
    shutil.copy(CACHE / "kang2018_ifnb.h5ad", COPIES / "data")
else:
    nb_execution_excludepatterns = ["reviewer.ipynb"]


def point_links_at_copies(app, docname, source):
    """Links between docs/ and tutorials/ are written for the repository. In the site, both are under one root."""
    source[0] = source[0].replace("](../tutorials/", "](tutorials/").replace("](../docs/", "](../")


def setup(app):
    app.connect("source-read", point_links_at_copies)
