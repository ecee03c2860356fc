"""Whether a map draws populations at their true size, judged without a decoder.

Each result is a factor by which the map is off, so 1 is best:

- `across`: how far populations differ in their size on the map over their size in the data.
- `abundance`: how far a population's size on the map changes when only a fifth of its cells are kept.
- `spread`: how far its size on the map is from following, when the population is shrunk or widened in the data.
- `worst`: the largest factor among the single trials of `abundance` and `spread`.
"""

import numpy as np
from scipy.stats import gmean

FEWEST_CELLS = 50  # smaller populations are not measured
CORE_SHARE = 0.9  # the rest of a population's cells, the farthest from its median, count as outliers
CHANGED_POPULATIONS = 3  # the most abundant ones, each in turn
KEPT_SHARE = 0.2
SPREADS = (0.5, 1.5)


def size(points):
    """Proportional to the root mean square area of a triangle of three of the points, in any number of dimensions.

    It is the root of the sum of the products of all pairs of the covariance's eigenvalues.
    """
    squared_distance = np.square(points - np.median(points, axis=0)).sum(axis=1)
    core = points[squared_distance <= np.quantile(squared_distance, CORE_SHARE)]
    variances = np.linalg.eigvalsh(np.cov(core, rowvar=False, dtype=np.float64))
    return np.sqrt(np.triu(np.outer(variances, variances), k=1).sum())


def measurable(labels):
    return np.flatnonzero(np.bincount(labels) >= FEWEST_CELLS)


def size_ratios(numerator, denominator, labels, populations):
    return np.array([size(numerator[labels == each]) / size(denominator[labels == each]) for each in populations])


def off_by(ratios):
    return np.maximum(ratios, np.reciprocal(ratios))


def across(x, z, labels):
    ratios = size_ratios(z, x, labels, measurable(labels))
    return float(gmean(off_by(ratios / np.median(ratios))))


def report(x, labels, embed, seed=0):
    """The four factors for `embed`, a function from data to a map. It is called ten times."""
    rng, populations, original = np.random.default_rng(seed), measurable(labels), embed(x)

    def growth(population, changed, rows=slice(None)):
        """Relative to the other populations, since a map's overall scale is arbitrary."""
        ratios = size_ratios(embed(changed[rows]), original[rows], labels[rows], populations)
        return ratios[populations == population].item() / np.median(ratios[populations != population])

    abundance, spread = [], []
    for population in np.argsort(-np.bincount(labels), kind="stable")[:CHANGED_POPULATIONS]:
        members = labels == population
        abundance.append(growth(population, x, (rng.random(len(x)) < KEPT_SHARE) | ~members))
        centre = x[members].mean(axis=0)
        for factor in SPREADS:
            changed = x.copy()
            changed[members] = centre + factor * (x[members] - centre)
            spread.append(growth(population, changed) / factor**2)
    return {
        "across": across(x, original, labels),
        "abundance": float(gmean(off_by(abundance))),
        "spread": float(gmean(off_by(spread))),
        "worst": float(off_by(abundance + spread).max()),
    }
