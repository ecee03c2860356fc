"""The counts behind an expression matrix, and the covariates that they give."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from ..ops.arrays.matrix import Matrix, map_blocks, spread_rows, take_rows
from ..preprocessing.history import History, per_cell
from ..preprocessing.normalize import Normalization
from ..preprocessing.values import library_sizes
from .genes import MITOCHONDRIAL, PHASES, RIBOSOMAL, matching

DEPTH, DETECTED, MITO, RIBO = "depth", "detected_genes", "mito_share", "ribo_share"
FEWEST_PHASE_GENES = 8  # a score of fewer follows single genes
CONTROL_GENES = 1000  # about 40 in each of scanpy's bins of expression, as many as it would draw
TARGET_SUM = 1e4  # the library size at which genes are scored and compared
LOG_NORMALIZE = Normalization(TARGET_SUM, log_base=np.e)
MOST_COUNTS = 1e9  # undoing a log on values that were multiplied since gives more, whose squares would overflow

Scorer = Callable[[sparse.csr_matrix, np.ndarray], np.ndarray]
"""From log-normalised cells and a mask of a set's genes to each cell's score."""
GENES_PER_PHASE_GENE = 5  # a phase is scored only if there are over this many genes for each of its own
RANKING_CELLS = 1000  # the cells in which genes are ranked by expression, to choose the controls


@dataclass(frozen=True)
class Counts:
    """`x` with its `history` undone, without the features that are not genes."""

    x: Matrix
    history: History
    all_symbols: np.ndarray
    is_gene: np.ndarray

    @cached_property
    def symbols(self) -> np.ndarray:
        return self.all_symbols[self.is_gene]

    @cached_property
    def phase_genes(self) -> dict[str, np.ndarray]:
        """A mask for each phase that has enough of its genes here, beside others to compare them with."""
        masks = {name: matching(pattern, self.symbols) for name, pattern in PHASES.items()}
        return {
            name: mask
            for name, mask in masks.items()
            if FEWEST_PHASE_GENES <= mask.sum() < len(mask) / GENES_PER_PHASE_GENE
        }

    def of_rows(self, rows: np.ndarray) -> sparse.csr_matrix:
        return self._undone(take_rows(self.x, rows), rows)

    def map(self, function: Callable[[sparse.csr_matrix], Matrix]) -> list[Matrix]:
        """`function` of the counts of each block of cells."""
        return list(map_blocks(lambda block, rows: function(self._undone(block, rows)), self.x, densifies=False))

    def covariates(self, score: Scorer) -> pd.DataFrame:
        """Depth and detected genes, and the shares and scores whose genes are there."""
        sets = {MITO: matching(MITOCHONDRIAL, self.symbols), RIBO: matching(RIBOSOMAL, self.symbols)}
        sets = {name: mask.astype(np.float32) for name, mask in sets.items() if mask.any()}
        scored = self._scored_genes()

        def of_block(cells: sparse.csr_matrix) -> tuple[pd.DataFrame, sparse.csr_matrix]:
            depth = library_sizes(cells)
            columns = {DEPTH: depth.round(), DETECTED: np.diff(cells.indptr)}
            columns |= {name: cells @ mask / depth.clip(1) for name, mask in sets.items()}
            return pd.DataFrame(columns, dtype=float), LOG_NORMALIZE(cells, scored)

        frames, logs = zip(*self.map(of_block))
        logs = sparse.vstack(logs, format="csr")
        scores = {name: score(logs, mask[scored]) for name, mask in self.phase_genes.items()}
        return pd.concat(frames, ignore_index=True).assign(**scores)

    def _scored_genes(self) -> np.ndarray:
        """The genes of the phases, and controls from all levels of expression. All genes would not fit in memory."""
        if not self.phase_genes:
            return np.zeros(0, dtype=int)
        totals = self.of_rows(spread_rows(self.x.shape[0], RANKING_CELLS)).sum(0).A1
        ranked = np.argsort(-totals, kind="stable")[: max(np.count_nonzero(totals), CONTROL_GENES)]
        in_a_phase = np.flatnonzero(np.any(list(self.phase_genes.values()), axis=0))
        return np.union1d(ranked[spread_rows(len(ranked), CONTROL_GENES)], in_a_phase)

    def _undone(self, block: Matrix, rows: slice | np.ndarray) -> sparse.csr_matrix:
        cells = self.history.counts(block, rows)  # type: ignore[arg-type]
        cells.data.clip(max=MOST_COUNTS, out=cells.data)
        if not (whole := self.history.whole[rows]).all():
            # Where the counts cannot be recovered, the typical value is taken as one count, since most counts are 1.
            sizes = np.diff(cells.indptr)
            typical = np.exp(per_cell(np.add, np.log(cells.data.clip(1e-30)), cells, 0) / sizes.clip(1))
            cells.data /= np.repeat(np.where(whole, 1, typical), sizes)
        return cells if self.is_gene.all() else cells[:, self.is_gene]
