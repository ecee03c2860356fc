"""kNN recall, t-SNE and UMAP beside their peers."""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial

import numpy as np
import torch
from sklearn.neighbors import NearestNeighbors

import scgeom
from scgeom.ops.search.knn import knn

from .common import CACHE, as_adata, best_of_three, echo, table, timed
from .data import load
from .search import INPUTS
from .yardsticks import peers
from .yardsticks.scores import score

DATA = ["pbmc3k", "kang", "fashion50"]
SHOWN = ["knn", "trust", "knn15"]
FRESH = {
    "scanpy": "from benchmarks.yardsticks import peers; peers.scanpy_umap(x)",
    "scgeom": "import anndata, scgeom; a = anndata.AnnData(obsm={'X_pca': x}); scgeom.pp.neighbors(a); "
    "scgeom.tl.umap_torch(a, progress=False)",
}


def recall():
    rows = []
    for name in ["kang", "fashion50", "mnist50", "fashion", "mnist"]:
        x = load(name)[0]
        sample = np.random.default_rng(1).choice(len(x), 1000, replace=False)
        rows.append({"data": name})
        for metric in ("euclidean", "cosine"):
            seconds, found = timed(knn, torch.from_numpy(x), 14, metric=metric)
            true = NearestNeighbors(n_neighbors=15, metric=metric).fit(x).kneighbors(x[sample])[1]
            hits = (found.indices.numpy()[sample, :, None] == true[:, None]).any(2).mean()
            rows[-1] |= {f"{metric} recall": hits, f"{metric} seconds": seconds}
        echo(rows[-1])
    table("14 nearest neighbours", rows)


def beside(peer, tool, slot, variants, names):
    """Either side gets the best of three runs if one takes under 10 s."""
    theirs, rows = getattr(peers, peer), []
    warm = np.random.default_rng(0).standard_normal((10_000, 20), np.float32)
    theirs(warm[: 250 if peer == "opentsne" else None]), tool(as_adata(warm), progress=False)
    for name in names:
        x = np.ascontiguousarray(INPUTS[name]() if name in INPUTS else load(name)[0], np.float32)
        scored = np.random.default_rng(0).permutation(len(x))[:2000]
        limit, z = best_of_three(partial(theirs, x))
        rows.append({"data": name, "method": peer, "seconds": limit, "times faster": 1})
        rows[-1] |= {key: value for key, value in score(x, z, scored).items() if key in SHOWN}
        echo(rows[-1])
        for label, options in variants.items():
            seconds, adata = best_of_three(partial(tool, as_adata(x), progress=False, copy=True, **options))
            rows.append({"data": name, "method": label, "seconds": seconds, "times faster": limit / seconds})
            rows[-1] |= {key: value for key, value in score(x, adata.obsm[slot], scored).items() if key in SHOWN}
            echo(rows[-1])
    table(tool.__name__, rows)


def threads():
    x = load("fashion50")[0]
    graph, rows = scgeom.pp.neighbors(as_adata(x), copy=True).obsp["connectivities"], []
    calls = {
        "search": partial(knn, torch.from_numpy(x), 14),
        "UMAP's layout": partial(scgeom.UMAP(progress=False).fit, x, graph=graph),
        "t-SNE's layout": partial(scgeom.TSNE(progress=False, max_iter=150).fit, x, graph=graph + graph @ graph / 50),
    }
    before = torch.get_num_threads()
    for name, call in calls.items():
        seconds = []
        for count in (1, 2):
            torch.set_num_threads(count)
            seconds.append(best_of_three(call)[0])
        rows.append({"call": name, "one thread": seconds[0], "two, times faster": seconds[0] / seconds[1]})
        echo(rows[-1])
    torch.set_num_threads(before)
    table("Threads, on fashion50", rows)


def compiling():
    code = (
        "import time, numpy, scgeom; x = numpy.random.default_rng(0).standard_normal((10_000, 8)); model = scgeom.{}"
        "(max_iter=9, progress=False); a = time.time(); model.fit(x); b = time.time(); model.fit(x); "
        "print(2 * b - a - time.time())"
    )
    rows = []
    for name in ("UMAP", "TSNE"):
        with tempfile.TemporaryDirectory() as empty:
            command, settings = [sys.executable, "-c", code.format(name)], os.environ | {"NUMBA_CACHE_DIR": empty}
            first, later = (float(subprocess.check_output(command, env=settings)) for _ in "ab")
        rows.append({"estimator": name, "first process ever": first, "later ones": later})
        echo(rows[-1])
    table("Seconds that a process' first fit takes beyond its second", rows)


def fresh_process():
    CACHE.mkdir(exist_ok=True)
    rows = []
    for name in ["kang", "fashion50"]:
        np.save(CACHE / "fresh.npy", load(name)[0])
        start = f"import numpy; x = numpy.load({str(CACHE / 'fresh.npy')!r}); "
        # The quicker of two runs, since the first ever also fills numba's cache.
        seconds = {
            who: min(
                timed(subprocess.run, [sys.executable, "-W", "ignore", "-c", start + code], check=True)[0] for _ in "ab"
            )
            for who, code in FRESH.items()
        }
        rows.append({"data": name} | seconds | {"times faster": seconds["scanpy"] / seconds["scgeom"]})
        echo(rows[-1])
    table("Neighbours and UMAP in a fresh process, in seconds", rows)


def umap():
    variants = {"without geometry": {"min_dist": 0.1, "geometry": False}, "with geometry": {"min_dist": 0.1}}
    beside("umap_new_layout", scgeom.tl.umap_torch, "X_umap", variants, [*DATA, "flow", "mnist50", "noisy"])


def tsne():
    beside("opentsne", scgeom.tl.tsne_torch, "X_tsne", {"with geometry": {}}, DATA)


def main(*only):
    warnings.simplefilter("ignore")
    for part in (umap, tsne, threads, compiling, fresh_process, recall):
        if not only or part.__name__ in only:
            part()
