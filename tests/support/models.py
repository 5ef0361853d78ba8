"""Tiny real SB3 models, each trained once a session, and small envs for them."""

import copy
import functools
import random

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)
PAIR = spaces.Box(np.float32([-1, 0]), np.float32([3, 0.5]))
MIXED = spaces.Dict(at=PAIR, room=spaces.Discrete(3), doors=spaces.MultiDiscrete([2, 3]))


class Noise(gym.Env):
    """Random observations from any space, and episodes of five steps."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._observe(), {}

    def step(self, action):
        self.age += 1
        return self._observe(), float(np.sum(action)), self.age == 5, False, {}

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


def noise(observation_space, action_space):
    return functools.partial(Noise, observation_space, action_space)


ON_POLICY = {"n_steps": 32, "batch_size": 32, "n_epochs": 2, "learning_rate": 0.01}
OFF_POLICY = {"learning_starts": 32, "train_freq": 8, "batch_size": 16, "buffer_size": 100}
SMALL = {"policy_kwargs": {"net_arch": [18, 7]}, **OFF_POLICY}
MISH = {"policy_kwargs": {"activation_fn": torch.nn.Mish}, **ON_POLICY}
# The algorithm, the env, its options, and whether it trains under VecNormalize.
RECIPES = {
    "ppo": (PPO, "CartPole-v1", ON_POLICY, False),
    "ppo-box": (PPO, "Pendulum-v1", ON_POLICY, False),
    "ppo-normalised": (PPO, "Pendulum-v1", ON_POLICY, True),
    "ppo-lake": (PPO, "FrozenLake-v1", ON_POLICY, False),
    "a2c": (A2C, "CartPole-v1", {"learning_rate": 0.003}, True),
    "dqn": (DQN, "CartPole-v1", {"exploration_final_eps": 0.3, **SMALL}, False),
    "sac": (SAC, noise(PAIR, PAIR), SMALL, True),
    "td3": (TD3, noise(PAIR, PAIR), SMALL, False),
    "ddpg": (DDPG, "Pendulum-v1", SMALL, False),
    "multi-discrete": (PPO, noise(MIXED, spaces.MultiDiscrete([3, 2])), ON_POLICY, True),
    "multi-binary": (PPO, noise(spaces.MultiBinary(3), spaces.MultiBinary(2)), ON_POLICY, False),
    "mish": (PPO, noise(MIXED, spaces.Discrete(3)), MISH, True),
    "cnn": (A2C, noise(IMAGE, spaces.Discrete(3)), {"n_steps": 32}, False),
    "ppo-sde": (PPO, "Pendulum-v1", {"use_sde": True, **ON_POLICY}, False),
    "sac-sde": (SAC, "Pendulum-v1", {"use_sde": True, **SMALL}, False),
}


def env_for(name):
    source = RECIPES[name][1]
    return gym.make(source) if isinstance(source, str) else source()


def untrained(name, n_envs=1):
    algorithm, _, options, normalised = RECIPES[name]
    env = make_vec_env(lambda: env_for(name), n_envs, seed=0)
    mixed = env.observation_space == MIXED
    if normalised:
        env = VecNormalize(env, clip_obs=1.5, norm_obs_keys=["at"] if mixed else None)
    network = "MultiInputPolicy" if mixed else "CnnPolicy" if name == "cnn" else "MlpPolicy"
    return algorithm(network, env, gamma=0.9, seed=0, device="cpu", **copy.deepcopy(options))


@functools.cache
def model(name):
    return untrained(name).learn(64)


def observations_for(name, n=6):
    space = env_for(name).observation_space
    space.seed(0)
    return [space.sample() for _ in range(n)]


def as_seen(name, observation):
    """What the model was shown in training."""
    normaliser = model(name).get_vec_normalize_env()
    return normaliser.normalize_obs(observation) if normaliser else observation


def global_streams():
    numpy_state = np.random.get_state()  # noqa: NPY002
    return (
        torch.get_rng_state().tolist(),
        numpy_state[1].tolist(),
        numpy_state[2],
        random.getstate(),
    )


def lake_values(trained, gamma, cost=0):
    """Solve (I − γP)v = r on FrozenLake, where each step also costs `cost`."""
    chances = trained.policy.get_distribution(torch.arange(16)).distribution.probs.tolist()
    outcomes, moves, rewards = (
        gym.make("FrozenLake-v1").unwrapped.P,
        np.zeros((16, 16)),
        np.zeros(16),
    )
    for state, action in np.ndindex(16, 4):
        for chance, reached, paid, ended in outcomes[state][action]:
            moves[state, reached] += chances[state][action] * chance * (not ended)
            rewards[state] += chances[state][action] * chance * (paid - cost)
    return np.linalg.solve(np.eye(16) - gamma * moves, rewards)
