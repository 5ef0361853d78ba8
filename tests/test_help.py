"""`help()` on any public name gives its arguments, its result and an example, and no more."""

import doctest
import inspect
import re

import gymnasium as gym
import numpy as np
import pytest

import sketch_pe as spe
from tests.test_public_api import NOT_CONSTRUCTED, PUBLIC

each_name = pytest.mark.parametrize("name", PUBLIC)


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


@each_name
def test_no_argument_or_result_is_typed_any(name):
    item = PUBLIC[name]
    if item.__name__ not in NOT_CONSTRUCTED:
        signature = inspect.signature(item.__init__ if inspect.isclass(item) else item)
        kinds = [
            signature.return_annotation,
            *(p.annotation for p in signature.parameters.values()),
        ]
        assert not [kind for kind in kinds if re.match(r"(typing\.)?(Optional\[)?Any\b", str(kind))]
