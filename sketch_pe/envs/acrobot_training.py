"""Train Acrobot's policy by true-online Sarsa(λ) (van Seijen and Sutton), as the paper did.

This rewrites the shipped weights: python -m sketch_pe.envs.acrobot_training
"""

import argparse
from pathlib import Path

import numpy as np

from sketch_pe.core.arrays import Indices, Mask, Vector
from sketch_pe.core.files import atomic_write
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.seeds import generator
from sketch_pe.envs import acrobot
from sketch_pe.envs.acrobot import N_ACTIONS, N_TILINGS, OFFSETS, STRIDES, WEIGHTS
from sketch_pe.envs.base import Rng
from sketch_pe.envs.simulation import explored

ALPHA, LAMBDA, EPSILON = 0.1 / N_TILINGS, 0.9, acrobot.Acrobot.epsilon
EPISODES, SUBSTEPS, TIME_LIMIT = 15_000, 4, 2_000


@kernel
def _choose(state: Vector, policy: Vector, rng: Rng, active: Indices) -> float:
    """Pick an ε-greedy action, and write where its weights are into `active`."""
    action = explored(float(acrobot.greedy_action(state, policy)), rng.random(), EPSILON, N_ACTIONS)
    position = acrobot.grid_position(state)
    for tiling in range(N_TILINGS):
        active[tiling] = acrobot.first_weight(position, tiling, policy) + int(action)
    return action


@kernel
def _total(values: Vector, active: Indices) -> float:
    total = 0.0
    for index in active:
        total += values[index]
    return total


@kernel
def _episode(state: Vector, policy: Vector, rng: Rng, trace: Vector, seen: Mask) -> int:
    """Learn from one episode, given a zero `trace`. Only the weights `seen` so far can change."""
    active, following = np.empty(N_TILINGS, np.int64), np.empty(N_TILINGS, np.int64)
    live, n_live = np.empty(len(policy), np.int64), 0
    action, old_value = _choose(state, policy, rng, active), 0.0
    for step in range(TIME_LIMIT):
        reached = acrobot.swing(state, action - 1, SUBSTEPS)
        action = _choose(state, policy, rng, following)
        value, next_value = _total(policy, active), 0.0 if reached else _total(policy, following)
        error = (0.0 if reached else -1.0) + next_value - value
        for index in live[:n_live]:
            trace[index] *= LAMBDA
        increment = 1 - ALPHA * _total(trace, active)
        for index in active:
            trace[index] += increment
            policy[index] -= ALPHA * (value - old_value)
            if not seen[index]:
                seen[index], live[n_live], n_live = True, index, n_live + 1
        for index in live[:n_live]:
            policy[index] += ALPHA * (error + value - old_value) * trace[index]
        if reached:
            return step + 1
        active, following, old_value = following, active, next_value
    return TIME_LIMIT


def train(*, episodes: int = EPISODES, seed: int = 0) -> tuple[Vector, list[int]]:
    """The policy's parameters, and the length of each episode."""
    rng = generator(seed, "acrobot training")
    policy = acrobot.blank_policy(rng.random((4, N_TILINGS)))
    lengths = []
    for _ in range(episodes):
        trace, seen = np.zeros(len(policy)), np.zeros(len(policy), bool)
        lengths.append(_episode(rng.uniform(-0.1, 0.1, 4), policy, rng, trace, seen))
    return policy, lengths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name(acrobot.POLICY_FILE))
    options = parser.parse_args()
    policy, lengths = train(seed=options.seed)
    offsets, weights = policy[OFFSETS:STRIDES].reshape(4, -1), policy[WEIGHTS:].astype(np.float32)
    with atomic_write(options.out) as file:
        np.savez_compressed(file, offsets=offsets, weights=weights)
    print(f"The last 1,000 episodes averaged {np.mean(lengths[-1000:]):.1f} steps: {options.out}")


if __name__ == "__main__":
    main()
