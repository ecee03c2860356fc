"""tl.heterogeneity on real counts: false alarms, power and time."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

import scgeom

from .common import echo, table, timed
from .data import read

# Each data set's types, and the related type that is mixed into each.
PAIRS = {
    "pbmc3k": {"CD4 T": "CD8 T", "CD14 Monocytes": "FCGR3A Monocytes"},
    "kang": {"CD4 Naive T": "CD4 Memory T", "CD14 Mono": "CD16 Mono"},
    "paul": {"14Mo": "16Neu", "3Ery": "7MEP"},
    "worm": {"ADL": "ADL_parent", "AWC": "AWB"},
}
TRIALS = 30
MOST_CELLS = 1000
DONORS = 8


def thinned(x, kept, rng):
    """Each count survives with the probability `kept(rows, genes)`."""
    x = x.tocoo()
    return sparse.csr_matrix((rng.binomial(x.data.astype(int), kept(x.row, x.col)), (x.row, x.col)), x.shape)


def interval(x, side, donor=None):
    obs = pd.DataFrame({"type": "one", "side": side, "donor": donor}, index=np.arange(len(side)).astype(str))
    key = None if donor is None else "donor"
    found = scgeom.tl.heterogeneity(AnnData(x, obs), "type", split_by="side", sample_key=key)
    return found[["ratio", "ratio_low", "ratio_high"]].to_numpy()[1]


def donors(x, donor, rng):
    """Donors differ in depth, in each gene's level, and in how unevenly their cells express a tenth of the genes."""
    levels = rng.uniform(0.5, 1, (DONORS, x.shape[1])) * rng.uniform(0.5, 1, (DONORS, 1))
    state, program = 1 - rng.uniform(0, 1, DONORS)[donor] * rng.random(len(donor)), rng.random(x.shape[1]) < 0.1
    return thinned(x, lambda row, gene: levels[donor[row], gene] * np.where(program[gene], state[row], 1), rng)


def trial(own, related, rng):
    x = own[rng.permutation(own.shape[0])[:MOST_CELLS]]
    n = x.shape[0]
    half, donor = np.arange(n) >= n // 2, np.arange(n) % DONORS
    mixed = sparse.vstack([x[: n - n // 10], related[rng.permutation(related.shape[0])[: n // 10]]], format="csr")
    return {
        "50:50": interval(x, half),
        "25:75": interval(x, np.arange(n) >= n // 4),
        "25% depth": interval(thinned(x, lambda row, _: np.where(half[row], 0.25, 1), rng), half),
        "other donors": interval(donors(x, donor, rng), donor % 2, donor),
        "same donors": interval(donors(x, donor, rng), half, donor),
        "mixed": interval(mixed, half),
    }


def main(*names):
    rows = []
    for name in names or PAIRS:
        adata = read(name)
        if name == "kang":
            seconds, found = timed(scgeom.tl.heterogeneity, adata, "cell_type", split_by="condition")
            stimulated = found.xs("stimulated", level=1).reset_index()
            table(f"kang, stimulated over control, in {seconds:.1f} s", stimulated.to_dict("records"))
            adata = adata[adata.obs["condition"] == "control"].copy()
        for pair in PAIRS[name].items():
            own, related = (adata.X[(adata.obs["cell_type"] == label).to_numpy()] for label in pair)
            trials = [trial(own, related, np.random.default_rng(seed)) for seed in range(TRIALS)]
            row = {"data": name, "type": pair[0], "related": pair[1]}
            for kind in trials[0]:
                ratio, low, high = np.array([one[kind] for one in trials]).T
                right = low > 1 if kind == "mixed" else (low <= 1) & (high >= 1)
                row[kind] = f"{right.sum()} ({np.median(ratio):.2f})"
            rows.append(echo(row))
    table(f"Right answers in {TRIALS} trials, and the median ratio", rows)
