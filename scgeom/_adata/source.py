"""Where a matrix is stored in an AnnData, and reading it from there."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ..ops.arrays.matrix import Mapped, Matrix, by_rows, in_memory, is_dask
from ..ops.validation.checks import check_count
from ..preprocessing.classify import Classified
from ..preprocessing.pca import N_PCS
from ..preprocessing.scaling import Scaling
from .options import plain, unknown

GENE_TYPES = ("gene expression", "gex", "rna")  # what 10x and others call genes in var["feature_types"]


@dataclass(frozen=True)
class Source:
    """An `obsm` entry, `X` or a layer; or its first `n_pcs` columns."""

    use_rep: str = "X"
    layer: str | None = None
    n_pcs: int | None = None

    def __str__(self) -> str:
        name = f'layers["{self.layer}"]' if self.layer else "X" if self.use_rep == "X" else f'obsm["{self.use_rep}"]'
        return name if self.n_pcs is None else f"{name}[:, :{self.n_pcs}]"

    @property
    def whole(self) -> "Source":
        return replace(self, n_pcs=None)

    def to_record(self) -> dict[str, Any]:
        return plain(vars(self))

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Source":
        n_pcs = record.get("n_pcs")
        return cls(str(record.get("use_rep") or "X"), record.get("layer"), int(n_pcs) if n_pcs else None)

    def exists_in(self, adata: AnnData) -> bool:
        if self.use_rep != "X":
            return self.use_rep in adata.obsm
        return adata.n_vars > 0 and (self.layer in adata.layers if self.layer else adata.X is not None)

    def read(self, adata: AnnData) -> Matrix:
        if self.use_rep == "X":
            return first_columns(expression(adata, self.layer), self.n_pcs, str(self.whole))
        if self.use_rep not in adata.obsm:
            raise KeyError(unknown("representation (use_rep)", self.use_rep, ["X", *adata.obsm]))
        return first_columns(obsm_matrix(adata, self.use_rep), self.n_pcs, str(self.whole))


def expression(adata: AnnData, layer: str | None) -> Matrix:
    if layer is None:
        if adata.X is None:
            raise ValueError(f"adata.X is None. Pass layer= or use_rep=. {available(adata)}")
        return _plain_matrix(adata.X)
    if layer not in adata.layers:
        raise KeyError(unknown("layer", layer, layer_names(adata)))
    return _plain_matrix(adata.layers[layer])


def classified(x: Matrix, var: pd.DataFrame | None = None) -> Classified:
    """`x` for the classifier, with the scaling that scanpy noted in `var`."""
    return Classified(by_rows(x), None if var is None else noted_scaling(var))


def noted_scaling(var: pd.DataFrame) -> Scaling | None:
    """The means and standard deviations that `sc.pp.scale` left in `var`."""
    if not {"mean", "std"} <= set(var.select_dtypes("number")):
        return None
    mean, deviation = (var[column].to_numpy(dtype=float) for column in ("mean", "std"))
    return Scaling(mean, np.where(deviation > 0, deviation, 1))


def is_gene(adata: AnnData) -> np.ndarray:
    """False for the antibodies, hashtags, guides and peaks that `var["feature_types"]` names beside genes."""
    for column in {"feature_types", "feature_type"} & set(adata.var):
        types = adata.var[column]
        if (genes := types.astype(str).str.lower().isin(GENE_TYPES)).any():
            return (genes | types.isna()).to_numpy()
    return np.ones(adata.n_vars, dtype=bool)


def layer_names(adata: AnnData) -> list[str]:
    return [name for name in adata.layers if name is not None]


def available(adata: AnnData) -> str:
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


def scanpy_source(adata: AnnData, params: Mapping[str, Any]) -> Source:
    """What scanpy's tools take for these keywords: `use_rep`, else X if it has few columns, else X_pca."""
    params = plain(params)
    if params.get("use_rep") or params.get("layer"):
        source = Source.from_record(params)
        return source.whole if source.use_rep == "X" else source  # scanpy ignores n_pcs for X
    if params.get("n_pcs") == 0 or (adata.X is not None and 0 < adata.n_vars <= N_PCS):
        return Source()
    return Source("X_pca", n_pcs=params.get("n_pcs"))
