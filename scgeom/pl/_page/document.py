"""The HTML file, and showing it."""

import json
import sys
import tempfile
import webbrowser
import zlib
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from html import escape
from importlib.resources import files
from os import PathLike
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import scanpy as sc

from ...ops.runtime.report import logger
from .._figure import check_folder

COMPRESSION = 3  # zlib's higher levels take several times as long, for a file that is a tenth smaller


@dataclass(frozen=True)
class Page:
    """A page of `pl.explore`. A notebook shows it in a frame, apart from the notebook's own styles and scripts."""

    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        frame = 'title="scgeom" sandbox="allow-scripts allow-downloads" style="width: 100%; height: 680px; border: 0"'
        return f'<iframe {frame} srcdoc="{escape(self.html)}"></iframe>'


def pack(values: np.ndarray, dtype: str = "float32") -> dict[str, str]:
    """An array as compressed text, which `unpack` in page.js reads."""
    raw = np.asarray(values, dtype=np.dtype(dtype).newbyteorder("<")).tobytes()
    return {"dtype": dtype, "data": b64encode(zlib.compress(raw, COMPRESSION)).decode()}


def plotly_script() -> str:
    try:
        from plotly.offline import get_plotlyjs
    except ImportError as error:
        raise ImportError(
            'scgeom.pl.explore needs plotly. Run `pip install plotly`, or install scgeom with its extra "explore".'
        ) from error
    return get_plotlyjs()


def render(content: Mapping[str, Any], library: str) -> Page:
    def read(name: str) -> str:
        return files(__package__).joinpath(name).read_text(encoding="utf-8")

    # Without a "<", no label can end the script element that holds it.
    data = json.dumps(content, allow_nan=False, separators=(",", ":")).replace("<", r"\u003c")
    script = read("plot.js") + read("page.js")
    return Page(
        Template(read("page.html")).substitute(style=read("page.css"), content=data, library=library, script=script)
    )


def check_path(save: str | PathLike[str] | None) -> None:
    if save is None:
        return
    if isinstance(save, bool) or Path(save).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f'save= takes the path of an HTML file, such as save="maps.html", not {save!r}.')
    check_folder(save)


def _in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def wants_display(show: bool | None, *, saved: bool) -> bool:
    return sc.settings.autoshow and (_in_notebook() or not saved) if show is None else show


def display(page: Page, path: str | PathLike[str] | None) -> None:
    if _in_notebook():
        sys.modules["IPython"].display.display(page)
        return
    if path is None:
        path = Path(tempfile.mkdtemp(prefix="scgeom-")) / "explore.html"
        path.write_text(page.html, encoding="utf-8")
    if not webbrowser.open(Path(path).resolve().as_uri()):
        logger.warning(f"No web browser could be opened. The page is in {path}.")
