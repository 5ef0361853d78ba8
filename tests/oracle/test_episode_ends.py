"""Time limits, an env's own truncation, episodic values, and policies with memory."""

import threading
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeAwareObservation, TimeLimit
from numpy.testing import assert_allclose, assert_array_equal

import sketch_pe as spe
from tests.oracle.test_oracle import assert_agree, stay
from tests.support.small_envs import Corridor

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SMALL = {"n_states": 10, "n_rollouts": 2, "seed": 0}


class Series(Corridor):
    """Truncates when its data runs out, and cannot be stepped again."""

    def step(self, action):
        assert self.position < self.length
        position, reward, ended, _, info = super().step(action)
        return position, reward, False, ended, info


def test_an_env_is_never_stepped_past_its_own_truncation():
    with pytest.warns(RuntimeWarning, match="truncated 20 rollouts itself"):
        truth = spe.true_values(Series(5), stay, gamma=0.5, **SMALL)
    left = 5 - truth.observations
    assert_allclose(truth.values, 2 - 2 * 0.5**left)
    assert (truth.hit_horizon, truth.horizon_error) == (20, 2 * 0.5 ** left.min())
    with pytest.warns(RuntimeWarning, match="episodic=True"):
        assert spe.true_values(Series(5), stay, gamma=1, **SMALL).horizon_error == np.inf


class Rewriting(gym.Wrapper):
    """Its rule takes (reward, terminated, truncated, steps so far) to the first three."""

    def __init__(self, env, rule):
        super().__init__(env)
        self.rule = rule

    def step(self, action):
        observation, *outcome, info = self.env.step(action)
        return observation, *self.rule(*outcome, observation), info


def test_a_limit_is_kept_if_a_wrapper_ends_the_episode_at_it():
    env = Rewriting(TimeLimit(Corridor(99), 5), lambda r, ended, cut, _: (r, ended or cut, False))
    truth = spe.true_values(env, stay, gamma=1, **SMALL)
    assert_array_equal(truth.values, 5 - truth.observations)


def test_a_limit_is_kept_if_a_wrapper_heeds_it_only_where_it_really_strikes():
    env = Rewriting(
        TimeLimit(Corridor(999), 150),
        lambda r, ended, cut, position: (r, ended or (cut and position > 140), cut),
    )
    truth = spe.true_values(env, stay, gamma=1, **SMALL | {"n_states": 2})
    assert_array_equal(truth.values, 150 - truth.observations)


def test_a_limit_is_kept_if_the_observation_holds_its_clock():
    env = TimeAwareObservation(gym.make("MountainCar-v0", max_episode_steps=6))
    with pytest.warns(RuntimeWarning, match="truncated"):
        truth = spe.true_values(env, stay, gamma=0.9, **SMALL)
    assert_allclose(truth.values, -10 * (1 - 0.9 ** (6 - truth.observations[:, -1])))


class OwnClock(gym.ObservationWrapper):
    """Shows the share of six steps that is left."""

    observation_space = gym.spaces.Box(0, 1, ())

    def observation(self, position):
        return np.array(1 - position / 6, np.float32)


class ReadsTheLimit(gym.RewardWrapper):
    def reward(self, reward):
        return reward * 6 / self.env._max_episode_steps


@pytest.mark.parametrize("wrapper", [OwnClock, ReadsTheLimit])
def test_a_limit_is_kept_if_a_wrapper_of_the_users_goes_by_it(wrapper):
    with pytest.warns(RuntimeWarning, match="truncated 20 rollouts"):
        truth = spe.true_values(wrapper(TimeLimit(Corridor(99), 6)), stay, gamma=1, **SMALL)
    seen = truth.observations
    assert_allclose(truth.values, 6 * seen if wrapper is OwnClock else 6 - seen, rtol=1e-6)


@pytest.mark.parametrize("name", ["speed_limit", "max_steps", "horizon"])
def test_an_attributes_name_does_not_keep_a_limit(name):
    env = Rewriting(TimeLimit(Corridor(20), 5), lambda *outcome: outcome[:3])
    setattr(env, name, 5)
    truth = spe.true_values(env, stay, gamma=1, **SMALL)
    assert_array_equal(truth.values, 20 - truth.observations)


class Skipping(gym.Wrapper):
    def step(self, action):
        total = 0
        for _ in range(4):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


def test_a_limit_that_wrappers_only_pass_on_picks_the_states_and_no_more():
    truth = spe.true_values(Skipping(TimeLimit(Corridor(40), 10)), stay, gamma=1, **SMALL)
    assert set(truth.observations) == {0, 4, 8}
    assert_array_equal(truth.values, 40 - truth.observations)


@pytest.mark.parametrize("env", [TimeLimit(Corridor(99), 7), Series(7), Corridor(7)])
def test_episodic_values_count_to_the_end_of_the_episode(env):
    truth = spe.true_values(env, stay, episodic=True, **SMALL)
    assert_array_equal(truth.episode_steps, truth.observations)
    assert_array_equal(truth.values, 7 - truth.episode_steps)
    assert (truth.hit_horizon, truth.horizon_error) == (0, 0)
    discounted = spe.true_values(env, stay, episodic=True, gamma=0.5, **SMALL)
    assert_allclose(discounted.values, 2 - 2 * 0.5**truth.values)


def test_rmse_gives_an_episodic_estimate_each_states_step():
    truth = spe.true_values(TimeLimit(Corridor(), 7), stay, episodic=True, **SMALL)
    assert truth.rmse(SimpleNamespace(predict=lambda x, step=0: 7 - step)) == 0
    assert truth.rmse(SimpleNamespace(predict=lambda x: truth.values + 2)) == 2
    assert [record["step"] for record in truth.records()] == truth.episode_steps.tolist()


def test_an_episodic_result_of_evaluate_is_scored_at_each_states_step():
    env = TimeLimit(Corridor(), 7)
    truth = spe.true_values(env, stay, episodic=True, **SMALL)
    result = spe.evaluate(env, stay, episodic=True, steps=700, seed=0)
    assert truth.rmse(result) < 0.1 * truth.values.std()


def test_compiled_episodic_values_end_at_the_limit():
    env = gym.make("sketch_pe/MountainCar-v0", max_episode_steps=20)
    truth = spe.true_values(env, episodic=True, **SMALL)
    assert (truth.method, truth.hit_horizon) == ("compiled", 0)
    assert_array_equal(truth.values, truth.episode_steps - 20)
    assert len(set(truth.episode_steps)) > 3


def test_episodic_values_of_a_system_with_a_closed_form_are_of_the_episode():
    env = gym.make("sketch_pe/LQR-v0", A=0, Q=1, gain=0, max_episode_steps=5)
    truth = spe.true_values(env, episodic=True, states=[[2.0]], n_rollouts=500, seed=0)
    assert_agree(truth, -4 - 4)


class Tiring:
    """Takes action 1 on the first two steps of an episode."""

    def reset(self):
        self.steps = 0

    def __call__(self, observation):
        self.steps += 1
        return int(self.steps <= 2)


class PaysTheAction(Corridor):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action), *rest


def test_a_policy_with_memory_is_valued_at_start_states_or_not_at_all():
    with pytest.raises(ValueError, match=r"has memory.*episodic=True"):
        spe.true_values(PaysTheAction(5), Tiring(), gamma=0.9)
    truth = spe.true_values(PaysTheAction(5), Tiring(), episodic=True, **SMALL)
    assert (set(truth.values), set(truth.episode_steps)) == ({2}, {0})


def by_the_last():
    last = [0]

    def policy(observation):
        action, last[0] = last[0] % 2, observation
        return action

    return policy


LAST = 0


def by_a_global(observation):
    global LAST
    action, LAST = LAST % 2, observation
    return action


class ByItsClass:
    last = 0

    def __call__(self, observation):
        action, ByItsClass.last = self.last % 2, observation
        return action


@pytest.mark.parametrize("make", [by_the_last, lambda: by_a_global, ByItsClass])
@pytest.mark.parametrize("episodic", [False, True])
def test_memory_that_a_policy_does_not_declare_goes_with_the_state(make, episodic):
    policy = make()
    policy(0)
    truth = spe.true_values(PaysTheAction(7), policy, gamma=1, episodic=episodic, **SMALL)
    # It is paid at 2, 4 and 6, which follow odd positions.
    assert_array_equal(truth.values, np.array([3, 3, 3, 2, 2, 1, 1])[truth.observations])


def test_memory_is_found_in_a_policy_that_holds_a_connection():
    stop, policy = threading.Event(), by_the_last()
    env = PaysTheAction(7)

    def policy_in_place(observation):
        return int(stop.is_set() or env.position < 0) + policy(observation)

    truth = spe.true_values(env, policy_in_place, gamma=1, **SMALL)
    assert_array_equal(truth.values, np.array([3, 3, 3, 2, 2, 1, 1])[truth.observations])


def test_memory_goes_with_a_state_that_is_replayed():
    env = PaysTheAction(7)
    env.uncopyable = (each for each in ())
    truth = spe.true_values(env, by_the_last(), gamma=1, **SMALL)
    assert truth.method == "replay"
    assert_array_equal(truth.values, np.array([3, 3, 3, 2, 2, 1, 1])[truth.observations])


def test_memory_that_cannot_be_saved_is_refused(tmp_path):
    (path := tmp_path / "last").write_text("0")

    def policy(observation):
        last = int(path.read_text())
        path.write_text(str(observation))
        return int(last == observation - 1)

    with pytest.raises(ValueError, match="has memory"):
        spe.true_values(PaysTheAction(7), policy, gamma=1, **SMALL)


@pytest.mark.parametrize("holds_env", [False, True])
def test_noise_that_a_policy_drew_ahead_is_not_used_twice(holds_env):
    class DrawnAhead:
        noise = np.random.default_rng(0).integers(2, size=100_000)

        def __init__(self, env):
            self.env, self.used = env, 0

        def __call__(self, observation):
            self.used += 1
            return self.noise[self.used]

    env, options = PaysTheAction(4), {"gamma": 1, "n_states": 3, "n_rollouts": 200, "seed": 0}
    truth = spe.true_values(env, DrawnAhead(env if holds_env else None), **options)
    assert_agree(truth, (4 - truth.observations) / 2)
    assert_allclose(truth.stderr, np.sqrt((4 - truth.observations) / 4 / 200), rtol=0.2)


def test_contribs_models_keep_their_masks_and_their_memory():
    contrib = pytest.importorskip("sb3_contrib")
    from sketch_pe import sb3
    from tests.oracle.test_restoring import Masked

    truth = spe.true_values(Masked(), contrib.MaskablePPO("MlpPolicy", Masked()), gamma=1, **SMALL)
    assert_array_equal(truth.values, 6 - truth.observations)

    env, small = PaysTheAction(9), {"lstm_hidden_size": 8, "net_arch": []}
    model = contrib.RecurrentPPO("MlpLstmPolicy", env, seed=1, policy_kwargs=small)
    total, state = 0, None
    for position in range(9):
        action, state = model.predict(position, state, [position == 0], deterministic=True)
        total += action
    policy = sb3.policy(model, deterministic=True)
    assert set(spe.true_values(env, policy, episodic=True, **SMALL).values) == {total}
