"""The neighbour embeddings that draw a few neighbours and a few random cells at each step."""

import numpy as np
from scipy import sparse
from torch import Tensor

from ..ops.graph import aggregate, row_sums, without_empty_rows
from ..ops.matrix import to_numpy, to_tensor
from .attraction import SampledPull
from .descent import Momentum, Weighted, descend
from .embedding import NeighborEmbedding
from .kernels import Student, UMAPCurve
from .negatives import SampledPush
from .start import standardised

COARSE_FROM = 10_000  # cells
DRAWS = 4
LONGEST_STEP = 0.5


class SampledEmbedding(NeighborEmbedding):
    """Minimises -Σ A_X log A_Z - Σ log(1 - A_Z), the second sum over random pairs. Forces are over the degree."""

    def _objective(self, graph: sparse.csr_matrix) -> tuple[Student | UMAPCurve, float, np.ndarray | None]:
        """The kernel, the random pairs for each unit of edge weight, and each cell's share of them if uneven."""
        raise NotImplementedError

    def _layout(self, graph: sparse.csr_matrix, x: Tensor, start: np.ndarray, rng: np.random.Generator) -> Tensor:
        graph = without_empty_rows(graph)
        if isinstance(self.init, str) and len(start) >= COARSE_FROM:
            z = self._from_groups(graph, start, rng)
        else:
            z = self._begin(graph, standardised(start), 4, rng)
        left = 1 - np.arange(self.n_iter_) / self.n_iter_
        # As the steps shrink, so does the noise that keeps cells from clumping. More repulsion takes its place.
        return self._descend(graph, z, Momentum(0.7, LONGEST_STEP), left**2, 2 - left, rng)

    def _from_groups(self, graph: sparse.csr_matrix, start: np.ndarray, rng: np.random.Generator) -> Tensor:
        """Many cheap steps on groups of cells let whole regions pass each other, which single cells cannot."""
        n = len(start)
        member = aggregate(graph, max(min(16, n / 2000), n / 20_000), rng)
        members = member.T.tocsr()
        coarse = (members @ graph @ member).tocsr()
        z = self._begin(coarse, standardised(members @ start / row_sums(members)[:, None]), 4, rng)
        rates = np.linspace(2, 0, min(np.clip(n // 55, 400, 1300), 8 * self.n_iter_))
        # Moving groups as one overstates their edges' pull; twice the repulsion makes up for it.
        z = self._descend(coarse, z, Momentum(0.9, LONGEST_STEP), rates, 2, rng, rough=True)
        fine, degree = member @ to_numpy(z.T), row_sums(graph)[:, None]
        for _ in range(2):
            fine = graph @ fine / degree
        return to_tensor(fine.T + 1e-3 * rng.standard_normal(fine.T.shape), z.device)

    def _descend(
        self,
        graph: sparse.csr_matrix,
        z: Tensor,
        rule: Momentum,
        rates: np.ndarray,
        boost: float | np.ndarray,
        rng: np.random.Generator,
        *,
        rough: bool = False,
    ) -> Tensor:
        kernel, negatives, shares = self._objective(graph)
        weights = None if shares is None or rough else to_tensor(shares, z.device)
        push = SampledPush(kernel.push, z, rng, 8 if rough else 12, limit=2, weights=weights)
        pull = SampledPull(graph, kernel.pull, z, rng, DRAWS)
        forces: Weighted = [(push, 4 * negatives * self.coeff_repulsion * boost), (pull, 4.0)]
        return descend(z, forces, rule, self.learning_rate * rates, label=type(self).__name__, progress=self.progress)
