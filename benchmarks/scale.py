"""A million synthetic cells. Each call runs in a process of its own, for its peak memory.

The cells are upsampled from fashion50, with one in a thousand replaced by a type of their own.
"""

import json
import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

import scgeom

from .common import CACHE, as_adata, cached, echo, memory, table, timed
from .data import load, read
from .yardsticks import peers as peer_maps
from .yardsticks import simulations
from .yardsticks.scores import scored_rows

TOOLS = {"geom_ae": {}, "umap_torch": {"min_dist": 0.1}, "tsne_torch": {}}
MILLION = 10**6


def cells(n):
    """Every thousandth row is of the rare type: one group, moved by a typical distance between two groups."""
    path = CACHE / "million.npy"
    if not path.exists():
        x, labels = load("fashion50")
        tiled, rng = simulations.upsampled(x, MILLION), np.random.default_rng(0)
        direction = rng.standard_normal(50)
        tiled[::1000] = x[labels == 1][:1000] + 10 * direction / np.linalg.norm(direction)
        CACHE.mkdir(exist_ok=True)
        np.save(path, tiled)
    return np.array(np.load(path, mmap_mode="r")[:n])


def one_map(name, n):
    x = cells(int(n))
    if name in TOOLS:
        adata = as_adata(x)
        seconds = timed(getattr(scgeom.tl, name), adata, key_added="map", progress=False, **TOOLS[name])[0]
        z = adata.obsm["map"]
    else:
        getattr(peer_maps, name)(x[: 250 if name == "opentsne" else 9000])
        seconds, z = timed(getattr(peer_maps, name), x)
    result = {"seconds": seconds, "peak GB": memory()}
    rows = scored_rows(len(x))
    quality = scgeom.quality.score(x[rows], z[rows])
    rare = (KDTree(z).query(z[::1000], 11)[1][:, 1:] % 1000 == 0).mean()
    return result | {key: quality[key] for key in ("knn", "trust")} | {"rare type's neighbours of its kind": rare}


def write_counts(path):
    """kang's 3,000 commonest genes, each cell drawn again 74 times, sorted by condition."""
    import anndata as ad
    import h5py

    kang, rng = read("kang"), np.random.default_rng(0)
    x = kang.X[kang.obs["condition"].argsort().to_numpy()][:, np.sort(np.argsort(-kang.X.getnnz(0))[:3000])]
    source = np.arange(MILLION) * x.shape[0] // MILLION
    ad.AnnData(shape=(MILLION, 3000)).write_h5ad(path)
    with h5py.File(path, "a") as file:
        empty = sparse.csr_matrix((0, 3000), dtype=np.float32)
        empty.indptr = empty.indptr.astype(np.int64)
        ad.io.write_elem(file, "X", empty, dataset_kwargs={"chunks": (2**16,)})
        for rows in np.array_split(source, 50):
            part = x[rows]
            part.data = rng.poisson(part.data).astype(np.float32)
            part.eliminate_zeros()
            ad.io.sparse_dataset(file["X"]).append(part)


def from_disk(backed):
    import anndata as ad

    adata = ad.read_h5ad(CACHE / "counts.h5ad", backed="r" if backed == "yes" else None)
    result = {"backed": backed, "recipe seconds": timed(scgeom.pp.recipe_pbmc, adata)[0]}
    np.save(CACHE / f"pcs_{backed}.npy", adata.obsm["X_pca"][::100])
    if backed == "yes":
        result["geom_ae seconds"] = timed(scgeom.tl.geom_ae, adata, progress=False)[0]
    return result | {"peak GB": memory()}


def plots():
    """Drawn and saved as PDF."""
    import scanpy as sc

    adata, rows, path = as_adata(cells(MILLION)), [], CACHE / "plot.pdf"
    scgeom.tl.geom_ae(adata, progress=False)
    adata.obs["group"] = pd.cut(adata.obsm["X_pca"][:, 2], 10, labels=list("abcdefghij"))
    calls = {"sc.pl.embedding": partial(sc.pl.embedding, color="group")}
    calls |= {name: partial(getattr(scgeom.pl, name), color="group") for name in ("embedding", "indicatrices")}
    for name, call in (calls | {"det_heatmap": scgeom.pl.det_heatmap}).items():
        seconds = timed(lambda call=call: call(adata, "X_geom_ae", return_fig=True).savefig(path, dpi=300))[0]
        rows.append({"plot": name, "seconds": seconds, "MB": path.stat().st_size / 1e6})
        echo(rows[-1])
    table("A million cells, drawn and saved as PDF at 300 dpi", rows)


def in_own_process(*arguments):
    return json.loads(
        subprocess.check_output([sys.executable, "-m", "benchmarks.scale", *map(str, arguments)]).splitlines()[-1]
    )


def ours():
    cells(1)
    runs = [("geom_ae", 70_000), *((name, n) for name in TOOLS for n in (100_000, MILLION)), ("tsne_torch", 300_000)]
    table("scgeom", [echo({"call": name, "cells": n} | in_own_process("one_map", name, n)) for name, n in runs])


def peers():
    runs = [("umap_new_layout", MILLION), ("opentsne", 300_000)]
    table(
        "Peers",
        [
            echo({"call": p, "cells": n} | cached(f"{p}_{n}", lambda p=p, n=n: in_own_process("one_map", p, n)))
            for p, n in runs
        ],
    )


def disk():
    if not (CACHE / "counts.h5ad").exists():
        write_counts(CACHE / "counts.h5ad")
    rows = [echo(in_own_process("from_disk", backed)) for backed in ("yes", "no")]
    rows[0]["largest gap in the PCs"] = np.abs(np.load(CACHE / "pcs_yes.npy") - np.load(CACHE / "pcs_no.npy")).max()
    table("A million cells of sparse counts", rows)


def main(*only):
    for part in (ours, peers, disk, plots):
        if not only or part.__name__ in only:
            part()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:]), default=float))
