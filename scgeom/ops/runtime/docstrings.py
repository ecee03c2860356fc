"""Keywords that many functions share are explained once, here, and filled into each docstring that leaves them out."""

import inspect
import re
import textwrap
from collections.abc import Callable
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
SECTION = re.compile(r"^(?=[A-Z][A-Za-z ]+\n-{3,}\n)", re.MULTILINE)
HEADING = "Parameters\n----------\n"
WIDTH = 116


def explained(*sources: Any) -> Callable[[T], T]:
    """Complete the Parameters of a function or class: from the docstrings of the `sources`, or else from `SHARED`."""

    def complete(public: Any) -> Any:
        if not public.__doc__:
            return public
        names = list(inspect.signature(public).parameters)
        known = {name: textwrap.fill(text, WIDTH) for name, text in SHARED.items()}
        for source in reversed(sources):
            known |= {name: text for group, text in parameters_of(source).items() for name in group}
        entries = parameters_of(public)
        own = {name for group in entries for name in group}
        missing: dict[str, list[str]] = {}
        for name in names:
            if name in known and name not in own:
                missing.setdefault(known[name], []).append(name)
        if not missing:
            return public
        entries |= {tuple(group): text for text, group in missing.items()}
        order = sorted(entries, key=lambda group: names.index(group[0]) if group[0] in names else len(names))
        section = "\n".join(f"{', '.join(group)}\n{textwrap.indent(entries[group], '    ')}" for group in order)
        summary, *others = (part.strip() for part in _sections(public) if not part.startswith(HEADING))
        public.__doc__ = "\n\n".join([summary, HEADING + section, *others])
        return public

    return complete


def parameters_of(public: Any) -> dict[tuple[str, ...], str]:
    """The entries under Parameters in a docstring: the keywords that each names, and its text."""
    section = next((part.removeprefix(HEADING) for part in _sections(public) if part.startswith(HEADING)), "")
    entries = re.findall(r"^(\S.*)\n((?:(?: .*)?\n)*)", section + "\n", re.MULTILINE)
    return {tuple(names.split(", ")): textwrap.dedent(text).strip() for names, text in entries}


def _sections(public: Any) -> list[str]:
    return SECTION.split(inspect.cleandoc(public.__doc__ or ""))
