"""Exact values, where an env shows its model and the policy gives its probabilities."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray
from scipy import sparse, special
from scipy.sparse import csgraph, linalg

from sketch_pe.core.arrays import Indices, Mask, Matrix, Vector
from sketch_pe.envs.base import Env
from sketch_pe.envs.chain_walk import ChainWalk
from sketch_pe.oracle.episodes import Driver, Twin, new_seed
from sketch_pe.oracle.forwarding import FORWARDING
from sketch_pe.oracle.recorders import is_bystander
from sketch_pe.sources.recorder import as_reward

# The real steps that a shown model is tested against, and the chance that a true one fails.
CHECKED_STEPS, FALSE_ALARM = 10_000, 1e-6
# Each state and action is also tried once, up to this many, where the env's state can be set.
MOST_PAIRS = 5_000
# The most multiplications that working backwards from a time limit may take.
MOST_WORK = 10**9


class Outcomes(NamedTuple):
    """A row for each thing that can come of each action in each state."""

    state: Indices
    action: Indices
    chance: Vector
    reached: Indices
    reward: Vector
    ended: Mask


@dataclass(frozen=True)
class Tabular:
    """A model, and the policy's probabilities as (n_states, n_actions)."""

    rows: Outcomes
    policy: Matrix

    @property
    def chance(self) -> Vector:
        """Of each row, given its state."""
        return self.rows.chance * self.policy[self.rows.state, self.rows.action]

    def values(self, states: Indices, gamma: float, steps_left: Indices | None) -> Vector | None:
        """None if there is no solution, or it would take too long. `steps_left` is by state."""
        rows, n, chance = self.rows, len(self.policy), self.chance
        reward = np.bincount(rows.state, chance * rows.reward, n).astype(np.float64)
        moves = sparse.csr_array((gamma * chance * ~rows.ended, (rows.state, rows.reached)), (n, n))
        moves.eliminate_zeros()
        if steps_left is not None:
            return _backwards(moves, reward, states, steps_left)
        live = _reachable(moves, states)
        if (
            gamma == 1
            and not _reachable(moves.T, rows.state[rows.ended & (chance > 0)])[live].all()
        ):
            return None
        values, system = np.zeros(n), sparse.eye_array(live.sum()) - moves[live][:, live]
        values[live] = linalg.spsolve(system.tocsc(), reward[live])
        return values[states]


def _backwards(moves: Any, reward: Vector, states: Indices, steps_left: Indices) -> Vector | None:
    if steps_left.max() * max(moves.nnz, 1_000) > MOST_WORK:
        return None
    found, values = np.zeros(len(states)), np.zeros(len(reward))
    for left in range(1, steps_left.max() + 1):
        values = reward + moves @ values
        found[steps_left == left] = values[states[steps_left == left]]
    return found


def _reachable(moves: Any, states: Indices) -> Mask:
    distance = csgraph.dijkstra(moves, indices=np.unique(states), unweighted=True, min_only=True)
    return np.asarray(np.isfinite(distance))


def shown_model(core: Env, actor: Driver) -> Tabular | None:
    """From our chain, or from `P[state][action] = [(chance, reached, reward, ended), ...]`."""
    states, actions = core.observation_space, core.action_space
    numbered = all(isinstance(each, Discrete) and each.start == 0 for each in (states, actions))
    if not (numbered and actor.policy.gives_probabilities):
        return None
    assert isinstance(states, Discrete) and isinstance(actions, Discrete)  # noqa: PT018
    try:
        rows = Outcomes(*core._outcomes()) if isinstance(core, ChainWalk) else _listed(core)
        seen = [actor.view(core, each) for each in range(states.n)] if actor.view else None
        policy = actor.policy.probabilities(np.arange(states.n) if seen is None else np.array(seen))
        totals = np.bincount(rows.state * actions.n + rows.action, rows.chance)
    except Exception:
        return None  # Some other P, or a policy that is not defined at every state.
    valid = (
        policy.shape == (states.n, actions.n)
        and np.allclose([*policy.sum(axis=1), *totals], 1, atol=1e-5)
        and min(policy.min(), rows.chance.min(), rows.reached.min()) >= 0
        and rows.reached.max() < states.n
        and len(totals) == policy.size
    )
    return Tabular(rows, policy / policy.sum(axis=1, keepdims=True)) if valid else None


def _listed(core: Any) -> Outcomes:
    pairs = np.ndindex(core.observation_space.n, core.action_space.n)
    columns = zip(
        *[(*pair, *row) for pair in pairs for row in core.P[pair[0]][pair[1]]], strict=True
    )
    types = (np.int64, np.int64, np.float64, np.int64, np.float64, np.bool_)
    return Outcomes(*map(np.array, columns, types))


def checked_model(twin: Twin, actor: Driver, rng: np.random.Generator) -> Tabular | None:
    """The model that the env shows, if its steps and the policy's actions bear it out."""
    # No sample can show that a wrapper changes nothing, and Taxi's P leaves this option out.
    if not all(map(is_bystander, twin.layers[:-1])) or getattr(
        twin.core, "fickle_passenger", False
    ):
        return None
    reads = FORWARDING.reads
    model = None if twin.around.signals.shape else shown_model(twin.core, actor)
    if model is None:
        return None
    steps = _real_steps(twin, actor, rng)
    # A policy that reads the env has no probabilities for a state that the env is not in.
    borne_out = steps and FORWARDING.reads == reads and _agrees(model, steps)
    return model if borne_out and _each_pair_agrees(model, twin) else None


def _real_steps(twin: Twin, actor: Driver, rng: np.random.Generator) -> Counter[Any] | None:
    """How often each row came about. None if the env itself cut an episode short."""
    counts: Counter[Any] = Counter()
    state, age = twin.begin(new_seed(rng)).observation, 0
    act, limit = actor.playing(twin.env), min(twin.around.limits.values(), default=CHECKED_STEPS)
    for _ in range(CHECKED_STEPS):
        action = act(state)
        reached, reward, ended, truncated, _ = twin.core.step(action)
        if truncated:
            return None
        counts[_key(state, action, reached, as_reward(reward), ended)] += 1
        state, age = (reached, age + 1)
        if ended or age == limit:
            state, age = twin.core.reset()[0], 0
    return counts


def _key(state: Any, action: Any, reached: Any, reward: float, ended: Any) -> tuple[Any, ...]:
    return int(state), int(action), int(reached), np.float32(reward), bool(ended)


def _row_keys(rows: Outcomes, chosen: NDArray[Any]) -> list[tuple[Any, ...]]:
    columns = (rows.state, rows.action, rows.reached, rows.reward, rows.ended)
    return list(map(_key, *(column[chosen].tolist() for column in columns)))


def _agrees(model: Tabular, counts: Counter[Any]) -> bool:
    """Binomial tests of each outcome by itself, and of those alike in action, move or reward."""
    visits = np.zeros(len(model.policy), np.int64)
    np.add.at(visits, [key[0] for key in counts], list(counts.values()))
    chosen = (visits[model.rows.state] > 0) & (model.chance > 0)
    chances: Counter[Any] = Counter()
    for key, chance in zip(_row_keys(model.rows, chosen), model.chance[chosen], strict=True):
        chances[key] += chance
    if not counts.keys() <= chances.keys():
        return False
    expected: Counter[Any] = Counter()
    seen: Counter[Any] = Counter()
    trials = {}
    for key, chance in chances.items():
        state, action, reached, *paid = key
        for group in key, (action,), (action, reached - state), ("paid", *paid):
            expected[group] += chance * visits[state]
            seen[group] += counts[key]
            trials[group] = visits[state] if group is key else CHECKED_STEPS
    k, n = np.array([(seen[group], trials[group]) for group in expected]).T
    # Where the chances differ between steps, a count varies less than the binomial's (Hoeffding).
    p = np.minimum(np.array(list(expected.values())) / n, 1)
    tails = np.minimum(special.bdtr(k, n, p), special.bdtr(n - k, n, 1 - p))
    return bool(tails.min() > FALSE_ALARM / len(tails))


def _each_pair_agrees(model: Tabular, twin: Twin) -> bool:
    """Try what the policy seldom reaches, where the state is `s`, as toy-text envs have it."""
    core: Any = twin.core
    start = twin.begin(0).observation
    rows, chosen = model.rows, model.chance > 0
    if getattr(core, "s", None) != start:
        return True
    going_on = (rows.chance > 0) & ~rows.ended
    entered = {start, *rows.reached[going_on].tolist()} - set(rows.reached[rows.ended].tolist())
    possible = set(_row_keys(rows, chosen))
    for state, action in sorted({key[:2] for key in possible if key[0] in entered})[:MOST_PAIRS]:
        core.reset()
        core.s = state
        reached, reward, ended, truncated, _ = core.step(action)
        if truncated or _key(state, action, reached, as_reward(reward), ended) not in possible:
            return False
    return True
