"""Keywords that all public functions share, resolved in one place."""

import inspect
from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from difflib import get_close_matches
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from anndata import AnnData

from ..ops.runtime.docstrings import explained
from ..ops.runtime.entry import public_call
from ..ops.runtime.report import listing
from ..ops.validation.checks import make_rng
from .multimodal import call_on_joint_slots, is_mudata

P = ParamSpec("P")
R = TypeVar("R")


def unknown(what: str, name: object, known: Collection[Any]) -> str:
    """The message for a name that does not exist."""
    names = {str(candidate).lower(): str(candidate) for candidate in known}
    close = [names[match] for match in get_close_matches(str(name).lower(), names, n=3)]
    hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
    return f"There is no {what} {name!r}.{hint} Available: {listing(known)}."


def check_keywords(function: str, given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise TypeError(f"{function}: {unknown('keyword', name, known)}")


def _check_seed(random_state: Any) -> None:
    """Reject an invalid seed even in a call that draws no random numbers. A generator is not advanced."""
    try:
        make_rng(deepcopy(random_state))
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"random_state must be a non-negative integer, a NumPy generator or None, not {random_state!r}."
        ) from error


def tool(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a public function whose first argument is an AnnData.

    It accepts a MuData and scanpy 1.13's `use=`, `out=` and `rng=`, and answers a misspelt keyword with the list of
    real ones. A function with `**kwargs` checks those itself. Its help gets the shared keywords that it leaves out.
    """
    parameters = inspect.signature(function).parameters
    known = list(parameters)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())

    @public_call
    @wraps(explained()(function))
    def resolved(*args: Any, **keywords: Any) -> Any:
        for alias in ("use", "out", "rng"):
            if alias not in keywords:
                continue
            name, value = _translate(alias, keywords.pop(alias), known)
            if name in keywords:
                raise TypeError(f"{function.__name__}: pass {alias}= or {name}=, not both.")
            keywords[name] = value
        if not takes_any:
            check_keywords(function.__name__, keywords, known)
        if "random_state" in keywords:
            _check_seed(keywords["random_state"])
        adata = args[0] if args else keywords.get("adata")
        if not (isinstance(adata, AnnData) or is_mudata(adata)):
            raise TypeError(
                f"{function.__name__} takes an AnnData or a MuData, not {type(adata).__name__}. "
                "For arrays, use the estimators, such as scgeom.GeometricAutoencoder."
            )
        if any(map(is_mudata, (*args, *keywords.values()))):
            return call_on_joint_slots(function, args, keywords)
        return function(*args, **keywords)

    return resolved


def _translate(alias: str, value: Any, known: Collection[str]) -> tuple[str, Any]:
    if alias == "rng":
        return "random_state", value
    # anndata's accessors, such as A.obsm["X_pca"], print as that text; scanpy also takes "obsm.X_pca".
    text = value if isinstance(value, str) or value is None else repr(value).removeprefix("A.")
    slot, key = None, text
    for candidate in ("obsm", "layers", "obsp"):
        if text and text.startswith((f"{candidate}.", f"{candidate}[")):
            slot, key = candidate, text[len(candidate) + 1 :].removesuffix("]").strip("'\"")
    if alias == "out":
        return "key_added", None if value is False else key
    if slot == "obsp":
        return "neighbors_key", str(key).removesuffix("connectivities").removesuffix("_") or None
    if slot == "layers" or "use_rep" not in known:
        return "layer", None if key == "X" else key
    return "use_rep", key


def writable(adata: AnnData, *, copy: bool) -> AnnData:
    """The object to write a finished result to. A view is turned into an actual AnnData, as in scanpy."""
    if copy:
        return adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    if adata.is_view:
        # anndata has no public call for this; scanpy makes the same one.
        adata._init_as_actual(adata.copy())
    return adata


def check_writable(adata: AnnData, *, copy: bool) -> None:
    if adata.is_view and adata.isbacked and not copy:
        raise ValueError("A view of a backed AnnData cannot hold results. Use `adata[mask].to_memory()` first.")


def obs_column(adata: AnnData, name: str) -> Any:
    if name not in adata.obs:
        raise KeyError(unknown("obs column", name, adata.obs.columns))
    return adata.obs[name]


def obs_groups(adata: AnnData, name: str) -> Any:
    column = obs_column(adata, name)
    if column.dtype.kind == "f" and (column.dropna() % 1).any():
        raise TypeError(f'obs["{name}"] holds continuous values, not groups. Bin it first, as with pandas.cut.')
    return column


def plain(params: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that a file can hold: numbers and text."""
    values = {name: value.item() if getattr(value, "ndim", 1) == 0 else value for name, value in params.items()}
    return {name: value for name, value in values.items() if isinstance(value, bool | int | float | str)}
