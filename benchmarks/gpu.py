"""Run the engine on a GPU, and compare it with the CPU. Needs only torch, NumPy, SciPy, scikit-learn and tqdm.

python -m benchmarks.gpu [device [cells]]
"""

import sys

import numpy as np
import torch
from sklearn.manifold import trustworthiness

import scgeom

from .common import table, timed

ESTIMATORS = ["GeometricAutoencoder", "UMAP", "TSNE"]


def synthetic(n):
    """Twenty noisy curved sheets in 50 dimensions."""
    rng = np.random.default_rng(0)
    group, sheet = rng.integers(20, size=n), rng.standard_normal((n, 3))
    bent = np.sin(sheet @ rng.standard_normal((3, 50)) / 2 + rng.uniform(0, 6, (20, 50))[group])
    return (bent + 0.2 * rng.standard_normal((n, 50))).astype(np.float32)


def main(device="cuda", n=70_000):
    x, rows = synthetic(int(n)), []
    for name in ESTIMATORS:
        row = {"estimator": name}
        for label, where in (("cpu", "cpu"), ("device", device)):
            getattr(scgeom, name)(device=where).fit(x[:500])
            row[f"{label} seconds"], z = timed(getattr(scgeom, name)(device=where).fit_transform, x)
            row[f"{label} trust"] = trustworthiness(x[:2000], z[:2000], n_neighbors=15)
        again = getattr(scgeom, name)(device=device).fit_transform(torch.from_numpy(x).to(device))
        row["repeatable"] = again.device.type == torch.device(device).type and np.array_equal(again.cpu(), z)
        rows.append(row)
    table(f"{n} synthetic cells on {device}", rows)
    failed = [
        row["estimator"] for row in rows if row["device trust"] < row["cpu trust"] - 0.01 or not row["repeatable"]
    ]
    sys.exit(f"Differs from the CPU, or from itself: {failed}" if failed else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
