"""Runs the example in the help of every public name, each by itself: `make examples`."""

import doctest
import warnings

import pytest
from public_names import PUBLIC


@pytest.mark.parametrize("name", PUBLIC)
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    warnings.filterwarnings("ignore", "FigureCanvasAgg is non-interactive")
    lines = doctest.DocTestParser().get_examples(PUBLIC[name].__doc__)
    assert lines
    exec("".join(line.source for line in lines if not line.options.get(doctest.SKIP)), {"__name__": "example"})
