"""Saved results of logs, comparisons, episodes and control: refused if damaged, or else sound."""

import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sketch_pe as spe
from tests.evaluation.test_storage import JUNK, SPOILERS, contents, entries, write

pytestmark = pytest.mark.filterwarnings("ignore")
FIXTURES = Path(__file__).parents[1] / "fixtures"


def of_estimate(result, seen):
    low, high = result.interval or (-np.inf, np.inf)
    assert low <= high
    return [repr(result), result.start_value, low, high, result.problem, result.value(seen)]


def of_log(result, seen, action):
    assert all(low <= high for _, low, high in result.estimators.values())
    return [*of_estimate(result, seen), result.action_value(seen, action), result.estimators]


def of_comparison(results):
    valued = [name for name, each in results.items() if each.interval]
    assert all(results[name].interval[0] <= results[name].interval[1] for name in valued)
    gaps = [results.difference(name, results.best) for name in valued]
    assert all(low <= high for _, low, high in gaps)
    return [repr(results), results.best, gaps]


# What a user would ask of each.
USES = {
    "labels": lambda result: of_log(result, 0, "wait"),
    "continuous": lambda result: of_log(result, 0.5, [0.1]),
    "log-comparison": of_comparison,
    "comparison": of_comparison,
    "episodic": lambda result: of_estimate(result, 0),
    "tuned": lambda result: of_estimate(result, [0.2, 0.4]),
    "greedy": lambda policy: [repr(policy), policy(1), policy.q_values([0, 1]).tolist()],
    "linear": lambda policy: [policy(np.ones(policy.gain.shape[1])).tolist()],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, (x, u) = tmp_path_factory.mktemp("saved"), np.random.default_rng(0).random((2, 200))
    log = spe.Log(observations=x, actions=u, rewards=x * u, probabilities=np.ones(200))
    lake, ways = gym.make("FrozenLake-v1"), {"down": lambda _: 1, "right": lambda _: 2}
    made = {
        "labels": spe.load(FIXTURES / "logged-2" / "log-estimate.npz"),
        "continuous": spe.evaluate(log, lambda x: x, gamma=0.5, seed=0),
        "log-comparison": spe.compare(log, {"a": np.sqrt, "b": np.square}, gamma=0.5, seed=0),
        "comparison": spe.compare(lake, ways, episodic=True, steps=300, seed=0),
        "episodic": spe.evaluate(lake, ways["down"], episodic=True, steps=300, seed=0),
        "tuned": spe.evaluate(gym.make("PuddleWorld-v0"), steps=400, seed=0),
        "greedy": spe.lspi(gym.make("sketch_pe/ChainWalk-v0", n_states=4), steps=200, seed=0),
        "linear": spe.LinearPolicy([[1.0, -2.0]]),
    }
    for name, item in made.items():
        spe.save(folder / f"{name}.npz", item)
    return folder


@settings(max_examples=200)
@given(data=st.data(), name=st.sampled_from(list(USES)), flip=st.integers(0, 255))
def test_a_changed_or_cut_file_is_refused_or_gives_the_same_answers(folder, data, name, flip):
    damaged = bytearray((folder / f"{name}.npz").read_bytes())
    at = data.draw(st.integers(0, 999)) * len(damaged) // 1000
    damaged[at] ^= flip
    (folder / "damaged").write_bytes(damaged if flip else damaged[:at])
    try:
        loaded = spe.load(folder / "damaged")
    except ValueError:
        return
    assert USES[name](loaded) == USES[name](spe.load(folder / f"{name}.npz"))


def all_entries(header):
    """Those inside lists too."""
    for holder, key in entries(header):
        yield holder, key
        for index, each in enumerate(holder[key] if isinstance(holder[key], list) else ()):
            yield holder[key], index
            yield from all_entries(each if isinstance(each, dict) else {})


@settings(max_examples=600)
@given(data=st.data(), name=st.sampled_from(list(USES)))
def test_any_one_wrong_entry_is_refused_or_leaves_a_sound_result(folder, data, name):
    header, arrays = contents(folder / f"{name}.npz")
    if data.draw(st.booleans()):
        array = data.draw(st.sampled_from(list(arrays)))
        arrays[array] = data.draw(st.sampled_from(SPOILERS))(arrays[array])
    else:
        holder, key = data.draw(st.sampled_from(list(all_entries(header))))
        holder[key] = data.draw(st.sampled_from(JUNK))
        if data.draw(st.booleans()):
            del holder[key]
    try:
        USES[name](spe.load(write(folder / "edited.npz", header, arrays)))
    except ValueError as error:
        # Ours are sentences, and NumPy's are not.
        assert re.search(r"[.?]$|^Cannot load|^action must", str(error))  # noqa: PT017


def test_a_header_with_a_number_that_is_no_character_is_refused(tmp_path):
    spe.save(path := tmp_path / "tiles.npz", spe.TileCoder(gym.spaces.Box(0, 1)))
    with np.load(path) as file:
        arrays = dict(file)
    codes = arrays["header"].reshape(1).view(np.uint32)
    codes[arrays["header"].item().index('"tiles"') + 1] = 0x7FFF_FFFF
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match="header"):
        spe.load(path)
