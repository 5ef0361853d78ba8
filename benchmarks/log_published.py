"""Policies scored from logs of two published problems, whose true values are exact.

The estimate was chosen on neither, and the checks saw only ICU-Sepsis's seed 0.
ICU-Sepsis is by Choudhary, Gupta and Thomas (2024). Graph and its
figures are from COBS (Voloshin et al., 2021, Tables 12 to 14).
"""

from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import distribution

import numpy as np
from gymnasium.spaces import Discrete

import sketch_pe as spe
from benchmarks.harness import Figure
from benchmarks.log_answers import log_results
from tests.support.lake import Table

SEPSIS_EPISODES, SEPSIS_SEEDS, DEAD = 10_000, range(1, 7), 713
# The horizon and the target's probability of action 0: relative MSE of their FQE and their best.
GRAPHS = {(10, 0.1246): (1.8e-3, 5.6e-4), (100, 0.1246): (6e-2, 4.7e-4), (10, 0.9): (0.66, 0.014)}
GRAPH_GAMMA, GRAPH_EPISODES, GRAPH_SEEDS, LOGGER = 0.98, 50, range(30), 0.1


class Sepsis:
    """States from 713 on are the ends, and entering 714 pays 1."""

    def __init__(self) -> None:
        path = distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")
        with np.load(path) as model:
            self.moves, self.starts = model["tx_mat"], model["d_0"]
            self.rewards, self.clinicians = model["r_mat"], model["expert_policy"].copy()
        self.clinicians[DEAD:] = 1 / 25
        self.paid = (self.moves * self.rewards).sum(axis=2)

    def values(self, policy: np.ndarray) -> np.ndarray:
        moves = np.einsum("sa,sat->st", policy, self.moves)[:DEAD, :DEAD]
        paid = (policy * self.paid).sum(axis=1)[:DEAD]
        return np.pad(np.linalg.solve(np.eye(DEAD) - moves, paid), (0, 3))

    def best(self) -> np.ndarray:
        policy = self.clinicians
        for _ in range(8):
            policy = np.eye(25)[(self.paid + self.moves @ self.values(policy)).argmax(axis=1)]
        return policy

    def log(self, seed: int) -> spe.Log:
        rng, rows = np.random.default_rng(seed), []

        def draw(probabilities: np.ndarray) -> np.ndarray:
            bounds = probabilities.cumsum(axis=1)
            return (rng.random((len(bounds), 1)) * bounds[:, -1:] >= bounds).sum(axis=1)

        episode = np.arange(SEPSIS_EPISODES)
        state = rng.choice(len(self.starts), SEPSIS_EPISODES, p=self.starts)
        while len(state):
            action = draw(self.clinicians[state])
            reached = draw(self.moves[state, action])
            rows.append(
                (state, action, self.rewards[state, action, reached], reached >= DEAD, episode)
            )
            state, episode = reached[reached < DEAD], episode[reached < DEAD]
        names = ("observations", "actions", "rewards", "terminations", "episodes")
        columns = dict(zip(names, map(np.concatenate, zip(*rows, strict=True)), strict=True))
        return spe.Log(**columns, observation_space=Discrete(716), action_space=Discrete(25))


def sepsis() -> Iterator[Figure]:
    world = Sepsis()
    usual, best = world.clinicians, world.best()
    tables = {f"power {power}": usual**power for power in (0.5, 1, 2)}
    tables |= {"a tenth best": 0.9 * usual + 0.1 * best, "a tenth random": 0.9 * usual + 0.1 / 25}
    tables = {name: each / each.sum(axis=1, keepdims=True) for name, each in tables.items()}
    truths = {name: world.starts @ world.values(t) for name, t in (tables | {"best": best}).items()}
    policies = {name: Table(each) for name, each in (tables | {"best": best}).items()}
    errors, held, safe = [], [], []
    for seed in SEPSIS_SEEDS:
        results = log_results(world.log(seed), list(policies.values()), 1, seed)
        for name, result in zip(policies, results, strict=True):
            holds = result.interval[0] <= truths[name] <= result.interval[1]
            if name == "best":
                safe.append(holds or bool(result.problem))
            else:
                errors.append(result.start_value - truths[name])
                held += [holds] * (not result.problem)
    rmse = np.sqrt(np.mean(np.square(errors)))
    detail = f"{sum(held)} of the {len(held)} intervals with no problem hold, of {len(errors)}"
    yield Figure("ICU-Sepsis: RMSE of five near policies", rmse, "", at_most=0.01, detail=detail)
    flagged = 100 * (1 - len(held) / len(errors))
    yield Figure("ICU-Sepsis: near policies with a problem", flagged, "%", at_most=10)
    work = "ICU-Sepsis: the best policy has a problem, or an interval that holds"
    yield Figure(work, 100 * np.mean(safe), "%", at_least=100, detail=f"worth {truths['best']:.5f}")


def graph_log(horizon: int, seed: int) -> spe.Log:
    """Action 0 leads to a layer's odd state and pays 1; action 1 to the even one, and pays −1."""
    actions = (np.random.default_rng(seed).random((GRAPH_EPISODES, horizon)) > LOGGER).astype(int)
    states, rewards = np.zeros_like(actions), 1 - 2 * actions
    states[:, 1:] = 2 * np.arange(horizon - 1) + 1 + actions[:, :-1]
    rewards[:, -1] = rewards[:, -2]
    return spe.Log(
        observations=states.ravel(),
        actions=actions.ravel(),
        rewards=rewards.ravel(),
        terminations=np.tile(np.arange(horizon) == horizon - 1, GRAPH_EPISODES),
        probabilities=np.where(actions, 1 - LOGGER, LOGGER).ravel(),
    )


def graph() -> Iterator[Figure]:
    for (horizon, chance), (their_fqe, their_best) in GRAPHS.items():
        truth, errors = (
            (2 * chance - 1) * np.sum(GRAPH_GAMMA ** np.arange(horizon)),
            defaultdict(list),
        )
        target = Table([[chance, 1 - chance]] * 2 * horizon)
        for seed in GRAPH_SEEDS:
            (result,) = log_results(graph_log(horizon, seed), [target], GRAPH_GAMMA)
            for name, (value, _, _) in result.estimators.items():
                errors[name].append((value / truth - 1) ** 2)
        means = {name: np.mean(each) for name, each in errors.items()}
        best = min(means, key=means.get)
        detail = f"our best, {best}, {means[best]:.2g}; their best {their_best:g}"
        work = f"Graph, T = {horizon}, P(0) = {chance}: relative MSE"
        yield Figure(work, means["lstd-q"], "", at_most=their_fqe, detail=detail)


def figures() -> Iterator[Figure]:
    yield from graph()
    yield from sepsis()
