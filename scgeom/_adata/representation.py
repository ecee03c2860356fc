"""Which data a tool works on."""

from dataclasses import dataclass, replace

import numpy as np
from anndata import AnnData

from ..ops.arrays.matrix import Matrix, by_rows, to_numpy
from ..ops.runtime.report import logger, warn
from ..ops.validation.checks import check_count, check_finite, check_size
from ..preprocessing.pca import N_PCS, GenePCA
from .graphs import graph_source, predates_recipe
from .source import Source, available, classified, columns, expression, is_gene, scanpy_source
from .writer import put


@dataclass(frozen=True)
class Representation:
    """Checked data. `pca` is set if `matrix` is a PCA that `adata` does not hold yet."""

    matrix: Matrix
    source: Source
    pca: GenePCA | None = None

    def store(self, adata: AnnData) -> None:
        if self.pca is not None:
            write_pca(adata, self.pca)


def write_pca(adata: AnnData, pca: GenePCA) -> None:
    """In the slots that `sc.pp.pca` uses."""
    loadings = np.zeros((adata.n_vars, pca.scores.shape[1]), dtype=np.float32)
    loadings[pca.genes] = pca.components.axes
    masked = len(pca.genes) < adata.n_vars and "highly_variable" in adata.var
    variance = pca.components.variance
    put(adata, "obsm", "X_pca", pca.scores, "pca")
    adata.varm["PCs"] = loadings
    adata.uns["pca"] = {
        "params": {"zero_center": True, "use_highly_variable": masked}
        | ({"mask_var": "highly_variable"} if masked else {}),
        "variance": variance,
        "variance_ratio": variance / (pca.components.total_variance or 1),
    }


def choose_source(
    adata: AnnData, use_rep: str | None, layer: str | None, n_pcs: int | None, inherited: Source | None
) -> Source:
    """Explicit keywords, else the `inherited` source, else scanpy's rule."""
    if layer is not None:
        if use_rep not in (None, "X"):
            raise ValueError(f"Pass use_rep={use_rep!r} or layer={layer!r}, not both.")
        return Source("X", layer, n_pcs or None)
    if use_rep is not None:
        return Source(use_rep, None, n_pcs or None)
    if inherited is None or n_pcs == 0:
        return scanpy_source(adata, {"n_pcs": n_pcs})
    if inherited.use_rep not in ("X", "X_pca", *adata.obsm):
        raise KeyError(f"Earlier results were made from {inherited}, which is gone. Pass use_rep=. {available(adata)}")
    return inherited if n_pcs is None else replace(inherited, n_pcs=n_pcs)


def choose(
    adata: AnnData,
    *,
    use_rep: str | None,
    layer: str | None,
    n_pcs: int | None,
    recorded: Source | None = None,
    neighbors_key: str | None = None,
    inherit: bool = True,
) -> Representation:
    """The checked input of a tool. `recorded` is the input of the map under examination, if it has one."""
    inherit = inherit and use_rep is None and layer is None
    inherited = (recorded or graph_source(adata, neighbors_key)) if inherit else None
    source = choose_source(adata, use_rep, layer, n_pcs, inherited)
    if source is inherited and recorded is None and predates_recipe(adata, neighbors_key):
        logger.warning(
            f"Using {source}, as the neighbour graph did, but the recipe has made new PCs since. To map those, "
            'integrate them and run scgeom.pp.neighbors again, or pass use_rep="X_pca".'
        )
    if source.use_rep == "X_pca" and use_rep is None and "X_pca" not in adata.obsm:
        pca = _missing_pca(adata, source.n_pcs)
        return Representation(pca.scores, source, pca)
    matrix = by_rows(source.read(adata))
    _check(adata, matrix, source)
    logger.info(f"Using {source}, {matrix.shape[0]} x {matrix.shape[1]}.")
    return Representation(to_numpy(matrix) if isinstance(matrix, np.ndarray) else matrix, source)


def _check(adata: AnnData, matrix: Matrix, source: Source) -> None:
    check_size(matrix.shape, str(source))
    check_finite(matrix, str(source), adata.obs_names)
    if source.use_rep == "X" and (values := classified(matrix)).kind == "counts" and values.stored_sample.max() > 1:
        warn(
            f"{source} looks like raw counts, so sequencing depth will drive the result. "
            "Run scgeom.pp.recipe_pbmc(adata) first."
        )


def _missing_pca(adata: AnnData, n_pcs: int | None) -> GenePCA:
    x = by_rows(expression(adata, None))
    _check(adata, x, Source())
    genes = np.flatnonzero(np.asarray(adata.var.get("highly_variable", True), dtype=bool) & is_gene(adata))
    check_size((adata.n_obs, len(genes)), 'X[:, var["highly_variable"]]')
    most = min(adata.n_obs - 1, len(genes))
    count = min(N_PCS, most) if n_pcs is None else check_count("n_pcs", n_pcs, 1, most)
    logger.warning(f'There is no obsm["X_pca"]: computing {count} principal components of X.')
    return GenePCA.fit(columns(x, genes, len(genes)), genes, count)
