"""kNN recall, t-SNE and UMAP beside their peers."""

import subprocess
import sys
import warnings

import numpy as np
import torch
from sklearn.neighbors import NearestNeighbors

import scgeom
from scgeom.ops.search.knn import knn

from .common import CACHE, REFERENCE, as_adata, load, score, table, timed, yardstick

DATA = ["pbmc3k", "kang", "fashion50"]
SHOWN = ["knn", "trust", "knn15"]
FRESH = {
    "scanpy": f"sys.path.append({str(REFERENCE / 'tools')!r}); import peers; peers.scanpy_umap(x)",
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
    table("14 nearest neighbours", rows)


def beside(peer, tool, slot, variants):
    peers, rows = yardstick("peers"), []
    tool(as_adata(load("worm")[0]), progress=False)
    for name in DATA:
        x = load(name)[0]
        theirs = peers.run(peer, x)
        rows.append({"data": name, "method": peer, "seconds": theirs["seconds"], "times faster": 1})
        rows[-1] |= {key: theirs[key] for key in SHOWN}
        for label, options in variants.items():
            adata = as_adata(x)
            seconds, _ = timed(tool, adata, progress=False, **options)
            rows.append(
                {"data": name, "method": label, "seconds": seconds, "times faster": theirs["seconds"] / seconds}
            )
            rows[-1] |= {key: value for key, value in score(x, adata.obsm[slot]).items() if key in SHOWN}
    table(tool.__name__, rows)


def fresh_process():
    CACHE.mkdir(exist_ok=True)
    rows = []
    for name in ["kang", "fashion50"]:
        np.save(CACHE / "fresh.npy", load(name)[0])
        start = f"import sys, numpy; x = numpy.load({str(CACHE / 'fresh.npy')!r}); "
        # The quicker of two runs, since the first ever also fills numba's cache.
        seconds = {
            who: min(
                timed(subprocess.run, [sys.executable, "-W", "ignore", "-c", start + code], check=True)[0] for _ in "ab"
            )
            for who, code in FRESH.items()
        }
        rows.append({"data": name} | seconds | {"times faster": seconds["scanpy"] / seconds["scgeom"]})
    table("Neighbours and UMAP in a fresh process, in seconds", rows)


def umap():
    variants = {"without geometry": {"min_dist": 0.1, "geometry": False}, "with geometry": {"min_dist": 0.1}}
    beside("umap_new_layout", scgeom.tl.umap_torch, "X_umap", variants)


def tsne():
    beside("opentsne", scgeom.tl.tsne_torch, "X_tsne", {"with geometry": {}})


def main(*only):
    warnings.simplefilter("ignore")
    for part in (umap, tsne, fresh_process, recall):
        if not only or part.__name__ in only:
            part()
