"""t-SNE, and its final loss."""

import numpy as np
from scipy import sparse
from torch import Tensor

from ..ops.runtime.threads import in_parallel, spans
from .entropic import EntropicEmbedding
from .kernels import Kernel
from .repulsion import AllPairs


class TSNE(EntropicEmbedding):
    """t-SNE (van der Maaten & Hinton 2008), with the schedule of Kobak & Berens (2019).

    It matches the cells' entropic affinities with a Student's t kernel on the map, normalised over all pairs.

    Attributes
    ----------
    kl_divergence_
        The final loss: the Kullback-Leibler divergence between the affinities in the data and on the map.

    Examples
    --------
    >>> import scanpy as sc
    >>> import scgeom
    >>> x = sc.datasets.pbmc68k_reduced().obsm["X_pca"]
    >>> scgeom.TSNE(perplexity=20).fit_transform(x).shape
    (700, 2)
    """

    def _layout(self, graph: sparse.csr_matrix, x: Tensor, start: np.ndarray, rng: np.random.Generator) -> Tensor:
        z = super()._layout(graph, x, start, rng)
        field = AllPairs(method=self.method_).field(Kernel(self._kernel, z.device), z, self.keops)
        self.kl_divergence_ = _divergence(graph, z.cpu().numpy(), float(field(z, None)[0].sum()))
        return z


def _divergence(graph: sparse.csr_matrix, z: np.ndarray, total: float) -> float:
    """KL(P | Q), for P proportional to `graph` and Q = 1 / (1 + d²) / `total`."""

    def of_block(cells: slice) -> float:
        rows = graph[cells]
        lengths = np.diff(rows.indptr)
        squared = sum(np.square(axis.take(rows.indices) - np.repeat(axis[cells], lengths)) for axis in z)
        return np.sum(rows.data * np.log(rows.data * (1 + squared) + 1e-38), dtype=float)

    scale, divergence = graph.data.sum(dtype=float), sum(in_parallel(of_block, spans(graph.shape[0], 2048)))
    return float(divergence / scale + np.log(total / scale))
