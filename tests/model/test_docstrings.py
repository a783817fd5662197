"""Every public name has a numpydoc docstring, and its example runs with `bh` and `np` imported."""

import doctest
import inspect
import re
from functools import cached_property

import numpy as np
import pytest

import betahat as bh
import betahat.sklearn
from betahat.inference.hypotheses import HypothesisTest
from betahat.model.explicit import Matrices
from betahat.model.named import NamedVector

EXPORTS = [getattr(module, name) for module in (bh, bh.datasets, betahat.sklearn) for name in module.__all__]
CLASSES = [*filter(inspect.isclass, EXPORTS), HypothesisTest, Matrices, NamedVector]
# The members of these classes implement internal interfaces.
OPAQUE_CLASSES = (bh.Cluster, bh.HAC, bh.DriscollKraay, bh.BetahatError, bh.BetahatWarning)
MEMBERS = {
    f"{base.__name__}.{name}": member
    for cls in CLASSES
    for base in cls.__mro__
    if cls not in OPAQUE_CLASSES and base.__module__.startswith("betahat")
    for name, member in vars(base).items()
    # scikit-learn generates the set_*_request methods.
    if not name.startswith(("_", "set_"))
}
FUNCTIONS = {
    name: value
    for name, value in ({export.__name__: export for export in EXPORTS} | MEMBERS).items()
    if inspect.isfunction(value)
}
DOCUMENTED = FUNCTIONS | {cls.__name__: cls for cls in CLASSES}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_docstring_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docstring = inspect.cleandoc(DOCUMENTED[name].__doc__ or "")
    assert "\nExamples\n--------\n" in docstring
    test = doctest.DocTestParser().get_doctest(docstring, {"bh": bh, "np": np}, name, None, 0)
    assert any(example.want for example in test.examples)
    assert doctest.DocTestRunner(verbose=False).run(test).failed == 0


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_lists_every_parameter(name):
    function = inspect.unwrap(FUNCTIONS[name])
    section = inspect.cleandoc(function.__doc__ or "").partition("\nParameters\n----------\n")[2].partition("\n\n")[0]
    documented = {word for entry in re.findall(r"(?m)^\S[^:\n]*", section) for word in re.findall(r"\w+", entry)}
    assert documented == inspect.signature(function).parameters.keys() - {"self"}


def test_properties_have_docstrings():
    properties = {name: member for name, member in MEMBERS.items() if isinstance(member, property | cached_property)}
    assert len(properties) > 20
    assert [name for name, member in properties.items() if not member.__doc__] == []
