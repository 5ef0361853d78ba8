"""A replay buffer as a log, against the steps that its envs really took."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import sketch_pe as spe
from sketch_pe import sb3
from tests.support.logs import steps_of


class Counter(gym.Env):
    """Shows (env, episode, age). Even episodes end after 3 steps, and odd ones are cut after 4."""

    observation_space = Box(0, 99, (3,))

    def __init__(self, number, actions):
        self.action_space, self.state, self.taken = actions, [number, -1, 0], []

    def reset(self, *, seed=None, options=None):
        self.state[1:] = self.state[1] + 1, 0
        return np.float32(self.state), {}

    def step(self, action):
        left, odd = list(self.state), self.state[1] % 2
        self.state[2] += 1
        end = "" if self.state[2] < 3 + odd else "cut" if odd else "end"
        self.taken.append((left, action.tolist(), 10.0 * left[2], list(self.state), end))
        return np.float32(self.state), 10.0 * left[2], end == "end", end == "cut", {}


@pytest.mark.parametrize("size", [100, 22], ids=["filling", "wrapped round"])
@pytest.mark.parametrize(("kind", "actions"), [(DQN, Discrete(3)), (SAC, Box(2, 10, (1,)))])
def test_the_log_holds_the_latest_raw_steps_of_each_env(kind, actions, size):
    envs = [Counter(number, actions) for number in range(2)]
    env = VecNormalize(DummyVecEnv([lambda each=each: each for each in envs]))
    model = kind("MlpPolicy", env, buffer_size=size, train_freq=1, policy_kwargs={"net_arch": []})
    found = steps_of(sb3.log(model.learn(40)))
    kept = [step for each in envs for step in each.taken[-size // 2 :]]
    found.sort(key=lambda step: step[2])
    assert [(s[2], s[4], np.round(s[5], 4).tolist()) for s in found] == [
        (s[0], s[2], s[3]) for s in kept
    ]
    np.testing.assert_allclose([s[3] for s in found], [s[1] for s in kept], atol=1e-5)
    assert [s[6] == "end" for s in found] == [s[4] == "end" for s in kept]
    assert [s[1] == 0 for s in found] == [s[0][2] == 0 for s in kept]


def test_a_packed_buffer_leaves_out_the_step_that_it_has_overwritten():
    env, packed = Counter(0, Discrete(3)), {"handle_timeout_termination": False}
    options = {"optimize_memory_usage": True, "replay_buffer_kwargs": packed, "train_freq": 1}
    model = DQN("MlpPolicy", env, buffer_size=8, **options).learn(12)
    with pytest.warns(RuntimeWarning, match="counts as a termination"):
        found = steps_of(sb3.log(model.replay_buffer))
    assert sorted(step[2] for step in found) == [step[0] for step in env.taken[-7:]]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_model_is_scored_on_its_own_dict_observations():
    space = Dict(count=Counter.observation_space, flag=Discrete(2))
    env = gym.wrappers.TransformObservation(
        Counter(0, Discrete(3)), lambda seen: {"count": seen, "flag": int(seen[2] > 0)}, space
    )
    model = DQN("MultiInputPolicy", env, buffer_size=99, seed=0).learn(96)
    result = spe.evaluate(sb3.log(model), model, gamma=0, seed=0)
    assert result.value({"count": [0, 5, 2], "flag": 1}) == pytest.approx(20, abs=1)


def test_what_holds_no_steps_is_refused():
    with pytest.raises(ValueError, match="empty"):
        sb3.log(DQN("MlpPolicy", "CartPole-v1", buffer_size=9))
    with pytest.raises(ValueError, match="not PPO"):
        sb3.log(PPO("MlpPolicy", "CartPole-v1"))


@pytest.mark.parametrize(
    "wrapper", [gym.wrappers.NormalizeReward, gym.wrappers.NormalizeObservation]
)
def test_a_buffer_that_was_filled_on_a_moving_scale_is_refused(wrapper):
    model = DQN("MlpPolicy", wrapper(Counter(0, Discrete(3))), buffer_size=9).learn(8)
    with pytest.raises(ValueError, match=wrapper.__name__):
        sb3.log(model)
    assert sb3.log(model.replay_buffer).steps == 8
