"""Train PPO on Puddle World, compare it with the env's own policy, and audit its critic.

It needs the sb3 extra, and writes comparison.png.
"""

import argparse

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import sketch_pe as spe
from sketch_pe import sb3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--train-steps", type=int, default=50_000)
parser.add_argument("--steps", type=int, default=10_000, help="for each sketched value")
parser.add_argument("--gamma", type=float, default=0.99)
arguments = parser.parse_args()

# Short episodes start near the goal often enough for PPO to find it.
envs = make_vec_env(lambda: gym.make("PuddleWorld-v0", max_episode_steps=100), 8, seed=0)
settings = {"n_steps": 256, "batch_size": 256, "learning_rate": 1e-3, "gamma": arguments.gamma}
model = PPO("MlpPolicy", VecNormalize(envs, gamma=arguments.gamma), seed=0, **settings)
callback = sb3.SketchedValueCallback(seed=0)
model.learn(arguments.train_steps, callback)
for entry in callback.history[::4]:
    print(f"After {entry['steps']:,} steps, visited states are worth {entry['value']:.1f}")

env = gym.make("PuddleWorld-v0")
options = {"gamma": arguments.gamma, "steps": arguments.steps, "n_states": 50, "seed": 0}
comparison = spe.compare(env, {"behaviour": None, "ppo": model}, **options)
print(comparison)
comparison.plot("comparison.png")

audit = sb3.audit_critic(env, model, n_rollouts=8, **options)
print(audit)
