"""Every part of the engine on a device, against the CPU. For `make gpu-check`, and for the tests' pretend GPU."""

from functools import partial

import numpy as np
import torch
from sklearn.manifold import trustworthiness

import scgeom as sg
from scgeom.geometry.fit import fit_decoder
from scgeom.ops.search.knn import knn


def synthetic(n):
    """Twenty noisy curved sheets in 50 dimensions."""
    rng = np.random.default_rng(0)
    group, sheet = rng.integers(20, size=n), rng.standard_normal((n, 3))
    bent = np.sin(sheet @ rng.standard_normal((3, 50)) / 2 + rng.uniform(0, 6, (20, 50))[group])
    return (bent + 0.2 * rng.standard_normal((n, 50))).astype(np.float32)


X = synthetic(240)
ESTIMATORS = [
    *(sg.GeometricAutoencoder(n_epochs=12, variant=name) for name in ("geometric", "isometric", "topological", "umap")),
    sg.GeometricAutoencoder(preset="paper", n_epochs=6, output_metric=np.eye(50)),
    *(kind(max_iter=18) for kind in (sg.UMAP, sg.InfoTSNE, sg.LargeVis, sg.PaCMAP, sg.PHATE)),
    *(kind(max_iter=18, method="fft") for kind in (sg.TSNE, sg.SNE, sg.TSNEkhorn)),
    sg.TSNE(max_iter=18, method="exact"),
    sg.AffinityMatcher(max_iter=3),
    sg.AffinityMatcher(max_iter=3, n_neighbors=100),
    sg.KernelPCA(),
]


def check_estimator(estimator, device):
    estimator.set_params(**{name: False for name in ["progress"] if name in estimator.get_params()})
    expected = estimator.set_params(device="cpu").fit_transform(X)
    z = estimator.set_params(device=device).fit_transform(torch.from_numpy(X).to(device))
    assert z.device.type == torch.device(device).type
    assert abs(trustworthiness(X, z.cpu().numpy()) - trustworthiness(X, expected)) < 0.03
    if hasattr(type(estimator), "transform"):
        np.testing.assert_allclose(estimator.transform(X[:5]), z[:5].cpu(), atol=1e-2 * np.ptp(expected))


def check_affinity(kind, device):
    options = {name: 10.0 for name in ("eps", "sigma") if name in kind().get_params()}

    def forms(affinity):
        return affinity(X), affinity.lazy(X).sum(0).cpu().numpy(), affinity.sparse(X, 100).toarray()

    for found, expected in zip(forms(kind(**options, device=device)), forms(kind(**options, device="cpu"))):
        np.testing.assert_allclose(found, expected, rtol=2e-2, atol=1e-3 * np.abs(expected).max())


def check_decoder(device):
    where = torch.device(device)
    decoder = fit_decoder(X[:, :2], X, np.random.default_rng(0)).decoder
    found, expected = (each.examine(X[:, :2], X) for each in (decoder.to(where), decoder))
    assert decoder.device.type == "cpu" and found.variance_explained > 0.05
    np.testing.assert_allclose(found.logdet, expected.logdet, atol=1e-3)


def check_search(device):
    x = torch.from_numpy(synthetic(9000))
    expected = knn(x, 5, exact=True).indices
    for found in (knn(x.to(device), 5), knn(x, 5, device=torch.device(device))):
        assert (found.indices.cpu() == expected).float().mean() > 0.95


AFFINITIES = [name for name in sg.affinity.__all__ if name not in ("Affinity", "LogAffinity")]
CHECKS = {
    **{f"{type(model).__name__} {number}": partial(check_estimator, model) for number, model in enumerate(ESTIMATORS)},
    **{name: partial(check_affinity, getattr(sg, name)) for name in AFFINITIES},
    "decoder": check_decoder,
    "search": check_search,
}
