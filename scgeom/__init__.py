"""Single-cell maps whose sizes you can trust, and a way to see where any other map lies."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import datasets, geometry, get, pl, pp, tl  # noqa: F401
    from .autoencoder import GeometricAutoencoder  # noqa: F401
    from .neighbor import TSNE, UMAP  # noqa: F401

__version__ = "0.1.0.dev0"

# Everything loads on first use, so that `import scgeom` does not wait for torch or scanpy.
_MODULES = ["datasets", "geometry", "get", "ops", "pl", "pp", "tl"]
_EXPORTS = {
    "autoencoder": ["GeometricAutoencoder"],
    "neighbor": ["TSNE", "UMAP"],
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = [*_MODULES, *_HOME]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f".{name}", __name__)
    if name in _HOME:
        return getattr(import_module(f".{_HOME[name]}", __name__), name)
    raise AttributeError(f"scgeom has no {name!r}. It has: {', '.join(__all__)}.")


def __dir__() -> list[str]:
    return __all__
