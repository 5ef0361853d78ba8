"""An env that is a table of outcomes, so that any policy's values are a linear solve."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import splu

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.envs.base import BuiltinEnv, Rng, ValueFunction
from sketch_pe.envs.canvas import PALE, RED, Canvas

# The probability, next state, reward and whether the episode ends, as in Gymnasium's toy-text envs.
Outcome = tuple[float, int, float, bool]
PROBABILITY, NEXT, REWARD, ENDS = range(4)
# The kernels' parameters are these three sizes, the start's CDF, and the outcomes.
STATES, ACTIONS, BRANCHES, START = range(4)


class Flows(NamedTuple):
    """Every outcome of every state, with its probability under some policy."""

    state: Indices
    probability: Vector
    next_state: Indices
    reward: Vector
    continues: Vector


class TablePolicy:
    """Takes action a in state s with probability `table[s, a]`."""

    def __init__(self, table: ArrayLike) -> None:
        self._table, self._rng = np.array(table, np.float64), np.random.default_rng(0)

    def __call__(self, observation: int) -> int:
        return int(self._rng.choice(self._table.shape[1], p=self._table[observation]))

    def probabilities(self, observations: ArrayLike) -> Matrix:
        return self._table[np.asarray(observations, np.int64)]


class TabularEnv(BuiltinEnv):
    """`outcomes(state, action)` lists what can follow. `usual` holds each state's action.

    Attributes:
        target_policy: The policy to be scored from the behaviour's steps.
    """

    def __init__(
        self,
        outcomes: Callable[[int, int], Sequence[Outcome]],
        starts: ArrayLike,
        usual: ArrayLike,
        target: ArrayLike,
        render_mode: str | None,
    ) -> None:
        n_states, n_actions = np.shape(target)
        self._outcomes = np.array(
            [[outcomes(state, action) for action in range(n_actions)] for state in range(n_states)],
            np.float64,
        )
        self.initial_state_distrib = np.divide(starts, np.sum(starts))
        self.target_policy = TablePolicy(target)
        parts = self._outcomes.shape[:3], self.initial_state_distrib.cumsum(), self._outcomes
        super().__init__(
            Discrete(n_states),
            Discrete(n_actions),
            render_mode,
            parameters=np.concatenate(parts, axis=None),
            policy_parameters=usual,
        )

    @staticmethod
    @kernel
    def start(state: Vector, parameters: Vector, rng: Rng) -> None:
        all_but_last = parameters[START : START + int(parameters[STATES]) - 1]
        state[0] = np.searchsorted(all_but_last, rng.random(), side="right")

    @staticmethod
    @kernel
    def advance(state: Vector, action: Vector, parameters: Vector, rng: Rng) -> tuple[float, bool]:
        pair, branches = state[0] * parameters[ACTIONS] + action[0], int(parameters[BRANCHES])
        at, draw = int(START + parameters[STATES] + 4 * branches * pair), rng.random()
        for _ in range(branches - 1):
            draw -= parameters[at + PROBABILITY]
            if draw < 0:
                break
            at += 4
        state[0] = parameters[at + NEXT]
        return parameters[at + REWARD], parameters[at + ENDS] > 0

    @staticmethod
    @kernel
    def behave(observation: Vector, action: Vector, parameters: Vector) -> None:
        # Clipped, so that no observation can index out of bounds.
        action[0] = parameters[int(min(max(observation[0], 0), len(parameters) - 1))]

    @functools.cached_property
    def P(self) -> list[list[list[Outcome]]]:
        """`P[state][action]` lists the outcomes, as in Gymnasium's toy-text envs."""
        return [
            [[(p, int(s), r, bool(end)) for p, s, r, end in each if p] for each in actions]
            for actions in self._outcomes.tolist()
        ]

    def flows(self, policy: Any) -> Flows | None:
        """Under `policy` (None: the behaviour policy), if it gives its probabilities."""
        n_states, n_actions = self._outcomes.shape[:2]
        if policy is None:
            usual = self.policy_parameters[:, None] == np.arange(n_actions)
            table = (1 - self.epsilon) * usual + self.epsilon / n_actions
        else:
            try:
                table = np.asarray(policy.probabilities(np.arange(n_states)), np.float64)
            except (AttributeError, ValueError):
                return None
        if table.shape != (n_states, n_actions) or not np.allclose(table.sum(axis=1), 1, atol=1e-4):
            return None
        probability, reached, reward, ends = self._outcomes.reshape(-1, 4).T
        probability = probability * table.repeat(self._outcomes.shape[2])
        state = np.arange(n_states).repeat(len(probability) // n_states)
        return Flows(state, probability, reached.astype(np.int64), reward, 1 - ends)

    def exact_values(self, policy: object, gamma: float) -> ValueFunction | None:
        flows = self.flows(policy)
        if flows is None or (gamma == 1 and flows.continues.all()):
            return None
        rewards = np.bincount(flows.state, flows.probability * flows.reward)
        values = splu(self._one_minus(flows, gamma)).solve(rewards)
        return lambda states: values[states[:, 0].astype(np.int64)]

    def occupancy(self, flows: Flows) -> Vector:
        """The long-run share of the steps that leave each state."""
        # The steps of one episode; or of a continuing run that restarts once in 10⁹ steps.
        staying = 1 - 1e-9 * flows.continues.all()
        visits = splu(self._one_minus(flows, staying).T.tocsc()).solve(self.initial_state_distrib)
        return np.asarray(visits.clip(0) / visits.sum())

    def _one_minus(self, flows: Flows, gamma: float) -> "sparse.csc_array[np.float64]":
        """I − γP."""
        n, carried = len(self._outcomes), gamma * flows.probability * flows.continues
        moves = sparse.csc_array((carried, (flows.state, flows.next_state)), shape=(n, n))
        return sparse.eye_array(n, format="csc") - moves

    def draw(self, canvas: Canvas) -> None:
        turns = 2 * np.pi * np.arange(len(self._outcomes)) / len(self._outcomes)
        places = list(zip(0.5 + 0.4 * np.sin(turns), 0.5 + 0.4 * np.cos(turns), strict=True))
        for place in places:
            canvas.disc(place, min(0.05, 1 / len(places)), PALE)
        canvas.disc(places[int(self.state[0])], 0.03, RED)
