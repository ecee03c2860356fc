"""Planted faults must be found, sound data must pass, and each fix must mend.

`artefacts:causes,paul,doublets` picks parts (sound, faults, causes, real, speed), data and kinds. "quick" leaves out
the dense forms, and all but the first strength of each fault.
"""

import warnings

import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse

import scgeom

from .causes import CAUSES
from .common import echo, table, timed
from .data import COUNTS, read
from .faults import FAULTS, SOUND, recipe


def problems(adata):
    found = scgeom.tl.artefacts(adata)
    return found[found["severity"] == "problem"]


def finished(adata, *, dense):
    """As a user would hand it over: with a PCA, in either form, and without its history."""
    if "X_pca" not in adata.obsm:
        squares = adata.X.multiply(adata.X) if sparse.issparse(adata.X) else adata.X**2
        spread = np.asarray(squares.mean(0)).ravel() - np.asarray(adata.X.mean(0)).ravel() ** 2
        if "highly_variable" not in adata.var:
            adata.var["highly_variable"] = spread >= np.sort(spread)[-min(1000, adata.n_vars)]
        x = adata.X[:, adata.var["highly_variable"].to_numpy()]
        adata.obsm["X_pca"] = scgeom.PCA(min(30, adata.n_vars - 1)).fit_transform(x)
    adata.uns.clear()
    if dense and sparse.issparse(adata.X):
        adata.X = adata.X.toarray()
    return adata


def trial(kind, adata):
    found = problems(adata)
    result = {"found": kind in set(found["kind"]) and len(found) <= 2, "others": sorted(set(found["kind"]) - {kind})}
    if result["found"] and "planted" in adata.obs:
        flagged, planted = adata.obs[f"artefact_{kind}"], adata.obs["planted"]
        result |= {"precision": planted[flagged].mean(), "recall": flagged[planted].mean()}
    if result["found"] and not (fix := found.set_index("kind").loc[[kind], "fix"].iloc[0]).startswith("#"):
        exec(fix, names := {"adata": adata, "scgeom": scgeom, "sc": sc})
        result["mended"] = kind not in set(problems(names["adata"])["kind"])
    return result


def chosen(names, only):
    return [name for name in names if name in only] or list(names)


def count_sets(only):
    for name in chosen(COUNTS, only):
        counts = read(name)
        sc.pp.filter_genes(counts, min_cells=10)
        yield name, counts


def fewer(counts):
    return counts[:: -(-counts.n_obs // 3000)].copy()


def cause_trial(kind, adata, *, mend):
    found = scgeom.tl.artefacts(adata).set_index("kind")
    others = sorted(set(found.index[found["severity"] == "problem"]) - {kind})
    result = {"named": kind in found.index and len(others) <= 1, "other problems": others}
    if kind in found.index:
        result["severity"] = found.loc[kind, "severity"]
        if "planted" in adata.obs:
            flagged, planted = adata.obs[f"artefact_{kind}"], adata.obs["planted"]
            result |= {"precision": planted[flagged].mean(), "recall": flagged[planted].mean()}
        if mend:
            exec(found.loc[kind, "fix"], names := {"adata": adata, "scgeom": scgeom, "sc": sc})
            result["mended"] = kind not in set(scgeom.tl.artefacts(names["adata"])["kind"])
    return result


def causes(only):
    for name, counts in count_sets(only):
        counts, rows = fewer(counts), []
        counts.obs = counts.obs[["cell_type"]]
        for kind in chosen(CAUSES, only):
            for strength, plant in CAUSES[kind].items():
                if (adata := plant(counts.copy())) is not None:
                    rows.append(
                        {"kind": kind, "strength": strength} | cause_trial(kind, adata, mend="quick" not in only)
                    )
                    echo(rows[-1])
        table(f"Planted causes in {name}: {sum(row['named'] for row in rows)} of {len(rows)} are named", rows)


def real():
    sets = {name: recipe(counts) for name, counts in count_sets(("kang", "worm"))}
    sets["cell lines"] = read("cell_lines")
    for name, adata in sets.items():
        table(name, scgeom.tl.artefacts(adata)[:-1][["kind", "severity", "evidence"]].to_dict("records"))


def accuracy(only, parts):
    trials, alarms = [], []
    for name, counts in count_sets(only):
        for pipeline, run in SOUND.items() if "sound" in parts else ():
            found = problems(finished(run(counts.copy()), dense=False))
            alarms.append(
                {"data": name, "pipeline": pipeline, "problems": list(found["kind"] + ": " + found["evidence"])}
            )
            echo(alarms[-1])
        counts = fewer(counts)
        for kind in chosen(FAULTS, only) if "faults" in parts else ():
            for strength, plant in list(FAULTS[kind].items())[: 1 if "quick" in only else None]:
                adata = finished(plant(counts.copy()), dense=False)
                for dense in (False, True)[: 1 + ("quick" not in only)]:
                    trials.append(
                        {"data": name, "kind": kind, "strength": strength}
                        | trial(kind, finished(adata.copy(), dense=dense))
                    )
                    echo(trials[-1])
    for name in ("flow", "cell_lines"):
        alarms.append({"data": name, "problems": list(problems(read(name))["evidence"])})
    table(f"False alarms in {len(alarms)} sound data sets", [row for row in alarms if row["problems"]])
    if trials:
        frame = pd.DataFrame(trials).astype({"mended": float})
        summary = {"trials": ("found", "size"), "found": ("found", "mean"), "mended": ("mended", "mean")}
        summary |= {f"lowest {name}": (name, "min") for name in ("precision", "recall")}
        table("Planted faults", frame.groupby("kind", sort=False).agg(**summary).reset_index().to_dict("records"))
        short = ~frame["found"] | (frame[["precision", "recall", "mended"]].min(axis=1) < 0.9)
        table("Trials that fall short", frame[short].to_dict("records"))


def speed():
    kang = recipe(read("kang"))
    scgeom.tl.geom_ae(kang, progress=False)
    table("Time", [{"cells": n, "seconds": timed(scgeom.tl.artefacts, kang[:n].copy())[0]} for n in (3394, kang.n_obs)])


def main(*only):
    warnings.simplefilter("ignore")
    parts = chosen(["sound", "faults", "causes", "real", "speed"], only)
    if {"sound", "faults"} & set(parts):
        accuracy(only, parts)
    if "causes" in parts:
        causes(only)
    if "real" in parts:
        real()
    if "speed" in parts:
        speed()
