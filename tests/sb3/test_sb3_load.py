"""`sb3.load`: every kind of model, each with its own statistics and no other's."""

import os
import pickle
import subprocess
import sys

import gymnasium as gym
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stable_baselines3 import DQN, SAC, HerReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecNormalize

import sketch_pe as spe
from sketch_pe import sb3
from tests.support.models import (
    RECIPES,
    SMALL,
    global_streams,
    model,
    observations_for,
    untrained,
)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def used(path, capsys):
    """The name of the statistics that the model is given."""
    sb3.load(path, verbose=True)
    return capsys.readouterr().err.partition("using ")[2].strip() or None


def saved(trained, path, statistics=None):
    trained.save(path)
    if statistics:
        trained.get_vec_normalize_env().save(statistics)
    return trained


def normalised_dqn(seed=0):
    """Its file does not show that it was normalised, since all that it saw is within bounds."""
    env = VecNormalize(make_vec_env("CartPole-v1", seed=seed), clip_obs=0.4)
    return DQN("MlpPolicy", env, buffer_size=64, seed=seed).learn(64)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("mark",)


@pytest.mark.parametrize("name", RECIPES)
def test_a_loaded_model_acts_as_it_did_and_draws_from_no_global_stream(name):
    trained, observations = model(name), observations_for(name)
    saved(trained, "model.zip", RECIPES[name][3] and "any name.pkl")
    before, loaded = global_streams(), sb3.load("model", seed=1)
    assert global_streams() == before
    expected = sb3.policy(trained, seed=1).actions(observations)
    assert_array_equal(loaded.actions(observations), expected)


def test_her_needs_no_env():
    env = BitFlippingEnv(3)
    trained = DQN("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, **SMALL)
    saved(trained, "her.zip")
    policy, starts = sb3.load(".", deterministic=True), [env.reset(seed=n)[0] for n in range(9)]
    assert list(map(policy, starts)) == [trained.predict(s, deterministic=True)[0] for s in starts]


def test_each_checkpoint_has_its_own_statistics_or_is_refused(capsys, tmp_path):
    trained = untrained("a2c")
    trained.learn(48, CheckpointCallback(16, ".", "my_run[1]", save_vecnormalize=True))
    for steps in 16, 32:
        expected = f"my_run[1]_vecnormalize_{steps}_steps.pkl"
        assert used(f"my_run[1]_{steps}_steps.zip", capsys) == expected
    (tmp_path / expected).unlink()
    with pytest.raises(ValueError, match="known to be its own"):
        sb3.load("my_run[1]_32_steps.zip")


@pytest.mark.parametrize("name", ["vec_normalize.pkl", "stats.pkl", "ours-vec-normalize.pkl"])
@pytest.mark.parametrize("train", [normalised_dqn, lambda: model("a2c")], ids=["dqn", "a2c"])
def test_statistics_go_to_no_model_of_another_run(name, train, capsys):
    saved(train(), "ours.zip", name)
    saved(model("dqn"), "raw_dqn.zip"), saved(model("ppo"), "raw_ppo.zip")
    saved(untrained("a2c").learn(10), "other.zip")
    found = [used(each, capsys) for each in ("ours", "raw_dqn", "raw_ppo")]
    assert found == [name, None, None]
    with pytest.raises(ValueError, match="has no statistics beside it"):
        sb3.load("other.zip")


@pytest.mark.parametrize(("algorithm", "env"), [(SAC, "Pendulum-v1"), (DQN, "CartPole-v1")])
def test_an_off_policy_model_that_lost_its_statistics_is_refused(algorithm, env):
    options = {"policy_kwargs": {"net_arch": [16]}, "learning_starts": 990, "seed": 0}
    wrappers = {"raw": lambda envs: envs, "lost": lambda envs: VecNormalize(envs, clip_obs=4)}
    for name, wrap in wrappers.items():
        trained = algorithm("MlpPolicy", wrap(make_vec_env(env, seed=0)), **options).learn(1050)
        # Nothing else gives it away.
        trained._last_obs = trained._last_obs.clip(-0.4, 0.4)
        trained.save(name)
    sb3.load("raw")
    with pytest.raises(ValueError, match="has no statistics beside it"):
        sb3.load("lost")
    with pytest.warns(UserWarning, match="VecNormalize"), pytest.raises(ValueError, match="VecNor"):
        spe.evaluate(gym.make(env), algorithm.load("lost"), gamma=0.9, steps=9)


def test_a_models_name_may_speak_of_vec_normalize(capsys):
    saved(normalised_dqn(), "dqn_vecnorm.zip", "dqn_vecnorm.pkl"), saved(model("dqn"), "dqn.zip")
    assert [used("dqn_vecnorm", capsys), used("dqn", capsys)] == ["dqn_vecnorm.pkl", None]


@pytest.mark.parametrize("train", [normalised_dqn, lambda: untrained("a2c")], ids=["dqn", "a2c"])
def test_a_runs_last_statistics_serve_its_earlier_models(train, capsys, tmp_path):
    trained = train().learn(200, CheckpointCallback(150, "."))
    saved(trained, "final.zip", "vec_normalize.pkl"), saved(model("dqn"), "raw.zip")
    for _ in "with the final model", "without":
        assert used("rl_model_150_steps", capsys) == "vec_normalize.pkl"
        assert used("raw", capsys) is None
        (tmp_path / "final.zip").unlink(missing_ok=True)


def test_statistics_that_two_runs_could_own_go_to_neither():
    saved(model("a2c"), "first.zip")
    env = saved(untrained("a2c").learn(10), "second.zip").get_env()
    env.reset()
    env.save("vec_normalize.pkl")
    for path in "first", "second":
        with pytest.raises(ValueError, match=r"beside vec_normalize\.pkl"):
            sb3.load(path)


def test_only_a_pickle_that_is_named_runs_its_code(tmp_path):
    saved(model("dqn"), "dqn.zip"), saved(model("a2c"), "a2c.zip")
    (tmp_path / "inner").mkdir()
    for name in "vecnormalize", "inner/vecnormalize", "dqn", "a2c_vecnormalize":
        (tmp_path / f"{name}.pkl").write_bytes(pickle.dumps(MakesAFolder()))
    sb3.load("dqn.zip")
    with pytest.raises(ValueError, match="If you trust it, name it"):
        sb3.load("a2c.zip")
    assert not (tmp_path / "mark").exists()
    with pytest.raises(ValueError, match=r"VecNormalize\.save"):
        sb3.load("a2c.zip", vec_normalize="dqn.pkl")
    assert (tmp_path / "mark").exists()


def test_statistics_can_be_given_or_declined(tmp_path):
    trained, observations = saved(model("a2c"), "a2c.zip", "kept"), observations_for("a2c")
    expected = sb3.policy(trained).probabilities(observations)
    for given in "kept", tmp_path / "kept", trained.get_vec_normalize_env():
        assert_array_equal(
            sb3.load("a2c", vec_normalize=given).probabilities(observations), expected
        )
    raw = trained.policy.get_distribution(trained.policy.obs_to_tensor(observations)[0])
    declined = sb3.load("a2c", vec_normalize=False).probabilities(observations)
    assert_allclose(declined, raw.distribution.probs.detach(), atol=1e-5)


def test_a_folder_of_several_models_is_refused():
    saved(model("dqn"), "a.zip"), saved(model("dqn"), "b.zip")
    with pytest.raises(ValueError, match=r"holds a\.zip, b\.zip"):
        sb3.load(".")


def test_the_subpackage_loads_only_when_it_is_used():
    code = (
        "import sys, sketch_pe as spe; assert 'sb3' not in dir(spe) + spe.__all__;"
        "assert 'torch' not in sys.modules; spe.sb3.load"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
