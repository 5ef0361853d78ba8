"""Train PPO on Puddle World, find its best checkpoint, and audit its critic.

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
parser.add_argument("--steps", type=int, default=10_000, help="for each policy")
parser.add_argument("--gamma", type=float, default=0.99, help="for training and the audit")
arguments = parser.parse_args()

# Short episodes start near the goal often enough for PPO to find it.
envs = make_vec_env(lambda: gym.make("PuddleWorld-v0", max_episode_steps=100), 8, seed=0)
settings = {"n_steps": 256, "batch_size": 256, "learning_rate": 1e-3, "gamma": arguments.gamma}
model = PPO("MlpPolicy", VecNormalize(envs, gamma=arguments.gamma), seed=0, **settings)
callback, policies = sb3.SketchedValueCallback(seed=0), {"behaviour": None}
while model.num_timesteps < arguments.train_steps:
    model.learn(arguments.train_steps // 4, callback, reset_num_timesteps=False)
    # A snapshot, which further training does not change.
    policies[f"ppo at {model.num_timesteps:,}"] = sb3.policy(model)
for entry in callback.history[::4]:
    print(f"After {entry['steps']:,} steps, visited states are worth {entry['value']:.1f}")

env, options = gym.make("PuddleWorld-v0"), {"steps": arguments.steps, "seed": 0}
comparison = spe.compare(env, policies, episodic=True, early_stop=True, **options)
print(comparison)
gain, low, high = comparison.difference(list(policies)[-1], "behaviour")
print(f"The last checkpoint gains {gain:.1f} on the env's own policy ({low:.1f} to {high:.1f})")
comparison.plot("comparison.png")

# The critic knows only the states of episodes as short as those that it was trained on.
env = gym.make("PuddleWorld-v0", max_episode_steps=100)
audit = sb3.audit_critic(env, model, gamma=arguments.gamma, n_states=50, n_rollouts=8, **options)
print(audit)
