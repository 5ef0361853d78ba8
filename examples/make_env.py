"""A built-in env is an ordinary Gymnasium env. Learn its policy's values, and check them."""

import gymnasium as gym

import sketch_pe as spe

env = gym.make("sketch_pe/PuddleWorld-v0")
policy = spe.behaviour_policy(env, seed=0)

observation, _ = env.reset(seed=0, options={"state": (0.2, 0.2)})
total, ended = 0.0, False
while not ended:
    observation, reward, terminated, truncated, _ = env.step(policy(observation))
    total, ended = total + reward, terminated or truncated
print(f"One episode from (0.2, 0.2): {total:.1f}")

result = spe.evaluate(env, policy, steps=20_000, seed=0)
print(f"The value of (0.2, 0.2): {result.value((0.2, 0.2)):.1f}")

truth = spe.true_values(env, policy, n_states=200, n_rollouts=200, seed=0)
error, spread = truth.rmse(result), truth.values.std()
print(f"RMSE {error:.1f}, where the true values have a spread of {spread:.1f}")
