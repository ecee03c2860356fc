"""Which data a tool works on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..ops.checks import check_count, check_finite, check_size
from ..ops.matrix import Mapped, Matrix, by_rows, in_memory, is_dask, to_numpy
from ..ops.report import logger, warn
from ..preprocessing.values import kind_of_values, sample_cells
from ..spectral.components import Components
from .options import plain, unknown

N_PCS = 50
BEFORE_RECIPE = "scgeom_before_recipe"  # marks a graph whose input is older than the PCs


@dataclass(frozen=True)
class Source:
    """Where a representation lies in an AnnData."""

    use_rep: str = "X"
    layer: str | None = None
    n_pcs: int | None = None

    def __str__(self) -> str:
        name = f'layers["{self.layer}"]' if self.layer else "X" if self.use_rep == "X" else f'obsm["{self.use_rep}"]'
        return name if self.n_pcs is None else f"{name}[:, :{self.n_pcs}]"

    def to_record(self) -> dict[str, Any]:
        return plain(vars(self))

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Source":
        n_pcs = record.get("n_pcs")
        return cls(str(record.get("use_rep") or "X"), record.get("layer"), int(n_pcs) if n_pcs else None)

    def read(self, adata: AnnData) -> Matrix:
        if self.use_rep == "X":
            return first_columns(expression(adata, self.layer), self.n_pcs, str(replace(self, n_pcs=None)))
        if self.use_rep not in adata.obsm:
            raise KeyError(unknown("representation (use_rep)", self.use_rep, ["X", *adata.obsm]))
        return first_columns(obsm_matrix(adata, self.use_rep), self.n_pcs, f'obsm["{self.use_rep}"]')


@dataclass(frozen=True)
class Representation:
    """Checked data. `pca` is set if `matrix` is a PCA that `adata` does not hold yet."""

    matrix: Matrix
    source: Source
    pca: "NewPCA | None" = None

    def store(self, adata: AnnData) -> None:
        if self.pca is not None:
            self.pca.store(adata)


@dataclass(frozen=True)
class NewPCA:
    components: Components
    scores: np.ndarray
    genes: np.ndarray

    def store(self, adata: AnnData) -> None:
        """In the slots that `sc.pp.pca` uses."""
        loadings = np.zeros((adata.n_vars, self.scores.shape[1]), dtype=np.float32)
        loadings[self.genes] = self.components.axes
        masked = len(self.genes) < adata.n_vars
        variance = self.components.variance
        adata.obsm["X_pca"], adata.varm["PCs"] = self.scores, loadings
        adata.uns["pca"] = {
            "params": {"zero_center": True, "use_highly_variable": masked}
            | ({"mask_var": "highly_variable"} if masked else {}),
            "variance": variance,
            "variance_ratio": variance / (self.components.total_variance or 1),
        }


def expression(adata: AnnData, layer: str | None) -> Matrix:
    if layer is None:
        if adata.X is None:
            raise ValueError(f"adata.X is None. Pass layer= or use_rep=. {_available(adata)}")
        return _plain_matrix(adata.X)
    if layer not in adata.layers:
        raise KeyError(unknown("layer", layer, layer_names(adata)))
    return _plain_matrix(adata.layers[layer])


def layer_names(adata: AnnData) -> list[str]:
    return [name for name in adata.layers if name is not None]


def _available(adata: AnnData) -> str:
    return f"The layers are {layer_names(adata)}, and obsm has {list(adata.obsm)}."


def obsm_matrix(adata: AnnData, key: str) -> Matrix:
    values = adata.obsm[key]
    if isinstance(values, pd.DataFrame):
        if not all(pd.api.types.is_numeric_dtype(dtype) for dtype in values.dtypes):
            raise TypeError(f'obsm["{key}"] has columns that are not numbers. Keep only the numeric ones.')
        return values.to_numpy(dtype=np.float32, na_value=np.nan)
    if len(values.shape) != 2 or values.dtype.kind not in "biuf":
        raise TypeError(f'obsm["{key}"] is not a matrix of numbers: it is {values.dtype} of shape {values.shape}.')
    return _plain_matrix(values)


def _plain_matrix(x: Matrix) -> Matrix:
    """Without anndata's view classes, which copy the whole object when they are written to."""
    if isinstance(x, np.ndarray):
        return np.asarray(x)
    if sparse.issparse(x) and type(x).__module__.startswith("anndata"):
        return x.copy()
    return x


def first_columns(x: Matrix, count: int | None, name: str) -> Matrix:
    if count is None:
        return x
    check_count(f"n_pcs (columns of {name})", count, 1, x.shape[1])
    return columns(x, slice(0, count), count)


def columns(x: Matrix, which: Any, count: int, *, always: bool = False) -> Matrix:
    if count == x.shape[1] and not always:
        return x
    if getattr(x, "format", None) == "csc" and (in_memory(x) or count == 1):
        return x[:, which].tocsr()
    x = by_rows(x)
    return x[:, which] if in_memory(x) or is_dask(x) else Mapped(x, lambda block: block[:, which], count)


def default_source(adata: AnnData, neighbors_key: str | None = None) -> Source | None:
    """What the neighbour graph was built on, if that is recorded."""
    return source_in(adata, neighbors_key or "neighbors")


def source_in(adata: AnnData, key: str) -> Source | None:
    """The input that scanpy recorded in `uns[key]`."""
    entry = adata.uns.get(key)
    params = plain(entry.get("params", {})) if isinstance(entry, Mapping) else {}
    if params.get("use_rep") or params.get("layer"):
        source = Source.from_record(params)
        # scanpy ignores n_pcs for X.
        return replace(source, n_pcs=None) if source.use_rep == "X" else source
    if params.get("n_pcs") is None or (adata.X is not None and 0 < adata.n_vars <= N_PCS):
        return None
    return Source("X_pca", n_pcs=int(params["n_pcs"])) if params["n_pcs"] else Source()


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
    if n_pcs == 0:
        return Source()
    if inherited is not None:
        if inherited.use_rep not in ("X", "X_pca", *adata.obsm):
            raise KeyError(
                f"Earlier results were made from {inherited}, which is gone. Pass use_rep=. {_available(adata)}"
            )
        return inherited if n_pcs is None else replace(inherited, n_pcs=n_pcs)
    if adata.X is not None and 0 < adata.n_vars <= N_PCS:
        return Source()
    return Source("X_pca", None, n_pcs)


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
    inherited = (recorded or default_source(adata, neighbors_key)) if inherit else None
    source = choose_source(adata, use_rep, layer, n_pcs, inherited)
    graph = adata.uns.get(neighbors_key or "neighbors")
    if source is inherited and recorded is None and isinstance(graph, Mapping) and BEFORE_RECIPE in graph:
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
    if source.use_rep == "X":
        cells = sample_cells(matrix)
        if cells.nnz and cells.data.max() > 1 and kind_of_values(cells) == "counts":
            warn(
                f"{source} looks like raw counts, so sequencing depth will drive the result. "
                "Run scgeom.pp.recipe_pbmc(adata) first."
            )


def _missing_pca(adata: AnnData, n_pcs: int | None) -> NewPCA:
    x = by_rows(expression(adata, None))
    _check(adata, x, Source())
    genes = np.flatnonzero(adata.var.get("highly_variable", np.ones(adata.n_vars)))
    check_size((adata.n_obs, len(genes)), 'X[:, var["highly_variable"]]')
    most = min(adata.n_obs - 1, len(genes))
    count = min(N_PCS, most) if n_pcs is None else check_count("n_pcs", n_pcs, 1, most)
    logger.warning(f'There is no obsm["X_pca"]: computing {count} principal components of X.')
    x = columns(x, genes, len(genes))
    components = Components.fit(x, count)
    return NewPCA(components, components.project(x), genes)
