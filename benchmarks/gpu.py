"""Check and time the engine on a GPU, beside the CPU. Needs only torch, NumPy, SciPy and scikit-learn.

python -m benchmarks.gpu [device [cells ...]]
"""

import sys
import traceback

import numpy as np
from sklearn.manifold import trustworthiness

import scgeom

from .agreement import CHECKS, synthetic
from .common import echo, table, timed

MOST_ON_CPU = 100_000


def failures(device):
    for name, check in CHECKS.items():
        try:
            check(device)
        except Exception:
            traceback.print_exc()
            yield name


def timing(name, x, device):
    row = {"estimator": name, "cells": len(x)}
    for label, where in [("cpu", "cpu")] * (len(x) <= MOST_ON_CPU) + [("device", device)]:
        model = getattr(scgeom, name)(device=where, progress=False)
        model.fit(x[:500])
        row[f"{label} seconds"], z = timed(model.fit_transform, x)
        row[f"{label} trust"] = trustworthiness(x[:2000], z[:2000], n_neighbors=15)
    return row | {"repeatable": np.array_equal(model.fit_transform(x), z)}


def main(device="cuda", *sizes):
    scgeom.PCA(device=device).fit(synthetic(9))  # stops here if there is no such device
    failed = list(failures(device))
    for n in sizes or (70_000, 1_000_000):
        rows = [echo(timing(name, synthetic(int(n)), device)) for name in ("GeometricAutoencoder", "UMAP", "TSNE")]
        table(f"Synthetic cells on {device}", rows)
        worse = [row for row in rows if row["device trust"] < row.get("cpu trust", 0.9) - 0.01 or not row["repeatable"]]
        failed += [f"{row['estimator']} on {n} cells" for row in worse]
    sys.exit(f"Differs from the CPU, or from itself: {failed}" if failed else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
