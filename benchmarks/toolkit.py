"""Each method and affinity beside TorchDR's best CPU setting, and PaCMAP and PHATE beside their own packages.

TorchDR's full runs take an hour, so they are cached and give only its quality. It is timed over its first 100 steps
(20 if quadratic) against our whole run, so its ratios are lower bounds. `ONLY=toolkit:SNE,PCA,kang` picks rows.
"""

import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import torch

import scgeom

from .common import best_of, cached, capped, echo, table
from .data import load
from .yardsticks.scores import score

DATA = ["pbmc3k", "kang"]
QUADRATIC = ["SNE", "TSNE", "TSNEkhorn", "PHATE"]  # in TorchDR
METHODS = [*QUADRATIC, "InfoTSNE", "LargeVis", "UMAP", "PaCMAP", "PCA", "IncrementalPCA", "KernelPCA"]
AFFINITIES = {
    "NormalizedGaussianAffinity": {"sigma": 100.0},
    "NormalizedStudentAffinity": {},
    "SelfTuningAffinity": {},
    "MAGICAffinity": {},
    "EntropicAffinity": {"perplexity": 30},
    "UMAPAffinityIn": {"n_neighbors": 15},
    "SinkhornAffinity": {"eps": 20.0},
    "SymmetricEntropicAffinity": {"perplexity": 30},
    "DoublyStochasticQuadraticAffinity": {"eps": 100.0},
}
ITERATIVE = list(AFFINITIES)[-3:]
SPARSE = {"EntropicAffinity": 90, "UMAPAffinityIn": 14}


def quality(x, z):
    return {key: value for key, value in score(x, np.asarray(z)).items() if key in ("knn", "knn15")}


def peers_of(name, options):
    import pacmap
    import phate
    import torchdr

    if name == "KernelPCA":
        options = {"affinity": torchdr.NormalizedGaussianAffinity(500.0, zero_diag=False, normalization_dim=None)}
    options = options | {"n_components": 2, "device": "cpu", "random_state": 0}
    peers = {"torchdr": partial(getattr(torchdr, "PACMAP" if name == "PaCMAP" else name), **options)}
    own = {
        "PaCMAP": partial(pacmap.PaCMAP, random_state=0),
        "PHATE": partial(phate.PHATE, n_jobs=-1, random_state=0, verbose=0),
    }
    return peers | ({name.lower(): own[name]} if name in own else {})


def cases(names, sets=DATA):
    """Data, method, peer, the options of both, and whether the peer is quadratic at a size where 5 steps must do."""
    for data in sets:
        for name in names:
            same = {"UMAP": {"n_neighbors": 15, "min_dist": 0.1}}.get(name, {})
            for peer in peers_of(name, same) if (name, data) != ("KernelPCA", "kang") else ():  # TorchDR's is cubic
                short = name in QUADRATIC and peer == "torchdr" and data != "pbmc3k"
                yield data, name, peer, same | ({"max_iter": 5} if short else {}), short


def peer_quality(data, name, peer, options):
    x = load(data)[0]

    def run():
        try:
            return quality(x, peers_of(name, options)[peer]().fit_transform(x))
        except ValueError:  # TorchDR's SNE diverges on principal components
            return {"knn": np.nan, "knn15": np.nan}

    return cached(f"{peer}_{name}_{data}", run)


def methods(names, sets):
    rows = []
    for data, name, peer, options, short in cases(names, sets):
        x = load(data)[0]
        steps = {"max_iter": 20 if name in QUADRATIC else 100} if peer == "torchdr" and "PCA" not in name else {}
        make = peers_of(name, steps | options)[peer]
        if peer == "pacmap":
            make().fit_transform(x[:500])
        theirs, finished, _ = capped(lambda make=make, x=x: make().fit_transform(x), 45)
        own = {"affinity": scgeom.GaussianAffinity(500.0)} if name == "KernelPCA" else {}
        seconds, z = best_of(partial(getattr(scgeom, name)(**options, **own).fit_transform, x))
        rows.append({"data": data, "method": name + ", 5 steps" * short, "peer": peer, "seconds": seconds})
        rows[-1]["times faster"] = f"{'' if finished else '> '}{theirs / seconds:.2g}"
        if not short:
            ours, other = quality(x, z), peer_quality(data, name, peer, options)
            rows[-1] |= {key: f"{ours[key]:.3f} / {other[key]:.3f}" for key in ours}
        echo(rows[-1])
    table("Methods; quality is ours / the peer's", rows)


def affinities(names, sets):
    import torchdr

    rows = []
    for data in sets:
        x = torch.from_numpy(load(data)[0])
        for name in names:
            options = AFFINITIES[name] | ({"max_iter": 5} if name in ITERATIVE and len(x) > 5000 else {})
            limited = ({"max_iter": 100} if name in ITERATIVE else {}) | options
            kind = getattr(torchdr, name.removesuffix("In"))

            def theirs(kind=kind, options=limited, x=x, backends=[None, "faiss"][: 1 + (name in SPARSE)]):
                return min(best_of(partial(kind(**options, device="cpu", backend=b), x))[0] for b in backends)

            affinity = getattr(scgeom, name)(**limited)
            seconds = best_of(partial(affinity.sparse, x, SPARSE[name]) if name in SPARSE else partial(affinity, x))[0]
            peer = theirs()
            rows.append({"data": data, "affinity": name, "times faster": peer / seconds, "seconds": seconds})
            echo(rows[-1])
    table("Affinities", rows)


def memory():
    calls = {
        "exact TSNE": "sg.TSNE(max_iter=5, method='exact', keops=K).fit(x)",
        "AffinityMatcher": "sg.AffinityMatcher(max_iter=5, n_neighbors=90, keops=K).fit(x)",
        "SinkhornAffinity": "sg.SinkhornAffinity(1e3, max_iter=5, tol=1e-9, keops=K).lazy(x)",
    }
    start = "import scgeom as sg; from benchmarks import common, data; x = data.load('fashion50')[0][:50_000, :10]"
    rows = []
    for name, call in calls.items():
        rows.append({"call": name})
        for keops in (False, True):
            code = f"{start}; K = {keops}; {call}; print(common.memory())"
            peak = float(subprocess.check_output([sys.executable, "-W", "ignore", "-c", code]).split()[-1])
            rows[-1]["KeOps" if keops else "tiles"] = peak
        echo(rows[-1])
    table("Peak GB for 5 iterations on 50,000 cells of 10 features", rows)


def main(*only):
    warnings.simplefilter("ignore")
    for run, names in ((affinities, AFFINITIES), (methods, METHODS)):
        if chosen := [name for name in names if not only or name in only or run.__name__ in only]:
            run(chosen, [data for data in DATA if data in only] or DATA)
    if not only or "memory" in only:
        memory()
