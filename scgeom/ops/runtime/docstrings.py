"""Keywords and attributes that are shared are explained once, and filled into each docstring that leaves them out."""

import inspect
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

SHARED = {
    "adata": "The annotated cells. Of a MuData, the joint `obs`, `obsm` and `obsp` are used.",
    "basis": 'The map: `obsm[basis]`, else `obsm["X_" + basis]`.',
    "use_rep": 'The data: a key of `obsm`, or "X". The default is what the neighbour graph was built on; else `X` if '
    "it has at most 50 columns; else `X_pca`, which is computed if it is missing.",
    "layer": "Use `layers[layer]` in place of `X`.",
    "n_pcs": "Use only this many of the first columns of the data.",
    "gene_symbols": "The `var` column that names the genes, if `var_names` does not.",
    "key_added": "Store the map in `obsm[key_added]`, and use this name for its columns in `obs`.",
    "copy": "Return a changed copy of `adata`, instead of changing it in place.",
    "n_components": "The number of dimensions of the map.",
    "metric": 'The distance between cells: "euclidean", "cosine", "correlation" or "manhattan".',
    "perplexity": "The effective number of neighbours. The default is 30, or a third of the cells if that is fewer.",
    "normalization_dim": "What sums to 1: each row (1), each column (0), the whole matrix ((0, 1)), or nothing (None).",
    "K": "The rank of the neighbour that sets each point's bandwidth. The default is 7.",
    "random_state": "The seed. On one machine, the same seed gives the same result for any number of threads.",
    "device": 'Where to compute: "auto" is a CUDA GPU if one works, else the CPU; or "cpu", "cuda", "cuda:N", "mps".',
    "keops": 'Whether KeOps computes the sums over all pairs of cells. "auto" takes it on CUDA, if it can compile. '
    "True is an error where it cannot work.",
    "progress": "Show a progress bar for work that takes over three seconds.",
    "title": "The title, in place of the default one.",
    "ax": "Draw on these Matplotlib axes, and not in a new figure.",
    "show": "Show the figure and return nothing. False returns the axes. The default is `scanpy.settings.autoshow`.",
    "return_fig": "Return the figure, and do not show it.",
    "save": "Save the figure at this path, whose ending names the format.",
}
# Fitted attributes. A docstring asks for one by listing its name without a text.
SHARED_ATTRIBUTES = {
    "n_iter_": "The number of steps that were taken.",
    "n_neighbors_": "The number of neighbours that was used.",
    "perplexity_": "The perplexity that was used.",
}
SECTION = re.compile(r"^(?=[A-Z][A-Za-z ]+\n-{3,}\n)", re.MULTILINE)
PARAMETERS, ATTRIBUTES = "Parameters\n----------\n", "Attributes\n----------\n"
WIDTH = 116

Entries = dict[tuple[str, ...], str]
"""A section of a docstring: the names that each entry lists, and its text."""


def explained(*sources: Any) -> Callable[[T], T]:
    """Complete the Parameters of a function or class: from the docstrings of the `sources`, or else from `SHARED`.

    A class also gets the Attributes of those sources that are its base classes, and the texts of `SHARED_ATTRIBUTES`.
    """

    def complete(public: Any) -> Any:
        if not public.__doc__:
            return public
        filled = {PARAMETERS: _all_parameters(public, sources), ATTRIBUTES: _all_attributes(public, sources)}
        if all(entries == _entries(public, heading) for heading, entries in filled.items()):
            return public
        summary, *others = (part.strip() for part in _sections(public) if not part.startswith(tuple(filled)))
        sections = [heading + _as_text(entries) for heading, entries in filled.items() if entries]
        public.__doc__ = "\n\n".join([summary, *sections, *others])
        return public

    return complete


def parameters_of(public: Any) -> Entries:
    """The entries under Parameters in a docstring."""
    return _entries(public, PARAMETERS)


def attributes_of(public: Any) -> Entries:
    """The entries under Attributes in a docstring."""
    return _entries(public, ATTRIBUTES)


def _all_parameters(public: Any, sources: Sequence[Any]) -> Entries:
    """Its own entries and the known ones that it lacks, in the order of the signature."""
    names, entries = _keywords(public), parameters_of(public)
    known = {name: textwrap.fill(text, WIDTH) for name, text in SHARED.items()}
    for source in reversed(sources):
        known |= {name: text for group, text in parameters_of(source).items() for name in group}
    own = {name for group in entries for name in group}
    missing: dict[str, list[str]] = {}
    for name in names:
        if name in known and name not in own:
            missing.setdefault(known[name], []).append(name)
    entries |= {tuple(group): text for text, group in missing.items()}
    order = sorted(entries, key=lambda group: names.index(group[0]) if group[0] in names else len(names))
    return {group: entries[group] for group in order}


def _all_attributes(public: Any, sources: Sequence[Any]) -> Entries:
    """The inherited entries, and then its own. A class that drops its base's keyword `x` does not inherit `x_`."""
    entries: Entries = {}
    for base in reversed(sources):
        if base in getattr(public, "__mro__", ()) and (inherited := attributes_of(base)):
            dropped = {f"{name}_" for name in set(_keywords(base)) - set(_keywords(public))}
            entries |= {group: text for group, text in inherited.items() if dropped.isdisjoint(group)}
    return entries | {
        group: text or SHARED_ATTRIBUTES.get(group[0], "") for group, text in attributes_of(public).items()
    }


def _keywords(public: Any) -> list[str]:
    parameters = inspect.signature(public).parameters.values()
    return [f"**{each.name}" if each.kind is each.VAR_KEYWORD else each.name for each in parameters]


def _entries(public: Any, heading: str) -> Entries:
    section = next((part.removeprefix(heading) for part in _sections(public) if part.startswith(heading)), "")
    entries = re.findall(r"^(\S.*)\n((?:(?: .*)?\n)*)", section + "\n", re.MULTILINE)
    return {tuple(names.split(", ")): textwrap.dedent(text).strip() for names, text in entries}


def _as_text(entries: Entries) -> str:
    return "\n".join(f"{', '.join(group)}\n{textwrap.indent(text, '    ')}" for group, text in entries.items())


def _sections(public: Any) -> list[str]:
    return SECTION.split(inspect.cleandoc(public.__doc__ or ""))
