"""Saving and loading, and what a damaged file does."""

import contextlib
import io
import json
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from sketch_pe.agents import AGENTS
from sketch_pe.core.checks import keyword_options
from sketch_pe.core.rows import dense_rows
from sketch_pe.features import FEATURES, make_features
from tests.support.toy_envs import Drift, Spy, counter, drive, stay

SMALL = {
    "rbf": {"centres": 5},
    "spline": {"centres": 5},
    "tiles": {"tilings": 2, "tiles": 3, "size": 9},
    "tiled-rbf": {"tilings": 2, "tiles": 3},
    "fourier": {"order": 3},
    "random-fourier": {"n_features": 6},
}
STATES = list(range(8))


def small_result(agent="atd-l", kind="tiles"):
    env = counter(9, end=6)
    options = {"k": 3} if "k" in keyword_options(AGENTS[agent]) else {}
    features = make_features(kind, env.observation_space, seed=0, **SMALL.get(kind, {}))
    return spe.evaluate(
        env, stay, gamma=0.9, steps=40, agent=agent, agent_kwargs=options, features=features, seed=0
    )


def more_steps(features):
    """They follow on from `small_result`'s last, so the saved trace counts."""
    return spe.Transitions(features([4, 5]), [2.0, -1.0], [0.9, 0.0], features([5, 6]))


def contents(path):
    with np.load(path) as file:
        arrays = dict(file)
    return json.loads(arrays.pop("header").item()), arrays


def write(path, header, arrays):
    np.savez(path, header=json.dumps(header), **arrays)
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A sound file for each learner, with the kinds of features taking turns."""
    folder = tmp_path_factory.mktemp("saved")
    for agent, kind in zip(AGENTS, 3 * list(FEATURES), strict=False):
        spe.save(folder / f"{agent}.npz", small_result(agent, kind))
    spe.save(folder / "atd-l.npz", small_result())
    return folder


@pytest.mark.filterwarnings("ignore:An observed state")
@pytest.mark.parametrize("kind", ["tiles", "rbf"])
@pytest.mark.parametrize("agent", AGENTS)
def test_save_load_and_continue_equals_an_unbroken_run(tmp_path, agent, kind):
    spe.save(tmp_path / "result", small_result(agent, kind))
    loaded, unbroken = spe.load(tmp_path / "result"), small_result(agent, kind)
    assert (loaded.gamma, loaded.steps) == (0.9, 40)
    for each in (loaded, unbroken):
        each.agent.update(more_steps(each.features))
    assert_allclose(loaded.predict(STATES), unbroken.predict(STATES), rtol=1e-6, atol=1e-8)


def test_an_agent_and_a_feature_map_are_saved_alone(tmp_path):
    result = small_result()
    spe.save(tmp_path / "agent.npz", result.agent)
    spe.save(tmp_path / "features.npz", result.features)
    agent, features = spe.load(tmp_path / "agent.npz"), spe.load(tmp_path / "features.npz")
    assert isinstance(agent, spe.LeftSketchedATD)
    assert_allclose(agent.predict(features(STATES)), result.predict(STATES))


def test_an_evaluator_is_saved_with_its_buffered_steps_and_goes_on_in_a_new_wrapper(tmp_path):
    def wrap(**options):
        return spe.SketchedEvaluator(gym.make("Blackjack-v1"), gamma=1, seed=0, **options)

    env = drive(wrap(), 50)
    spe.save(tmp_path / "run.npz", env)
    loaded = spe.load(tmp_path / "run.npz")
    resumed = drive(wrap(agent=loaded.agent, features=loaded.features), 50, seed=1)
    assert loaded.steps == 50
    assert_allclose(resumed.agent.weights, drive(env, 50, seed=1).agent.weights, atol=1e-8)


def test_own_features_are_passed_again(tmp_path, folder):
    result = spe.evaluate(Drift(), stay, gamma=0.9, steps=50, features=np.tanh, agent="lstd")
    spe.save(tmp_path / "own.npz", result)
    loaded = spe.load(tmp_path / "own.npz", features=np.tanh)
    assert loaded.value([1, 2]) == pytest.approx(np.tanh([1, 2]) @ result.agent.weights)
    with pytest.raises(ValueError, match="Pass them again"):
        spe.load(tmp_path / "own.npz")
    with pytest.raises(ValueError, match=r"shape \(1, 1\).*\(1, 2\)"):
        spe.load(tmp_path / "own.npz", features=lambda batch: batch[:, :1]).value([1, 2])
    with pytest.raises(ValueError, match="its own features"):
        spe.load(folder / "td.npz", features=np.tanh)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    path = tmp_path / "result.npz"
    spe.save(path, small_result())
    before = path.read_bytes()
    for item in ("text", spe.evaluate(counter(3), stay, gamma=0.9, steps=5, agent=Spy())):
        with pytest.raises(ValueError, match=r"not (str|Spy)"):
            spe.save(path, item)
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="No space"):
        spe.save(path, small_result("td"))
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


@pytest.mark.parametrize(
    ("header_change", "array_change", "message"),
    [
        ({"version": 5}, {}, "version is 5, newer"),
        ({"version": "1"}, {}, "not valid"),
        ({"format": "other"}, {}, "no sketch_pe header"),
        ({"kind": "model"}, {}, "'model'"),
        ({}, {"state.features.offsets": np.zeros(3)}, r"features.offsets' has shape \(3,\)"),
        ({}, {"state.features.table": np.full(8, 99, np.uint32)}, "does not match"),
        ({}, {"state.features.bounds": np.array([[np.nan], [1]])}, "NaN"),
        ({}, {"state.features.bounds": np.array([print], object)}, "not a plain array"),
    ],
)
def test_a_wrong_file_names_its_cause(tmp_path, folder, header_change, array_change, message):
    header, arrays = contents(folder / "atd-l.npz")
    with pytest.raises(ValueError, match=f"wrong.npz.*{message}"):
        spe.load(write(tmp_path / "wrong.npz", header | header_change, arrays | array_change))


def test_foreign_and_oversized_files_are_refused(tmp_path, monkeypatch):
    np.savez(tmp_path / "foreign.npz", weights=np.ones(3))
    np.save(tmp_path / "array.npy", np.ones(3))
    np.savez_compressed(tmp_path / "large.npz", zeros=np.zeros(10**6))
    lie = io.BytesIO()
    layout = {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
    np.lib.format.write_array_header_1_0(lie, layout)
    with zipfile.ZipFile(tmp_path / "lie.npz", "w") as archive:
        archive.writestr("header.npy", lie.getvalue())
    monkeypatch.setenv("SKETCH_PE_MAX_GIB", "0.001")
    causes = {"foreign.npz": "header", "array.npy": "not an .npz", "large.npz": "GiB"}
    for name, cause in (causes | {"lie.npz": "damaged"}).items():
        with pytest.raises(ValueError, match=cause):
            spe.load(tmp_path / name)


@given(share=st.floats(0, 1, exclude_max=True))
def test_a_truncated_file_is_refused(folder, share):
    whole = (folder / "atd-l.npz").read_bytes()
    (folder / "cut").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(ValueError, match="truncated"):
        spe.load(folder / "cut")


@settings(max_examples=150)
@given(data=st.data(), flip=st.integers(1, 255))
def test_a_changed_byte_is_refused_or_changes_nothing(folder, data, flip):
    damaged = bytearray((folder / "atd-l.npz").read_bytes())
    damaged[data.draw(st.sampled_from(range(len(damaged))))] ^= flip
    (folder / "flipped").write_bytes(damaged)
    try:
        loaded = spe.load(folder / "flipped")
    except ValueError:
        return
    assert_array_equal(loaded.predict(STATES), spe.load(folder / "atd-l.npz").predict(STATES))


def entries(state):
    for key, value in state.items():
        yield state, key
        if isinstance(value, dict):
            yield from entries(value)


JUNK = [None, True, -1, 0, 2, 0.5, 10**12, 10**400, np.nan, "x", [], [[1]], {}, {"$array": "x"}]
SPOILERS = [
    lambda array: array[..., :-1] if array.ndim else array[None],
    lambda array: array[:0] if array.ndim else array[None],
    lambda array: array.T,
    lambda array: array[None],
    lambda array: array.astype(np.float32),
    lambda array: array.astype(str),
    lambda array: np.full_like(array, 10**9),
    lambda array: np.full(array.shape, -7).astype(array.dtype),
    np.zeros_like,
]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400)
@given(data=st.data(), agent=st.sampled_from(list(AGENTS)))
def test_any_one_wrong_entry_is_refused_or_safe_to_use(folder, data, agent):
    header, arrays = contents(folder / f"{agent}.npz")
    if data.draw(st.booleans()):
        name = data.draw(st.sampled_from(list(arrays)))
        arrays[name] = data.draw(st.sampled_from(SPOILERS))(arrays[name])
    else:
        holder, key = data.draw(st.sampled_from(list(entries(header))))
        holder[key] = data.draw(st.sampled_from(JUNK))
        if data.draw(st.booleans()):
            del holder[key]
    # Some changes give another sound file. Anything but a ValueError fails the test.
    with contextlib.suppress(ValueError):
        loaded = spe.load(write(folder / "edited.npz", header, arrays))
        rows = loaded.features.encode(np.array(STATES))
        assert isinstance(rows, np.ndarray) or rows.parts[1].max(initial=0) < rows.shape[1]
        assert dense_rows(rows).shape == (8, loaded.agent.n_features)
        loaded.agent.update(more_steps(loaded.features))
        assert np.isfinite(loaded.predict(STATES)).all()
