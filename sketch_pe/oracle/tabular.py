"""Exact values, where an env shows its model and the policy gives its probabilities."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium.spaces import Discrete
from scipy import sparse, special
from scipy.sparse import csgraph, linalg

from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector
from sketch_pe.envs.base import Env
from sketch_pe.envs.chain_walk import ChainWalk
from sketch_pe.oracle.recorders import is_passive
from sketch_pe.oracle.simulation import EpisodeRecord, Simulation, View, new_seed
from sketch_pe.sources.env_kinds import is_instance
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.recorder import as_reward
from sketch_pe.sources.rollout import replay, rollout

# The real steps that a shown model is tested against, and how often a true one fails.
CHECKED_STEPS, FALSE_ALARM = 10_000, 1e-6
# Each state and action is also tried once, up to this many, where the env's state can be set.
MOST_PAIRS = 5_000
# The most multiplications that working backwards from a time limit may take.
MOST_WORK = 10**9

# The discounted probability of going from each state to each other.
Moves: TypeAlias = "sparse.csr_array[np.float64] | sparse.csc_array[np.float64]"
# A row of a model less its probability, or some of its entries.
RowKey = tuple[Any, ...]


class ModelRows(NamedTuple):
    """A row for each thing that can come of each action in each state."""

    state: Indices
    action: Indices
    probability: Vector
    reached: Indices
    reward: Vector
    ended: Mask


@dataclass(frozen=True)
class Tabular:
    """A model, and the policy's probabilities as (n_states, n_actions)."""

    rows: ModelRows
    policy: Matrix

    @property
    def probability(self) -> Vector:
        """Of each row, given its state."""
        return self.rows.probability * self.policy[self.rows.state, self.rows.action]

    def values(self, states: Indices, gamma: float, steps_left: Indices | None) -> Vector | None:
        """None if there is no solution, or it would take too long. `steps_left` is by state."""
        rows, n, probability = self.rows, len(self.policy), self.probability
        reward = np.bincount(rows.state, probability * rows.reward, n).astype(np.float64)
        moves = sparse.csr_array(
            (gamma * probability * ~rows.ended, (rows.state, rows.reached)), (n, n)
        )
        moves.eliminate_zeros()
        if steps_left is not None:
            return _backwards(moves, reward, states, steps_left)
        live = _reachable(moves, states)
        if (
            gamma == 1
            and not _reachable(moves.T, rows.state[rows.ended & (probability > 0)])[live].all()
        ):
            return None
        values, system = np.zeros(n), sparse.eye_array(live.sum()) - moves[live][:, live]
        values[live] = linalg.spsolve(system.tocsc(), reward[live])
        return values[states]


def _backwards(moves: Moves, reward: Vector, states: Indices, steps_left: Indices) -> Vector | None:
    if steps_left.max() * max(moves.nnz, 1_000) > MOST_WORK:
        return None
    found, values = np.zeros(len(states)), np.zeros(len(reward))
    for left in range(1, steps_left.max() + 1):
        values = reward + moves @ values
        found[steps_left == left] = values[states[steps_left == left]]
    return found


def _reachable(moves: Moves, states: Indices) -> Mask:
    distance = csgraph.dijkstra(moves, indices=np.unique(states), unweighted=True, min_only=True)
    return np.asarray(np.isfinite(distance))


def shown_model(core: Env, actor: Actor, view: View | None = None) -> Tabular | None:
    """From our chain, or from `P[state][action] = [(p, reached, reward, ended), ...]`."""
    states, actions = core.observation_space, core.action_space
    numbered = all(isinstance(each, Discrete) and each.start == 0 for each in (states, actions))
    if not (numbered and actor.gives_probabilities):
        return None
    assert isinstance(states, Discrete) and isinstance(actions, Discrete)  # noqa: PT018
    try:
        rows = ModelRows(*core.outcomes()) if isinstance(core, ChainWalk) else _listed(core)
        policy = _probabilities(actor, view, range(states.n))
        totals = np.bincount(rows.state * actions.n + rows.action, rows.probability)
    except Exception:
        return None  # Some other P, or a policy that is not defined at every state.
    valid = (
        policy.shape == (states.n, actions.n)
        and np.allclose([*policy.sum(axis=1), *totals], 1, atol=1e-5)
        and min(policy.min(), rows.probability.min(), rows.reached.min()) >= 0
        and rows.reached.max() < states.n
        and len(totals) == policy.size
    )
    return Tabular(rows, policy / policy.sum(axis=1, keepdims=True)) if valid else None


def _probabilities(actor: Actor, view: View | None, states: Iterable[int]) -> Matrix:
    return actor.probabilities(np.array([view(each) if view else each for each in states]))


def _listed(core: Any) -> ModelRows:
    pairs = np.ndindex(core.observation_space.n, core.action_space.n)
    columns = zip(
        *[(*pair, *row) for pair in pairs for row in core.P[pair[0]][pair[1]]], strict=True
    )
    types = (np.int64, np.int64, np.float64, np.int64, np.float64, np.bool_)
    return ModelRows(*map(np.array, columns, types))


def checked_model(own: Simulation, rng: np.random.Generator) -> Tabular | None:
    """The model that the env shows, if its steps and the policy's actions bear it out."""
    core: Any = own.layers[-1]
    is_taxi = is_instance(core, "gymnasium.envs.toy_text.taxi", "TaxiEnv")
    # No sample can show that a wrapper changes nothing, and Taxi's P leaves this option out.
    if not all(map(is_passive, own.layers[:-1])) or (is_taxi and core.fickle_passenger):
        return None
    model = None if own.common.signals.shape else shown_model(core, own.actor, own.common.view)
    if model is None:
        return None
    steps = _real_steps(model, own, rng)
    return model if steps and _agrees(model, steps) and _each_pair_agrees(model, own) else None


def _real_steps(
    model: Tabular, own: Simulation, rng: np.random.Generator
) -> Counter[RowKey] | None:
    """How often each row came about. None if the env cut an episode short, or the policy erred."""
    core, limit = own.layers[-1], min(own.common.limits.values(), default=CHECKED_STEPS)
    state: Any = own.reset(EpisodeRecord(new_seed(rng), None, isolated=False)).observation
    own.start_policy(new_seed(rng))
    counts: Counter[RowKey] = Counter()
    is_right: dict[int, bool] = {}

    def count(reached: Any, reward: Any, ended: bool, _: bool, action: Any, info: object) -> None:
        nonlocal state
        counts[_key(state, action, reached, as_reward(reward), ended)] += 1
        state = reached
        if not ended and int(state) not in is_right:
            is_right[int(state)] = _policy_agrees(model, own, int(state))

    left = CHECKED_STEPS
    while left:
        run = rollout(core, own.act, state, min(limit, left), watch=count, check=None)
        if run.truncated:
            return None
        state, left = core.reset()[0], left - run.length
    return counts if all(is_right.values()) else None


def _policy_agrees(model: Tabular, own: Simulation, state: int) -> bool:
    """Ask it again now that the env is in that state, in case it reads the env."""
    if not 0 <= state < len(model.policy):
        return False
    (row,) = _probabilities(own.actor, own.common.view, [state])
    return bool(np.abs(row - model.policy[state]).max() < 1e-4)


def _key(state: Any, action: Any, reached: Any, reward: float, ended: Any) -> RowKey:
    return int(state), int(action), int(reached), np.float32(reward), bool(ended)


def _row_keys(rows: ModelRows, chosen: Mask) -> list[RowKey]:
    columns = (rows.state, rows.action, rows.reached, rows.reward, rows.ended)
    return list(map(_key, *(column[chosen].tolist() for column in columns)))


def _agrees(model: Tabular, counts: Counter[RowKey]) -> bool:
    """Binomial tests of each outcome by itself, and of those alike in action, move or reward."""
    visits = np.zeros(len(model.policy), np.int64)
    np.add.at(visits, [key[0] for key in counts], list(counts.values()))
    chosen = (visits[model.rows.state] > 0) & (model.probability > 0)
    probabilities: defaultdict[RowKey, float] = defaultdict(float)
    for key, probability in zip(
        _row_keys(model.rows, chosen), model.probability[chosen], strict=True
    ):
        probabilities[key] += probability
    if not counts.keys() <= probabilities.keys():
        return False
    expected: defaultdict[RowKey, Any] = defaultdict(float)
    seen: Counter[RowKey] = Counter()
    trials = {}
    for key, probability in probabilities.items():
        state, action, reached, *paid = key
        for group in key, (action,), (action, reached - state), ("paid", *paid):
            expected[group] += probability * visits[state]
            seen[group] += counts[key]
            trials[group] = visits[state] if group is key else CHECKED_STEPS
    k, n = np.array([(seen[group], trials[group]) for group in expected]).T
    # Where they differ between steps, a count varies less than the binomial's (Hoeffding).
    p = np.minimum(np.array(list(expected.values())) / n, 1)
    tails = np.minimum(special.bdtr(k, n, p), special.bdtr(n - k, n, 1 - p))
    return bool(tails.min() > FALSE_ALARM / len(tails))


def _each_pair_agrees(model: Tabular, own: Simulation) -> bool:
    """Try what the policy seldom reaches, where the state is `s`, as toy-text envs have it."""
    core: Any = own.layers[-1]
    start = own.reset(EpisodeRecord(0, None, isolated=False)).observation
    rows, chosen = model.rows, model.probability > 0
    if getattr(core, "s", None) != start:
        return True
    going_on = (rows.probability > 0) & ~rows.ended
    entered = {start, *rows.reached[going_on].tolist()} - set(rows.reached[rows.ended].tolist())
    possible = set(_row_keys(rows, chosen))
    pairs, asked = sorted({key[:2] for key in possible if key[0] in entered}), None
    for state, action in pairs[:MOST_PAIRS]:
        core.reset()
        core.s = state
        if state != asked and not _policy_agrees(model, own, asked := state):
            return False
        step = replay(core, [action])
        key = _key(state, action, step.observation, step.discounted(), step.terminated)
        if step.truncated or key not in possible:
            return False
    return True
