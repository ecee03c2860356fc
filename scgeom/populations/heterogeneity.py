"""Comparing how much groups of cells vary: which cells count, at which depth, and against what."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..ops.arrays.matrix import Matrix, take_rows
from .ratios import Mean, ratio_with_interval
from .size import Groups
from .variation import Moments, leading_variance, total_variance

MIN_CELLS = 20  # in a level. Squared distances are skewed, and a t interval for the mean of fewer is too narrow
MIN_CELLS_OF_SAMPLE = 5  # so that each fold has a cell of the sample, and leaves several to learn from
MAX_CELLS = 5000  # of a level, drawn at random. That many give a variance to a few percent, and bound the memory
KEPT_OF_SAMPLE = 50  # cells that a sample or a level keeps, however many others share the bounds on memory
CELLS_AT_ONCE = 30_000  # groups are read together up to this many cells, since each read scans a file
SHALLOW = 0.1  # the share of each level or sample that is left out, so that a few poor cells do not set the depth
MIN_DEPTH = 10  # a cell with fewer counts is an empty droplet
MAX_DEPTH = 4000  # the draws are averaged, so a greater depth would use no more of the counts, and costs time


class Design(NamedTuple):
    """Each cell's group, level and sample, as codes. A cell with -1 in any is left out."""

    groups: np.ndarray
    levels: np.ndarray | None
    samples: np.ndarray | None


class Measured(NamedTuple):
    """A level of a group."""

    variance: Mean
    by_gene: np.ndarray
    n_cells: int
    depth: float


class Compared(NamedTuple):
    ratio: float
    low: float
    high: float
    genes: np.ndarray
    """Those that add most to the difference, if the interval excludes 1."""
    genes_share: float


class _Unit(NamedTuple):
    level: int
    sample: int
    rows: np.ndarray


def measure(
    x: Matrix, totals: np.ndarray | None, design: Design, rng: np.random.Generator
) -> dict[tuple[int, int], Measured]:
    """By group and level, for those with enough cells. `x` holds whole counts with these `totals`, or any values."""
    groups = dict(_choose_cells(design, totals, rng))
    all_units = [unit for units in groups.values() for unit in units]
    # Levels are compared within their group, and need share a depth only there.
    common = _depth(all_units, totals) if design.levels is None and all_units else None
    found = {}
    for group, cells in _read(x, groups):
        units = groups[group]
        sizes, levels = np.array([(len(unit.rows), unit.level) for unit in units]).T
        of_cell = np.repeat(np.arange(len(units)), sizes)
        # Each level has the same weight in the genes and axes, and each sample in its level.
        weights = (1 / (sizes * np.bincount(levels)[levels]))[of_cell]
        depth = common or _depth(units, totals)
        moments = Moments.of_values(cells) if totals is None else Moments.of_counts(cells, int(depth), weights)
        # Different groups vary along different axes, so only all axes together are fair to each.
        if totals is None or design.levels is None:
            by_cell, by_gene = total_variance(moments, of_cell)
        else:
            by_cell, by_gene = leading_variance(moments, of_cell, weights, rng)
        by_unit = np.bincount(of_cell, by_cell) / sizes
        for level in np.unique(levels).tolist():
            own = np.flatnonzero(levels == level)
            if design.samples is None:
                variance = Mean.of(by_cell[of_cell == own[0]], units[own[0]].rows)
            else:
                variance = Mean.of(by_unit[own], np.array([units[index].sample for index in own]))
            genes = np.zeros(x.shape[1], dtype=np.float32)
            genes[moments.genes] = by_gene[own].mean(0)
            found[group, level] = Measured(variance, genes, int(sizes[own].sum()), depth)
    return found


def _choose_cells(
    design: Design, totals: np.ndarray | None, rng: np.random.Generator
) -> Iterator[tuple[int, list[_Unit]]]:
    groups, levels, samples = (np.zeros_like(design.groups) if codes is None else codes for codes in design)
    usable = (levels >= 0) & (samples >= 0) & (True if totals is None else totals >= MIN_DEPTH)
    for group, members in _split(np.arange(len(groups)), np.where(usable, groups, -1)):
        units, by_level = [], dict(_split(members, levels))
        most = min(MAX_CELLS, CELLS_AT_ONCE // len(by_level))
        for level, rows in by_level.items():
            parts = {sample: part for sample, part in _split(rows, samples) if len(part) >= MIN_CELLS_OF_SAMPLE}
            if sum(map(len, parts.values())) < MIN_CELLS:
                continue
            for sample, part in parts.items():
                kept = rng.permutation(part)
                if totals is not None:
                    kept = rng.permutation(kept[totals[kept].argsort(kind="stable")[int(SHALLOW * len(kept)) :]])
                units.append(_Unit(level, sample, np.sort(kept[: max(most // len(parts), KEPT_OF_SAMPLE)])))
        if units:
            yield group, units


def _split(rows: np.ndarray, codes: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    parts = Groups.of_labels(codes[rows])
    for start, count in zip(parts.starts, parts.counts):
        part = rows[parts.members[start : start + count]]
        yield int(codes[part[0]]), part


def _depth(units: list[_Unit], totals: np.ndarray | None) -> float:
    return np.nan if totals is None else min(MAX_DEPTH, *(totals[unit.rows].min() for unit in units)) // 2 * 2


def _read(x: Matrix, groups: dict[int, list[_Unit]]) -> Iterator[tuple[int, Matrix]]:
    """Each group's cells, in the order of its units."""
    rows = {group: np.concatenate([unit.rows for unit in units]) for group, units in groups.items()}
    batches = np.cumsum([len(part) for part in rows.values()]) // CELLS_AT_ONCE
    for batch in np.unique(batches):
        together = [group for group, own in zip(rows, batches) if own == batch]
        wanted = np.sort(np.concatenate([rows[group] for group in together]))
        cells = take_rows(x, wanted)
        for group in together:
            yield group, cells[np.searchsorted(wanted, rows[group])]


def middle(measured: list[Measured]) -> list[Measured]:
    """The one or two whose average is the median."""
    ranked = sorted(measured, key=lambda one: one.variance.value)
    return ranked[(len(ranked) - 1) // 2 : len(ranked) // 2 + 1]


def compare(one: Measured, baseline: list[Measured], n_genes: int) -> Compared:
    """`one` against the average of `baseline`."""
    # A group is the median only by chance, so its own error must not cancel.
    paired = all(one is not other for other in baseline)
    bottom = Mean.average([other.variance for other in baseline])
    ratio, low, high = ratio_with_interval(one.variance, bottom, paired=paired)
    if not (low > 1 or high < 1):
        return Compared(ratio, low, high, np.empty(0, dtype=int), np.nan)
    shares = (one.by_gene - np.mean([other.by_gene for other in baseline], 0)) / (one.variance.value - bottom.value)
    genes = np.argsort(-shares, kind="stable")[: min(n_genes, (shares > 0).sum())]
    return Compared(ratio, low, high, genes, float(shares[genes].sum()))
