"""The manual. Every notebook is run when it is built, and fails the build if it raises or prints a warning."""

import os
import shutil
from pathlib import Path

import anndata as ad
import matplotlib.pyplot  # noqa: F401  (builds the font cache, which would otherwise speak up in a notebook)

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

# With the reference folder at hand, sc.datasets.pbmc3k() needs no download.
HERE = Path(__file__).resolve().parent
source = Path(os.environ.get("SCGEOM_REFERENCE", HERE.parent.parent / "shared")) / "data" / "pbmc3k.h5ad"
if source.exists():
    cells = ad.read_h5ad(source)
    del cells.obs["cell_type"]  # the download has no labels
    for folder in ("api", "tutorials"):
        (HERE / folder / "data").mkdir(exist_ok=True)
        cells.write_h5ad(HERE / folder / "data" / "pbmc3k_raw.h5ad")

# scanpy cannot download Kang's data, so without the reference folder that tutorial shows its kept output.
kang = source.with_name("kang2018_ifnb.h5ad")
if kang.exists():
    shutil.copyfile(kang, HERE / "tutorials" / "data" / kang.name)
else:
    nb_execution_excludepatterns = ["reviewer.ipynb"]
