"""New cells: from the same study beside sc.tl.ingest, and from another beside Symphony.

`python -m benchmarks ingest:speed` takes only the times beside Symphony.
"""

import warnings
from functools import partial

import numpy as np
import scanpy as sc
from scipy import sparse
from sklearn.metrics import roc_auc_score

import scgeom

from .common import best_of, echo, table, timed
from .data import read

COARSE = {
    "B Activated": "B",
    "CD4 Memory T": "CD4 T",
    "CD4 Naive T": "CD4 T",
    "T activated": "CD4 T",
    "CD14 Monocytes": "CD14 Mono",
    "FCGR3A Monocytes": "CD16 Mono",
    "Dendritic": "DC",
}
LINEAGES = {"Ery": "Ery", "MEP": "Ery", "Mk": "Mk", "GMP": "GMP", "DC": "DC", "Baso": "Baso", "Mo": "Mo", "Neu": "Neu"}
FEWEST_LEFT_OUT = 20  # cells of a type in the query


def blood():
    """(name, query, reference), with the types that both studies name in obs["type"]."""
    kang, pbmc = read("kang"), read("pbmc3k")
    pbmc = pbmc[pbmc.obs["cell_type"] != "Megakaryocytes"].copy()
    for adata in (kang, pbmc):
        adata.obs["type"] = [COARSE.get(name, name) for name in adata.obs["cell_type"]]
    control, stimulated = (kang[kang.obs["condition"] == name].copy() for name in ("control", "stimulated"))
    return [
        ("pbmc3k on control", pbmc, control),
        ("control on pbmc3k", control, pbmc),
        ("stimulated on control", stimulated, control),
    ]


def others():
    """The same for two organisms whose types form a continuum."""
    worm, paul, rng = read("worm"), read("paul"), np.random.default_rng(0)
    worm.obs["type"] = worm.obs["cell_type"].astype(str)
    murray = worm.obs["batch"].str.startswith("Murray")
    names = paul.obs["cell_type"].astype(str).str.lstrip("0123456789")
    paul.obs["type"] = names.map(LINEAGES).fillna("other")
    new = rng.random(paul.n_obs) < 0.5
    shifted = paul[new].copy()
    # Each gene is caught at a rate of its own, and a third as well on average.
    rates = (0.3 * rng.lognormal(0, 0.7, paul.n_vars)).clip(max=1)
    shifted.X = sparse.csr_matrix(rng.binomial(shifted.X.toarray().astype(int), rates).astype(np.float32))
    return [
        ("worm, Murray on Waterston", worm[murray].copy(), worm[~murray].copy()),
        ("paul, simulated shift", shifted, paul[~new].copy()),
    ]


def by_recipe(reference):
    return scgeom.pp.recipe_pbmc(reference, copy=True)


def by_scanpy(reference):
    """The usual analysis, which is also the one that Symphony asks for."""
    reference = logged(reference)
    sc.pp.highly_variable_genes(reference, n_top_genes=2000, subset=True)
    sc.pp.scale(reference, max_value=10)
    sc.pp.pca(reference, 30)
    return reference


def logged(adata):
    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


def ours(query, reference, basis="pca", **options):
    return scgeom.tl.ingest(query, reference, basis=basis, obs="type", copy=True, **options).obs


def for_symphony(reference):
    """Harmony on two arbitrary halves. Without it symphonypy 0.2.4 clusters the reference itself, and labels badly."""
    import symphonypy

    reference.obs["half"] = np.random.default_rng(0).choice(["a", "b"], reference.n_obs)
    symphonypy.pp.harmony_integrate(reference, "half", max_iter_harmony=2)
    return reference


def symphony(query, reference, place=False):
    """From counts to labels, on a reference from `for_symphony`."""
    import symphonypy

    query = logged(query)
    symphonypy.tl.map_embedding(query, reference)
    symphonypy.tl.transfer_labels_kNN(query, reference, "type", 20, query_labels="type_transferred")
    if place:
        query.obsm["X_umap"] = reference.uns["umap_model"].transform(query.obsm["X_pca_harmony"])
    return query.obs


def accuracy(obs):
    return np.mean(obs["type_transferred"].astype(str) == obs["type"].astype(str))


def labels():
    rows = []
    for name, query, counts in blood() + others():
        recipe, usual = by_recipe(counts), for_symphony(by_scanpy(counts))
        rows.append({"query": name, "Symphony": accuracy(symphony(query, usual))})
        for prepared, reference in (("scanpy", usual), ("recipe", recipe)):
            plain = ours(query, reference)
            rows[-1] |= {
                f"{prepared}": accuracy(plain),
                f"{prepared}, integrate": accuracy(ours(query, reference, integrate=True)),
                f"{prepared}, flagged": np.mean(plain["pca_novelty"] > 1),
            }
        echo(rows[-1])
    table("Accuracy of labels from another study, by how the reference was prepared", rows)


def left_out():
    for name, query, counts in blood() + others():
        sizes, rows = query.obs["type"].value_counts(), []
        for kind in sorted(sizes.index[sizes >= FEWEST_LEFT_OUT]):
            obs = ours(query, by_recipe(counts[counts.obs["type"] != kind]))
            absent = obs["type"] == kind
            rows.append(
                {
                    "left out": kind,
                    "AUROC": roc_auc_score(absent, obs["pca_novelty"]),
                    "median confidence": obs["type_confidence"][absent].median(),
                    "others flagged": np.mean(obs["pca_novelty"][~absent] > 1),
                }
            )
            echo(rows[-1])
        means = {key: np.mean([row[key] for row in rows]) for key in list(rows[0])[1:]}
        table(f"Each type left out of the reference: {name}", [*rows, {"left out": "mean"} | means])


def speed():
    """From counts, on the same reference. Symphony places cells by umap-learn's `transform`, which is timed apart."""
    import umap

    rows = []
    for name, query, counts in blood()[::2]:
        reference = for_symphony(by_scanpy(counts))
        # Few epochs make a poor map, but `transform` takes as long on it, with its own default number of epochs.
        model = umap.UMAP(n_epochs=11, init="pca", force_approximation_algorithm=True).fit(reference.obsm["X_pca"])
        model.n_epochs = None
        reference.obsm["X_umap"], reference.uns["umap_model"] = model.embedding_, model
        symphony(query[:100], reference, place=True)
        ours(query[:200], reference, "umap", integrate=True)
        seconds = best_of(partial(ours, query, reference, "umap", integrate=True))[0]
        to_labels, to_places = (best_of(partial(symphony, query, reference, place))[0] for place in (False, True))
        rows.append({"query": name, "tl.ingest": seconds, "Symphony to labels": to_labels, "to places": to_places})
        rows[-1] |= {"times faster, labels": to_labels / seconds, "times faster, places": to_places / seconds}
        echo(rows[-1])
    table("Seconds with integrate=True", rows)


def one_study():
    adata = read("kang")
    held = np.random.default_rng(0).random(adata.n_obs) < 0.2
    reference, query = adata[~held].copy(), adata[held].copy()
    truth, rows = query.obs.pop("cell_type").to_numpy(), []
    novel = {}
    for kind in reference.obs["cell_type"].cat.categories:
        without = reference[reference.obs["cell_type"] != kind].copy()
        scgeom.pp.recipe_pbmc(without)
        novelty = scgeom.tl.ingest(query, without, basis="pca", copy=True).obs["pca_novelty"]
        novel[kind] = roc_auc_score(truth == kind, novelty)
    table("AUROC of the novelty score for a type left out", [novel | {"mean": np.mean(list(novel.values()))}])

    theirs, their_query = reference.copy(), query.copy()
    for adata in (theirs, their_query):
        sc.pp.normalize_total(adata, target_sum=1e4)
        sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(theirs, n_top_genes=2000, subset=True)
    their_query = their_query[:, theirs.var_names].copy()
    sc.pp.pca(theirs)
    # scanpy 1.11 cannot use pynndescent 0.8's result from 8,192 cells up.
    sc.pp.neighbors(theirs, transformer="sklearn")
    import pynndescent

    # Nor does its ingest run without this. With umap-learn 0.6 it can place cells only by PCA, its quicker way.
    pynndescent.NNDescent = partial(pynndescent.NNDescent, n_search_trees=1)
    sc.tl.ingest(their_query[:200].copy(), theirs, obs="cell_type", embedding_method="pca")
    seconds = timed(sc.tl.ingest, their_query, theirs, obs="cell_type", embedding_method="pca")[0]
    rows.append(
        {
            "method": "sc.tl.ingest",
            "accuracy": np.mean(their_query.obs["cell_type"].to_numpy() == truth),
            "seconds": seconds,
        }
    )
    scgeom.pp.recipe_pbmc(reference)
    scgeom.tl.geom_ae(reference, progress=False)
    scgeom.tl.umap_torch(reference, progress=False)
    for basis in ("geom_ae", "umap"):
        ours, result = timed(scgeom.tl.ingest, query, reference, basis=basis, obs="cell_type", copy=True)
        accuracy = np.mean(result.obs["cell_type"].to_numpy() == truth)
        rows.append(
            {"method": f"tl.ingest on {basis}", "accuracy": accuracy, "seconds": ours, "times faster": seconds / ours}
        )
    table("20% of kang held out", rows)


def main(*only):
    warnings.simplefilter("ignore")
    for part in (one_study, labels, left_out, speed):
        if not only or part.__name__ in only:
            part()
