"""The paper's pipeline: an env's features feed a sketched agent, and the oracle scores it."""

import gymnasium as gym
import numpy as np

import sketch_pe as spe


def learn_from_one_env(features):
    env = spe.FeatureObservation(gym.make("PuddleWorld-v0"), features)
    policy = spe.behaviour_policy(env, seed=0)
    agent = spe.LeftSketchedATD(env.features.n_features, k=50, seed=0)
    (x, _), first = env.reset(seed=0), True
    for _ in range(20_000):
        x_next, reward, terminated, truncated, _ = env.step(policy(x))
        # Here γ is 1. Only a termination ends the return, but any reset cuts the trace.
        agent.update(spe.Transitions(x, reward, 1.0 - terminated, x_next, first=first))
        first = terminated or truncated
        x = env.reset()[0] if first else x_next
    return agent


def learn_from_many_envs(features, n=16):
    envs = spe.FeatureObservation(gym.make_vec("PuddleWorld-v0", n), features)
    policy = spe.behaviour_policy(envs, seed=0)
    agent = spe.LeftSketchedATD(envs.features.n_features, k=50, seed=0)
    (x, _), ended = envs.reset(seed=0), np.zeros(n, bool)
    for _ in range(20_000 // n):
        x_next, rewards, terminated, truncated, _ = envs.step(policy(x))
        # Each sub-environment has its own trace. One whose episode had ended has only been reset,
        # and a ratio of 0 both leaves that step out and cuts the trace.
        agent.update(spe.Transitions(x, rewards, ~terminated, x_next, rho=~ended, stream=range(n)))
        x, ended = x_next, terminated | truncated
    return agent


errors = {}
for features in "tiles", "rbf":
    truth = spe.true_values(spe.FeatureObservation(gym.make("PuddleWorld-v0"), features), seed=0)
    spread = truth.values.std()
    for learn in learn_from_one_env, learn_from_many_envs:
        errors[features, learn.__name__] = error = truth.rmse(learn(features))
        print(f"{learn.__name__}({features!r}): RMSE {error:.1f}, where the spread is {spread:.1f}")
