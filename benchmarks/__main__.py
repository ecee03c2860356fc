import sys
from importlib import import_module

NAMES = [
    "everything",
    "autoencoder",
    "true_sizes",
    "earth",
    "interface",
    "neighbors",
    "search",
    "geometry",
    "toolkit",
    "quality",
    "paper",
    "artefacts",
    "questions",
    "ingest",
    "heterogeneity",
    "paths",
    "scale",
    "pictures",
]

for choice in sys.argv[1:] or NAMES:
    name, _, parts = choice.partition(":")
    if name not in NAMES:
        sys.exit(f"There is no benchmark {name!r}. Choose from: {', '.join(NAMES)}.")
    import_module(f"benchmarks.{name}").main(*filter(None, parts.split(",")))
