"""How the engine talks to its user: a logger, warnings and a progress bar."""

import logging
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import TypeVar

BAR_DELAY = 3  # seconds of work before a progress bar appears

T = TypeVar("T")

logger = logging.getLogger("scgeom")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first line outside scgeom, which is the one that the user can change."""
    package = str(Path(__file__).parent.parent)
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def progress_bar(items: Iterable[T], label: str, *, show: bool) -> Iterable[T]:
    """A bar that appears only once the work has taken three seconds."""
    if not show:
        return items
    from tqdm import tqdm

    return tqdm(items, desc=label, delay=BAR_DELAY, leave=False)


def listing(names: Iterable[object], most: int = 30) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "") or "none"
