"""A saved result can be shared: it holds no row of its log."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

import sketch_pe as spe
from sketch_pe.core.keys import fingerprints
from tests.evaluation.ope.support import scored


def saved_arrays(rows, policy, path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rows, columns=["a", "b", "c", "d"]).assign(done=1, town="x")
    table["act"], table["pay"] = rng.integers(2, size=len(rows)), np.sin(rows).sum(axis=1)
    roles = {"actions": "act", "rewards": "pay", "terminations": "done"}
    log = spe.Log.from_table(table, observations=["a", "b", "c", "d", "town"], **roles)
    spe.save(path, scored(log, policy))
    with np.load(path) as file:
        return {name: file[name] for name in file if name != "header"}


@pytest.mark.parametrize("policy", [lambda _: 1, None], ids=["a policy", "the logger"])
@pytest.mark.parametrize("distinct", [40, 2000])
def test_no_cell_is_in_the_file(distinct, policy, tmp_path):
    rng = np.random.default_rng(0)
    states = rng.normal(5000, 10, (distinct, 4))
    states[:, 3] = 70_001 + 2 * rng.integers(200, size=distinct)
    for name, array in saved_arrays(np.resize(states, (2000, 4)), policy, tmp_path / "a").items():
        assert np.isin(array, states).sum() <= 2, name


def test_undoing_the_features_scaling_gives_no_row(tmp_path):
    rows = np.random.default_rng(0).normal(size=(1000, 4))
    saved = saved_arrays(rows, lambda _: 1, tmp_path / "a")
    own = {name.split(".")[-1]: each for name, each in saved.items() if "features" in name}
    bounded = (own["centres"] @ np.linalg.pinv(own["metric"]))[:, :4]
    undone = bounded / np.sqrt(1 - (bounded / 6) ** 2) / own["scale"][:4] + own["mean"][:4]
    assert 0.02 < KDTree(rows).query(undone)[0].min() < 0.5


def test_fingerprints_are_those_that_files_hold():
    """The first output of SplitMix64 from a seed of 0 is published. Here 0 gives no other term."""
    assert fingerprints(np.zeros((1, 2))) == [0xE220A8397B1DCDAF >> 16]
