"""tl.geom_ae beside the paper's recipe written the obvious way."""

import numpy as np

import scgeom

from .common import SEEDS, as_adata, busy_core, cached, combine, echo, median_seconds, table, timed
from .data import load
from .yardsticks.paper_recipe import fit
from .yardsticks.scores import score

DATA = ["pbmc3k", "paul", "worm", "kang", "fashion50"]
SHOWN = ["knn", "trust", "spearman", "kl_0.1", "knn15", "var", "anisotropy", "held_mse", "held_var"]


def split(x):
    order = np.random.default_rng(0).permutation(len(x))
    return x[order[len(x) // 10 :]], x[order[: len(x) // 10]]


def baseline_quality(x):
    z, logdet, _ = fit(x)
    train, held = split(x)
    _, held_logdet, held_mse = fit(train, held_out=held)
    return score(x, z) | {"var": logdet.var(), "held_mse": held_mse, "held_var": held_logdet.var()}


def baseline_seconds(x):
    """100 epochs, from the time of about 500 steps. The difference of two runs leaves out its set-up."""
    epochs = max(1, 50_000 // len(x))
    fit(x[:250], epochs=1)
    return (timed(fit, x, epochs=epochs)[0] - timed(fit, x, epochs=0)[0]) * 100 / epochs


def ours(x, seed):
    adata = as_adata(x)
    scgeom.tl.geom_ae(adata, random_state=seed, progress=False)
    train, held = split(x)
    model = scgeom.GeometricAutoencoder(random_state=seed, progress=False).fit(train)
    unseen = model.decoder_.examine(model.transform(held), held)
    return score(x, adata.obsm["X_geom_ae"]) | {
        "var": adata.obs["geom_ae_logdet"].var(),
        "anisotropy": adata.obs["geom_ae_anisotropy"].median(),
        "held_mse": np.mean(unseen.residual**2) / x.shape[1],
        "held_var": unseen.logdet.var(),
    }


def speed():
    """Both sides in turn, three times: a shared machine's speed drifts within a minute."""
    rows = []
    for name in ["pbmc3k", "kang", "fashion50"]:
        x = load(name)[0]
        ratios = [baseline_seconds(x) / timed(scgeom.tl.geom_ae, as_adata(x), progress=False)[0] for _ in SEEDS]
        rows.append({"data": name, "times faster": np.median(ratios), "lowest": min(ratios), "highest": max(ratios)})
        echo(rows[-1])
    table("tl.geom_ae beside the paper's recipe", rows)


def main(*only):
    scgeom.tl.geom_ae(as_adata(load("worm")[0]), n_epochs=1)
    speed()
    if only:
        return
    rows = []
    for name in DATA:
        x = load(name)[0]
        theirs = cached(f"paper_recipe_{name}", lambda x=x: baseline_quality(x))
        for method, scores in (("paper_recipe", theirs), ("tl.geom_ae", combine([ours(x, seed) for seed in SEEDS]))):
            rows.append({"data": name, "method": method} | {key: scores.get(key, "") for key in SHOWN})
            echo(rows[-1])
    table("The autoencoder", rows)

    adata = as_adata(load("pbmc3k")[0])
    alone = median_seconds(lambda: scgeom.tl.geom_ae(adata), 3)
    with busy_core():
        beside = median_seconds(lambda: scgeom.tl.geom_ae(adata), 3)
    table("Beside a process that keeps one core busy", [{"data": "pbmc3k", "times slower": beside / alone}])
