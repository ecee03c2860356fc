"""The comparison of Nazari, Damrich & Hamprecht (2023), on their images and on our cells.

Each fit is kept in benchmarks/cache, so a run resumes where it stopped. `ONLY=paper:mnist` picks data sets.
"""

import warnings

import numpy as np
import pandas as pd

import scgeom
from scgeom.geometry.indicatrix import nodes_in_hull

from .common import CACHE, as_adata, echo, table, timed
from .data import load, read
from .yardsticks import paper_recipe, peers

CELLS, PICTURES = ["kang", "pbmc3k", "paul", "worm"], ["mnist", "fashion"]
PAPER = {"Geom AE": "geometric", "Vanilla AE": "vanilla", "Topo AE": "topological", "UMAP AE": "umap"}
OTHERS = {"UMAP": lambda: scgeom.UMAP(min_dist=0.1), "t-SNE": scgeom.TSNE, "PCA": scgeom.PCA}
DEFAULT = "default tl.geom_ae"
SHOWN = ["kl_0.1", "knn", "trust", "stress_fit", "spearman", "kl_100", "mse", "condition"]


def estimator(name, method):
    if method in OTHERS:
        return OTHERS[method]()
    if method == DEFAULT:
        return scgeom.GeometricAutoencoder()
    options = {"preset": "paper", "variant": PAPER[method.removeprefix("Conv ")]}
    if name in PICTURES and method != "Geom AE":
        options["n_epochs"] = 30
    if method.startswith("Conv "):
        options |= dict(zip(["encoder", "decoder"], scgeom.convolutional_pair()), n_epochs=5)
    return scgeom.GeometricAutoencoder(**options)


def condition_number(model, z):
    """The mean over a 100 x 100 grid in the map's hull."""
    nodes = nodes_in_hull(z / np.ptp(z, axis=0), 0.01) * np.ptp(z, axis=0)
    return float(scgeom.geometry.anisotropy(model.decoder_.metric(nodes)).square().mean())


def fit(name, method):
    x = load(name)[0]
    if method == "densMAP":
        return {"z": peers.densmap(x)}
    model = estimator(name, method)
    result = {"z": (z := model.fit_transform(x))}
    if hasattr(model, "inverse_transform"):
        rows = slice(-10_000, None)
        result["mse"] = np.square(model.inverse_transform(z[rows]) - x[rows]).mean()
        result["condition"] = condition_number(model, z) if hasattr(model, "decoder_") else 1
    return result


def fitted(name, method):
    path = CACHE / f"map_{name}_{method.replace(' ', '_')}.npz"
    if not path.exists():
        seconds, result = timed(fit, name, method)
        echo({"data": name, "method": method, "seconds": seconds})
        CACHE.mkdir(exist_ok=True)
        np.savez(path.with_suffix(".part.npz"), **result)
        path.with_suffix(".part.npz").rename(path)
    return dict(np.load(path))


def methods_for(name):
    return [*PAPER, *OTHERS, DEFAULT, *["Conv Geom AE", "Conv Vanilla AE"] * (name in PICTURES)]


def compare(name):
    fits = {method: fitted(name, method) for method in methods_for(name)}
    rows = np.arange(60_000, 70_000) if name in PICTURES else None
    scored = scgeom.quality.score_maps(load(name)[0], [fit.pop("z") for fit in fits.values()], rows, all_cells=False)
    scores = {
        method: result.metrics | {k: float(v) for k, v in fits[method].items()} for method, result in zip(fits, scored)
    }
    table(name, [{"method": method} | {key: row.get(key, "") for key in SHOWN} for method, row in scores.items()])
    return scores


def ranks(scores):
    rows = []
    for first in ("Geom AE", DEFAULT):
        seven = [first, *list(PAPER)[1:], *OTHERS]
        each = {name: scgeom.quality.mean_rank([by_method[m] for m in seven]) for name, by_method in scores.items()}
        rows.append({"in first place": first} | {name: rank[0] for name, rank in each.items()})
        rows[-1] |= dict(zip(["mean", *seven[1:]], np.mean(list(each.values()), axis=0)))
    table("Mean rank among seven methods, and the others' means", rows)


def with_maps(name, methods):
    x, labels = load(name)
    adata = as_adata(x)
    adata.obs["label"] = read(name).obs["cell_type"].array if name in CELLS else pd.Categorical(labels)
    adata.obsm.update({method: fitted(name, method)["z"] for method in methods})
    return adata


def with_labels(name):
    methods = [DEFAULT, "Geom AE", "Vanilla AE", "Topo AE", "UMAP", "t-SNE", "densMAP"]
    quality = scgeom.tl.quality(with_maps(name, methods), methods, labels="label")
    table(f"{name}, with labels", quality.drop(columns=["stress", "kl_100"]).reset_index().to_dict("records"))


def epoch_time():
    rows = []
    for name in ("kang", "mnist"):
        x = load(name)[0][:25_000]
        paper_recipe.fit(x[:250], epochs=1)
        theirs = timed(paper_recipe.fit, x, epochs=4)[0] - timed(paper_recipe.fit, x, epochs=1)[0]
        once, more = (timed(scgeom.GeometricAutoencoder(preset="paper", n_epochs=n).fit, x)[0] for n in (1, 4))
        rows.append({"data": name, "share of the baseline's time": (more - once) / theirs})
        echo(rows[-1])
    table('An epoch of preset="paper"', rows)


def main(*only):
    warnings.simplefilter("ignore")
    if only == ("epoch",):
        return epoch_time()
    scores = {name: compare(name) for name in only or [*CELLS, *PICTURES]}
    ranks(scores)
    if "kang" in scores:
        with_labels("kang")
    return None if only else epoch_time()
