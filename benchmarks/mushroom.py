"""LSPI's speed beside MushroomRL's, on the same samples and features.

Ours is the whole of a call to `lspi`, which also collects and encodes. Theirs is `fit` alone.

MushroomRL pins old versions of NumPy and torch, so install it beside this project's, not over them:

    pip install --no-deps --target /tmp/mushroom mushroom-rl==1.10.2 \
        tqdm scikit-learn narwhals opencv-python-headless
    PYTHONPATH=/tmp/mushroom python -m benchmarks mushroom

It also needs torch and pygame, which the dev extra brings.
"""

import itertools
from collections.abc import Iterator

import gymnasium as gym
import numpy as np

import sketch_pe as spe
from benchmarks.harness import Figure, best_times
from sketch_pe.control.samples import encode, gather
from sketch_pe.core.rows import dense_rows
from sketch_pe.features import make_features

EXACT = {"agent_kwargs": {"xi": 1e12}, "max_iterations": 10, "n_rollouts": 0, "seed": 0}
REPEATS = 2


class FirstAction:
    def __call__(self, observation):
        return 0

    def actions(self, observations):
        return np.zeros(len(observations), int)


class Problem:
    """Samples, features and a first policy (always action 0) that both libraries are given."""

    def __init__(self, env, steps, features):
        self.env, self.features, self.n_actions = env, features, int(env.action_space.n)
        self.run = run = gather(env, None, steps, 0, lambda _: None)
        self.gamma = env.unwrapped.gamma
        self.iterations = len(self.ours())
        self.states = np.array(run.observations, float).reshape(len(run.observations), -1)

    def ours(self):
        """The weights after each iteration. The seed gives the steps of `run` again."""
        given = {"features": self.features, "initial_policy": FirstAction()}
        result = spe.lspi(self.env, steps=self.run.steps, **given, **EXACT)
        return [policy.weights for policy in result.policies]

    def dataset(self, states):
        """MushroomRL bootstraps from a terminal state's features, so that state must have none."""
        run, gone = self.run, np.full(states.shape[1], 0.0 if states is not self.states else 1e3)
        return [
            (states[row], np.array([action]), reward, gone if ended else states[row + 1], ended, 0)
            for row, action, reward, ended in zip(
                run.source, run.actions, run.reward, run.terminated, strict=True
            )
        ]

    def theirs(self, dataset, features):
        """As many iterations as ours took, and the weights after them."""
        from mushroom_rl.algorithms.value import LSPI
        from mushroom_rl.core import MDPInfo
        from mushroom_rl.policy import EpsGreedy
        from mushroom_rl.utils.spaces import Box, Discrete

        n, d = self.n_actions, self.features.n_features
        info = MDPInfo(Box(-np.inf, np.inf, dataset[0][0].shape), Discrete(n), self.gamma, 1000)
        shapes = {"input_shape": (d,), "output_shape": (n,), "n_actions": n}

        class Capped(LSPI):
            def stop_after(self, iterations):
                """LSPI has no cap, and loops while the weights move by more than its ε."""
                calls = itertools.count()
                self._epsilon = lambda: -1.0 if next(calls) < iterations else np.inf

        agent = Capped(info, EpsGreedy(0.0), approximator_params=shapes, features=features)
        agent.stop_after(self.iterations)
        agent.fit(dataset)
        return agent.approximator.get_weights().reshape(n, d).T


def ratio(name, problem, dataset, features, **target):
    rows = encode(problem.features, problem.run.observations)
    found = []
    jobs = (problem.ours, lambda: found.append(problem.theirs(dataset, features)))
    our_time, their_time = best_times(*jobs, repeats=REPEATS)
    values, expected = rows @ problem.ours()[-1], rows @ found[-1]
    error = np.abs(values - expected).max() / np.abs(expected).max()
    if not error < 1e-4:
        raise AssertionError(f"{name}: the Q-values differ from MushroomRL's by {error:.2g}.")
    detail = (
        f"{1e3 * our_time:.1f} ms against {1e3 * their_time:,.0f} ms, "
        f"{problem.iterations} iterations, Q equal to {error:.0e}"
    )
    return Figure(
        f"LSPI against MushroomRL: {name}", their_time / our_time, "×", **target, detail=detail
    )


def with_their_features(name, problem, basis):
    from mushroom_rl.features import Features

    dataset, features = problem.dataset(problem.states), Features(basis_list=basis)
    return ratio(name, problem, dataset, features, at_least=20)


def already_encoded(name, problem):
    rows = encode(problem.features, problem.run.observations)
    dataset = problem.dataset(dense_rows(rows))
    name = f"{name}, theirs already encoded"
    return ratio(name, problem, dataset, None, at_least=20)


def figures() -> Iterator[Figure]:
    from mushroom_rl.features.basis import GaussianRBF

    pendulum = gym.make("sketch_pe/InvertedPendulum-v0")
    preset = pendulum.unwrapped.feature_presets["rbf"]
    problem = Problem(pendulum, 10_000, make_features(space=pendulum.observation_space, **preset))
    centres = itertools.product([-np.pi / 4, 0, np.pi / 4], [-1, 0, 1])
    basis = [GaussianRBF(np.array(centre), np.full(2, 2.0)) for centre in centres]
    name = "pendulum, 10,000 steps, 3 × 10 features"
    yield with_their_features(name, problem, [*basis, lambda state: float(state[0] < 1e3)])
    yield already_encoded(name, problem)

    chain = gym.make("sketch_pe/ChainWalk-v0", n_states=200, max_episode_steps=20)
    problem = Problem(chain, 20_000, spe.OneHot(chain.observation_space))
    yield already_encoded("chain of 200, 20,000 steps, 2 × 200 one-hot features", problem)

    fourier = spe.Fourier(chain.observation_space, order=127)
    problem = Problem(chain, 20_000, fourier)
    yield already_encoded("chain of 200, 20,000 steps, 2 × 128 Fourier features", problem)
