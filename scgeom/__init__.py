"""Single-cell maps whose sizes you can trust, and a way to see where any other map lies."""

import gc
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import datasets, geometry, get, pl, pp, quality, tl  # noqa: F401
    from .affinity import *  # noqa: F403
    from .autoencoder import *  # noqa: F403
    from .base import *  # noqa: F403
    from .neighbor import *  # noqa: F403
    from .ops.runtime.ranks import distributed  # noqa: F401
    from .spectral import *  # noqa: F403

__version__ = "0.2.0"

# Everything loads on first use, so that `import scgeom` does not wait for torch or scanpy.
_MODULES = ["affinity", "datasets", "geometry", "get", "neighbor", "ops", "pl", "pp", "quality", "tl"]
_EXPORTS = {
    "affinity": """Affinity LogAffinity GaussianAffinity StudentAffinity ScalarProductAffinity
        NormalizedGaussianAffinity NormalizedStudentAffinity SinkhornAffinity DoublyStochasticQuadraticAffinity
        EntropicAffinity SymmetricEntropicAffinity SelfTuningAffinity MAGICAffinity UMAPAffinityIn UMAPAffinityOut""",
    "autoencoder": "GeometricAutoencoder Term convolutional_pair geometric_regularizer",
    "base": "DRModule",
    "neighbor": "AffinityMatcher NeighborEmbedding SNE TSNE TSNEkhorn InfoTSNE UMAP LargeVis PaCMAP",
    "ops.runtime.ranks": "distributed",
    "spectral": "PCA IncrementalPCA KernelPCA PHATE",
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = [*_MODULES, *_HOME]


def _load(module: str) -> Any:
    """Importing torch makes a million objects and no garbage; collecting meanwhile takes a fifth of the time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return import_module(f".{module}", __name__)
    finally:
        if collecting:
            gc.enable()


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return _load(name)
    if name in _HOME:
        return getattr(_load(_HOME[name]), name)
    raise AttributeError(f"scgeom has no {name!r}. It has: {', '.join(__all__)}.")


def __dir__() -> list[str]:
    return __all__
