"""Wrap any env, keep your own loop, and read values whenever you like."""

import gymnasium as gym

import sketch_pe as spe


def policy(observation):
    """Push the cart under the pole."""
    return int(observation[2] > 0)


env = spe.SketchedEvaluator(gym.make("CartPole-v1"), gamma=0.95, seed=0)

observation, _ = env.reset(seed=0)
for step in range(1, 20_001):
    observation, _, terminated, truncated, _ = env.step(policy(observation))
    if terminated or truncated:
        observation, _ = env.reset()
    if step % 5_000 == 0:
        print(f"After {step:,} steps, a pole at 0.03 is worth {env.value([0, 0, 0.03, 0]):.1f}")

# The policy and the env are deterministic, so one rollout is exact.
truth = spe.true_values(env, policy, gamma=0.95, n_states=100, n_rollouts=1, seed=0)
error, spread = truth.rmse(env), truth.values.std()
print(f"RMSE {error:.2f}, where the true values have a spread of {spread:.2f}")
