"""tl.quality beside the yardstick, and the default map beside every rival."""

import numpy as np

import scgeom

from .autoencoder import baseline_quality
from .common import SEEDS, as_adata, cached, combine, echo, median_seconds, table, timed
from .data import load
from .yardsticks import peers
from .yardsticks.scores import score

DATA = ["pbmc3k", "paul", "worm", "kang"]
RIVALS = ["pca", "scanpy_umap", "umap_new_layout", "pacmap", "opentsne"]
BEST = {"knn": max, "trust": max, "spearman": max, "kl_0.1": min}


def speed():
    rows = []
    for name in ["pbmc3k", "kang", "fashion50"]:
        adata = as_adata(x := load(name)[0])
        adata.obsm["map"] = z = scgeom.UMAP().fit_transform(x)
        seconds, theirs = timed(score, x, z)
        ours = scgeom.tl.quality(adata, "map").iloc[0]
        mine = median_seconds(lambda adata=adata: scgeom.tl.quality(adata, "map"), 3)
        alone = median_seconds(lambda x=x, z=z: scgeom.quality.score(x, z), 3)
        gap = max(abs(ours[key] / value - 1) for key, value in theirs.items())
        rows.append(
            {
                "data": name,
                "seconds": mine,
                "times faster": seconds / mine,
                "on arrays": seconds / alone,
                "largest relative gap": gap,
            }
        )
        echo(rows[-1])
    table("tl.quality", rows)


def rivals():
    rows = []
    for name in DATA:
        x, labels = load(name)

        def measure(make, x=x, labels=labels):
            return scgeom.quality.score(x, np.asarray(make(x)), labels=labels)

        rivals = {peer: cached(f"{peer}_{name}_labelled", lambda p=peer: measure(getattr(peers, p))) for peer in RIVALS}
        rivals["paper_recipe"] = cached(f"paper_recipe_{name}", lambda x=x: baseline_quality(x))
        ours = combine(
            [measure(scgeom.GeometricAutoencoder(random_state=seed).fit_transform) for seed in SEEDS], np.median
        )
        bar = {key: best(row[key] for row in rivals.values()) for key, best in BEST.items()}
        bar |= {key: rivals["scanpy_umap"][key] for key in ("knn15", "knn_accuracy")}
        rows.append(echo({"data": name, "map": "best rival"} | bar))
        rows.append(echo({"data": name, "map": "tl.geom_ae"} | {key: ours[key] for key in bar}))
    table("The default map (median of 3 seeds); knn15 and accuracy are scanpy's UMAP's", rows)


def main(*only):
    for part in (speed, rivals):
        if not only or part.__name__ in only:
            part()
