"""`help()` on any public name gives its arguments, its result and an example, and no more."""

import doctest
import inspect
import re

import gymnasium as gym
import numpy as np
import pytest

import sketch_pe as spe
from tests.test_public_api import NOT_CONSTRUCTED, PROMISED, PUBLIC

each_name = pytest.mark.parametrize("name", PUBLIC)
# The registries' keys, and a method that a policy with continuous actions inherits only to refuse.
UNPROMISED = re.compile(r".*\.(name|kind)|.*\.LinearPolicy\.probabilities")


def own_members(kind):
    """What `help` lists of a class, but for what it inherits from other libraries."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("sketch_pe")]
    foreign = {member for base in kind.__mro__ if base not in ours for member in vars(base)}
    return {each for base in ours for each in vars(base) if each[0] != "_"} - foreign


def callables(name):
    item = PUBLIC[name]
    if item.__name__ not in NOT_CONSTRUCTED:
        yield item
    for member in own_members(item) if inspect.isclass(item) else ():
        method = getattr(item, member)
        if inspect.isfunction(method := getattr(method, "fget", method)):
            yield method


@each_name
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    names = {"gym": gym, "np": np, "spe": spe}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert outcome.attempted > 0
    assert outcome.failed == 0


@each_name
def test_the_arguments_and_the_result_are_described(name):
    item = PUBLIC[name]
    if item.__name__ not in NOT_CONSTRUCTED:
        described = " ".join(re.findall(r"^ +([\w, ]+):", item.__doc__, re.MULTILINE))
        called = item.__init__ if inspect.isclass(item) else item
        wanted = set(inspect.signature(called).parameters) - {"self"}
        assert wanted <= set(re.findall(r"\w+", described))
    if inspect.isfunction(item) and inspect.signature(item).return_annotation is not None:
        assert "Returns:" in item.__doc__
    assert [each for each in callables(name) if not inspect.getdoc(each)] == []


@each_name
def test_no_argument_or_result_is_typed_any(name):
    for function in callables(name):
        signature = inspect.signature(function)
        kinds = [
            signature.return_annotation,
            *(p.annotation for p in signature.parameters.values()),
        ]
        assert not [kind for kind in kinds if re.match(r"(typing\.)?(Optional\[)?Any\b", str(kind))]


@pytest.mark.parametrize("name", [name for name in PUBLIC if inspect.isclass(PUBLIC[name])])
def test_a_class_shows_only_what_is_promised(name):
    owners = [each for each in PUBLIC if PUBLIC[each] in PUBLIC[name].__mro__]
    for member in own_members(PUBLIC[name]):
        if not UNPROMISED.fullmatch(f"{name}.{member}"):
            assert {f"{owner}.{member}" for owner in owners} & PROMISED
