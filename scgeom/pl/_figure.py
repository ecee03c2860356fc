"""Figures, panels and what a plot returns."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import scanpy as sc
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D

Drawn = Figure | Axes | list[Axes] | None
Save = str | PathLike[str] | None
BORDER = 0.08  # inches around a trimmed figure


def as_text(label: Any) -> str:
    """A label that matplotlib will not read as mathematics."""
    return str(label).replace("$", r"\$")


def is_shared(ax: Axes) -> bool:
    return any(len(axes.get_siblings(ax)) > 1 for axes in (ax.get_shared_x_axes(), ax.get_shared_y_axes()))


@contextmanager
def panels(
    count: int,
    ax: Axes | None,
    ncols: int = 4,
    *,
    margin: float = 0.0,
    side: float | None = None,
    layout: bool = True,
    **subplot: Any,
) -> Iterator[list[Axes]]:
    """`count` axes, with `margin` inches beside them for a legend. A new figure is closed if drawing fails.

    A figure without a `layout` is to be trimmed.
    """
    if ax is not None:
        if count > 1:
            raise ValueError(f"This call draws {count} panels, so it cannot take `ax`. Draw them one at a time.")
        yield [ax]
        return
    ncols = min(ncols, count)
    nrows, side = -(-count // ncols), side or plt.rcParams["figure.figsize"][1]
    figure = plt.figure(figsize=(side * ncols + margin, side * nrows), layout="compressed" if layout else "none")
    if not layout:
        figure.subplots_adjust(left=0.02, right=0.98, bottom=0.07, top=0.93)
    try:
        yield [figure.add_subplot(nrows, ncols, index + 1, **subplot) for index in range(count)]
    except BaseException:
        plt.close(figure)
        raise


def trim(figure: Figure) -> None:
    """Give the figure the size of what it holds. For one panel, this does a layout engine's job once, where an engine
    would add half to the time of every drawing."""
    content = figure.get_tightbbox().padded(BORDER)
    move = (
        Affine2D().scale(*figure.get_size_inches()).translate(*-content.p0).scale(1 / content.width, 1 / content.height)
    )
    for ax in figure.axes:
        ax.set_position(ax.get_position(original=True).transformed(move))
        ax.set_in_layout(True)
    figure.set_size_inches(content.size)


def check_save(save: Save) -> None:
    if save is None:
        return
    if isinstance(save, bool) or (Path(save).name.startswith(".") and not Path(save).suffix):
        raise TypeError('save= takes the path of the file to write, such as save="map.pdf".')
    check_folder(save)


def check_folder(save: str | PathLike[str]) -> None:
    if not Path(save).parent.is_dir():
        raise ValueError(f"save={str(save)!r} is in a folder that does not exist. Create it first.")


def finish(axes: list[Axes], *, show: bool | None, return_fig: bool | None, save: Save) -> Drawn:
    """Save, show or return, as scanpy does."""
    figure = axes[0].figure.figure
    check_save(save)
    if save is not None:
        figure.savefig(save, dpi=300, bbox_inches="tight")
    if return_fig:
        return figure
    if sc.settings.autoshow if show is None else show:
        plt.show()
        return None
    return axes[0] if len(axes) == 1 else axes
