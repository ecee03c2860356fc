"""`help()` explains every keyword and the result, and has an example. `make examples` runs those."""

import inspect
import re

import pytest
from public_names import PUBLIC

import scgeom
from scgeom.ops.runtime.docstrings import attributes_of, explained, parameters_of


@pytest.mark.parametrize("name", PUBLIC)
def test_help_is_complete(name):
    public = PUBLIC[name]
    text, entries = inspect.cleandoc(public.__doc__), parameters_of(public)
    parameters = inspect.signature(public).parameters.values()
    named = {each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
    described = {keyword.lstrip("\\*") for group, entry in entries.items() if entry for keyword in group}
    assert named <= described
    if not any(each.kind is each.VAR_KEYWORD for each in parameters):
        assert described <= named
    assert not re.search(r"^\s*(See|As in|As for) :(class|func):`[\w.~]+`\.$", text, re.MULTILINE)
    assert "Examples\n--------\n" in text and ">>> " in text
    if not inspect.isclass(public):
        assert "Returns\n-------\n" in text
    elif issubclass(public, scgeom.DRModule):
        assert "Attributes\n----------\n" in text and all(attributes_of(public).values())


def test_shared_keywords_are_filled_in_without_replacing_a_function_s_own():
    def source(rate):
        """Parameters
        ----------
        rate
            From the source.
        """

    @explained(source)
    def function(copy, rate, basis):
        """Summary.

        Parameters
        ----------
        basis
            Its own.

        Returns
        -------
        Nothing.
        """

    entries = parameters_of(function)
    assert list(entries) == [("copy",), ("rate",), ("basis",)]
    assert (entries["rate",], entries["basis",]) == ("From the source.", "Its own.")
    assert function.__doc__.startswith("Summary.\n\nParameters") and function.__doc__.endswith("-------\nNothing.")
