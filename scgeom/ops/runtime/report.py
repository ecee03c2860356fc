"""How the engine talks to its user: a logger, warnings and a progress bar."""

import logging
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from traceback import walk_stack
from typing import TypeVar

BAR_DELAY = 3  # seconds of work before a progress bar appears

T = TypeVar("T")

logger = logging.getLogger("scgeom")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called scgeom, which is the one that the user can change.

    That is the caller of scgeom's outermost frame, since other packages' decorators lie between its own frames.
    """
    package = Path(__file__).parents[2]
    files = (Path(frame.f_code.co_filename) for frame, _ in walk_stack(sys._getframe()))
    outermost = max(level for level, file in enumerate(files, start=1) if level == 1 or file.is_relative_to(package))
    warnings.warn(message, category, stacklevel=outermost + 1)


def progress_bar(items: Iterable[T], label: str, *, show: bool) -> Iterable[T]:
    """A bar that appears only once the work has taken three seconds."""
    if not show:
        return items
    from tqdm import tqdm

    return tqdm(items, desc=label, delay=BAR_DELAY, leave=False)


def listing(names: Iterable[object], most: int = 30) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "") or "none"
