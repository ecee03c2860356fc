"""Batch effects, and cell types that an integration has merged."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from ..drivers.layout import FEWEST_CELLS, Layout, group_means
from ..ops.runtime.report import listing
from .finding import Finding, Measure
from .subsample import Subsample

MOST_REFERENCES = 8  # the largest samples, which all others are compared with
# A sample's part of a population is matched only if it has this share of its expected cells. A smaller part could take
# the match from the true partner.
LEAST_SHARE = 0.15
LEAST_SEPARATION = 2  # standard deviations between two batches; an even mixture of them then has two peaks
LEAST_Z = 5  # standard errors; chance gives this once in three million comparisons
LEAST_SEPARATED_SHARE = 0.1  # a batch effect is reported if it separates this share of the cells
LEAST_COSINE = 0.7  # the cosine between two samples' steps from one type to another; unrelated steps give 0 +- 0.2
DISTINCT_SEPARATION = 5  # standard deviations between distinct types; under 1% of normal ones overlap
MERGED_MIXING = 0.3  # types are merged from this share of the links between them that complete mixing gives
DISTINCT_MIXING = MERGED_MIXING / 5  # they must have had at most this share before integration
LEAST_STEP_RATIO = 2  # a second type supports a pair if it is over this many times as far off as either one's partner


class Samples(NamedTuple):
    """A column that may name samples, with -1 for missing labels. It is `declared` if the user or its name says so."""

    codes: np.ndarray
    declared: bool


def separation(first: np.ndarray, second: np.ndarray) -> float:
    """The distance between two groups' means, in standard deviations along that line. The line is fitted to one half
    of the cells and measured on the other, so that noise in many dimensions gives 0."""
    gaps = []
    for half in (0, 1):
        line = first[half::2].mean(0) - second[half::2].mean(0)
        a, b = first[1 - half :: 2] @ line, second[1 - half :: 2] @ line
        gaps.append((a.mean() - b.mean()) / np.sqrt((a.var(ddof=1) + b.var(ddof=1)) / 2 + 1e-300))
    return float(np.mean(gaps))


@dataclass(frozen=True)
class Matching:
    """Each cell's `group`, which is one sample's part of a population, and the `pairs` of groups of one type."""

    group: np.ndarray
    pairs: np.ndarray

    @classmethod
    def of(cls, layout: Layout, codes: np.ndarray, *, trusted: bool) -> "Matching":
        """Groups of two samples are paired if each is the other's nearest (as cells are by Haghverdi et al. 2018).

        Clusters have nearest groups too, so unless the column is `trusted`, a pair needs another that supports it.
        """
        keys, group, sizes = np.unique(
            np.c_[codes, layout.populations], axis=0, return_inverse=True, return_counts=True
        )
        sample, centres = keys[:, 0], group_means(layout.points, group)
        expected = np.bincount(codes + 1)[sample + 1] * np.bincount(layout.populations)[keys[:, 1]] / len(codes)
        usable = (sizes >= np.maximum(FEWEST_CELLS, LEAST_SHARE * expected)) & (sample >= 0)
        order = sorted(np.unique(sample[usable]), key=lambda code: -sizes[sample == code].sum())
        members = [np.flatnonzero(usable & (sample == code)) for code in order]
        found: list[tuple[int, int]] = []
        for index, first in enumerate(members[:MOST_REFERENCES]):
            for second in members[index + 1 :]:
                here, there = _mutual(centres[first], centres[second])
                # A shift that these pairs share hides others, so match again without it.
                shift = np.median(centres[second[there]] - centres[first[here]], axis=0)
                here, there = _mutual(centres[first] + shift, centres[second])
                found += zip(first[here], second[there])
        pairs = np.array(found, dtype=np.int64).reshape(-1, 2)
        return cls(group, pairs if trusted else pairs[_supported(pairs, sample, centres)])

    def types(self) -> np.ndarray:
        """Each cell's type: its group, joined with those that it is paired with."""
        count = self.group.max() + 1
        links = sparse.coo_matrix((np.ones(len(self.pairs)), self.pairs.T), (count, count))
        return connected_components(links, directed=False)[1][self.group]


def _mutual(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each that are one another's nearest."""
    distances = cdist(first, second)
    best = distances.argmin(1)
    rows = np.flatnonzero(distances.argmin(0)[best] == np.arange(len(first)))
    return rows, best[rows]


def _supported(pairs: np.ndarray, sample: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Whether a pair's sample has a second paired type, either much further off than both partners, or in the same
    direction as in the partners' sample."""
    own, partner = np.r_[pairs, pairs[:, ::-1]].T
    verdicts = np.zeros(len(own), dtype=bool)
    for code in np.unique(sample[own]):
        rows = np.flatnonzero(sample[own] == code)
        here, there = centres[own[rows]], centres[partner[rows]]
        step, other_step, shift = cdist(here, here), cdist(there, there), np.linalg.norm(here - there, axis=1)
        product = (step**2 + other_step**2 - cdist(here - there, here - there) ** 2) / 2
        parallel = (product > LEAST_COSINE * step * other_step) & (
            sample[partner[rows]][:, None] == sample[partner[rows]]
        )
        verdicts[rows] = ((step > 0) & (parallel | (step > LEAST_STEP_RATIO * np.maximum(shift[:, None], shift)))).any(
            1
        )
    return verdicts[: len(pairs)] | verdicts[len(pairs) :]


def batch_effect(subsample: Subsample, columns: Mapping[str, Samples]) -> Finding | None:
    """The finding for the column that separates the most cells. A declared column takes precedence."""
    layout, found = subsample.layout, []
    for name, (codes, declared) in columns.items():
        matching = Matching.of(layout, codes[subsample.rows], trusted=declared)
        gaps = np.zeros(matching.group.max() + 1)
        for pair in matching.pairs:
            first, second = (layout.points[matching.group == group] for group in pair)
            gap = separation(first, second)
            if gap > LEAST_Z * np.sqrt(1 / len(first) + 1 / len(second)):
                gaps[pair] = np.maximum(gaps[pair], gap)
        if (share := np.mean(gaps[matching.group] >= LEAST_SEPARATION)) >= LEAST_SEPARATED_SHARE:
            found.append((declared, share, name, gaps[matching.group]))
    if not found:
        return None
    (_, _, name, gaps), *others = sorted(found, key=lambda entry: entry[:2], reverse=True)
    gaps = subsample.for_all_cells(gaps)
    also = f" (also by {listing([entry[2] for entry in others], 3)})" if others else ""
    apart = gaps >= LEAST_SEPARATION
    evidence = (
        f"the same cell types are separated by {name!r}: {apart.mean():.0%} of the cells are typically "
        f"{np.median(gaps[apart]):.1f} standard deviations from their nearest match in another sample"
        f"{also}. Whether that is technical or biology, such as a treatment, cannot be told from the data: "
        "look at the map with and without it"
    )
    measure = Measure("distance from the same type in another sample, in standard deviations", gaps)
    return Finding("batch_effect", evidence, measure, apart, problem=False, column=name)


def sample_columns(before: Layout, columns: Mapping[str, Samples], rows: np.ndarray) -> dict[str, Matching]:
    """The columns that are declared, or whose levels share most of their types as samples do."""
    matchings = {name: Matching.of(before, column.codes[rows], trusted=False) for name, column in columns.items()}
    return {
        name: matching
        for name, matching in matchings.items()
        if columns[name].declared or np.isin(matching.group, matching.pairs).mean() > 0.5
    }


def over_integrated(
    subsample: Subsample, before: Layout, columns: Mapping[str, Samples], matchings: Mapping[str, Matching]
) -> Finding | None:
    """`before` is the sample without integration. Any of the columns may be the one that was integrated, so a merge
    counts only if none of them accounts for it."""
    mixing, gaps = np.full(len(subsample.rows), np.inf), []
    for name, matching in matchings.items():
        of_column = np.zeros(len(mixing))
        for cells, mixed, gap in _merges(subsample.layout, before, matching, columns[name].codes[subsample.rows]):
            of_column[cells] = np.maximum(of_column[cells], mixed)
            gaps.append(gap)
        mixing = np.minimum(mixing, of_column)
    if not mixing.any():
        return None
    mixing = subsample.for_all_cells(mixing)
    evidence = (
        f"populations that are {np.median(gaps):.0f} standard deviations apart within one sample of "
        f"{listing(matchings, 3)} before integration are now {min(1, np.median(mixing[mixing > 0])):.0%} mixed"
    )
    return Finding("over_integrated", evidence, Measure("mixing with a distinct population", mixing), mixing > 0)


def _merges(
    after: Layout, before: Layout, matching: Matching, codes: np.ndarray
) -> Iterator[tuple[np.ndarray, float, float]]:
    """The cells of two merged types, how mixed they are, and how far apart they were in one sample."""
    types = matching.types()
    mixed, was_mixed = _mixing(after, types), _mixing(before, types)
    for a, b in combinations(np.flatnonzero(np.bincount(types) >= 2 * FEWEST_CELLS), 2):
        if mixed[a, b] < MERGED_MIXING or was_mixed[a, b] > DISTINCT_MIXING:
            continue
        shared = np.intersect1d(codes[types == a], codes[types == b])
        parts = [[before.points[(types == t) & (codes == code)] for t in (a, b)] for code in shared[shared >= 0]]
        gap = max((separation(*part) for part in parts if min(map(len, part)) >= FEWEST_CELLS), default=0)
        if gap >= DISTINCT_SEPARATION:
            yield (types == a) | (types == b), mixed[a, b], gap


def _mixing(layout: Layout, types: np.ndarray) -> np.ndarray:
    """For two types, the neighbour links between them, over those that they would have if they were one."""
    sizes, pairs = np.bincount(types), types[:, None] * (types.max() + 1) + types[layout.neighbours]
    links = np.bincount(pairs.ravel(), minlength=len(sizes) ** 2).reshape(len(sizes), -1)
    across, inside = links + links.T, np.diag(links)
    expected = 2 * np.outer(sizes, sizes) / (sizes[:, None] + sizes) ** 2 * (across + inside[:, None] + inside)
    # A few links say nothing about two types whose cells mostly neighbour a third.
    return across / np.maximum(expected, layout.neighbours.shape[1] * np.minimum(sizes[:, None], sizes) / 2)
