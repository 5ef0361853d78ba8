"""`evaluate(episodic=True)`: the mean return of whole episodes, and states' values from them."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from sketch_pe.core.checks import count, unit_interval
from sketch_pe.core.experience import Experience
from sketch_pe.core.problems import joined
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.seeds import derive_seed
from sketch_pe.core.spaces import ARRAY_SPACES, Space, n_states
from sketch_pe.envs import time_limit
from sketch_pe.evaluation.episodic.estimate import EpisodicEstimate
from sketch_pe.evaluation.episodic.means import Mean, mean_of
from sketch_pe.evaluation.episodic.playing import (
    LEAST_EPISODES,
    PATIENCE,
    Played,
    Rules,
    Turn,
    endless,
    play,
)
from sketch_pe.evaluation.episodic.timed import Timed, at_knots
from sketch_pe.evaluation.episodic.values import Kept, StateValues, learn_values, limit_of
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.recipe import Recipe
from sketch_pe.evaluation.warm_up import WarmUp, learn_from
from sketch_pe.features.base import Features
from sketch_pe.features.one_hot import OneHot
from sketch_pe.sources.env_kinds import is_vector, representative_env, single_space
from sketch_pe.sources.following import follow
from sketch_pe.sources.opening import DEFAULT_STEPS
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.vec_normalize import below_normaliser, raw_env

# A space with at most this many states gets a value for each.
TABULAR_STATES = 1000
HAS_MEMORY = (
    "The episode return is sound, but a state's value has no meaning for this policy: it has "
    "memory, so what it earns from a state depends on how it came there."
)


def evaluate_episodes(
    env: Any,
    policy: Any,
    gamma: float | None,
    steps: int | None,
    seed: int | None,
    progress: bool,
    learner: dict[str, Any],
) -> EpisodicEstimate:
    """As `evaluate`. In a single env, the episodes are those that `compare` plays."""
    rules = Rules(episodic_gamma(gamma), None, derive_seed(None) if seed is None else seed)
    steps = count("steps", DEFAULT_STEPS if steps is None else steps)
    raw_env(env)
    given, (env, policy) = env, below_normaliser(env, policy)
    valuer = StateValuer(env, rules, **learner)
    actor = as_actor(policy, env, None)
    with progress_bar("Playing", steps, progress) as advance:
        if is_vector(env):
            played = _in_vector_env(env, policy, rules, steps, valuer.kept.add, advance)
        else:
            played = play(env, actor, rules, Turn(0, math.inf, steps), valuer.kept.add, advance)
    if played.problem:
        raise ValueError(played.problem)
    mean = mean_of(played.returns)
    known = joined(actor.problems_in(given))
    return valuer.estimate(actor, mean, len(played.returns), played.steps, known)


def episodic_gamma(gamma: float | None) -> float:
    return 1.0 if gamma is None else unit_interval("gamma", gamma)


class StateValuer:
    """Checks a learner's options at once, keeps one policy's steps, and then learns from them."""

    def __init__(
        self,
        env: Any,
        rules: Rules,
        agent: Any = None,
        agent_kwargs: Any = None,
        features: Any = None,
    ) -> None:
        self._env, self._rules, self._space = env, rules, single_space(env)
        self._features = features
        self._options = {"agent": agent, "agent_kwargs": agent_kwargs}
        self._options |= {"gamma": rules.gamma, "seed": rules.seed}
        self._asked = not (agent is None and agent_kwargs is None and features is None)
        if not isinstance(agent, str | None):
            raise ValueError(
                "With episodic=True the features include the step, so the learner cannot be "
                "built beforehand. Give its name as agent=, and its options as agent_kwargs=."
            )
        if self._asked:
            WarmUp(Recipe(env, features=features, **self._options))
        self.kept = Kept(self._space)

    def estimate(
        self, policy: Actor, mean: Mean, episodes: int, steps: int, known: str | None = None
    ) -> EpisodicEstimate:
        values, problem = (None, HAS_MEMORY) if policy.has_memory else self._values()
        # If the policy itself is in doubt, the episode return must not be called sound.
        problem = known or problem
        summary = mean.value, mean.interval()
        return EpisodicEstimate(summary, episodes, steps, self._rules.gamma, values, problem)

    def _values(self) -> tuple[StateValues | None, str | None]:
        run, single = self.kept.run(), representative_env(self._env)
        stated = time_limit(self._rules.limited(single)) if isinstance(single, gym.Env) else None
        try:
            timed = self._timed(run, limit_of(run, stated))
            values, problem = learn_values(
                run, timed, partial(self.learn, timed), self._rules.gamma, self._rules.seed
            )
        except ValueError as error:
            # The episodes have been paid for, and their mean needs no learner.
            return None, f"The episode return is sound, but states have no values. {error}"
        return values, problem and f"The episode return is sound, but not states' values. {problem}"

    def _timed(self, run: Experience, limit: int | None) -> Timed:
        space, features = self._space, self._features
        if features is None and not _is_small(space):
            return Timed(space, limit)
        if features is None:
            plain: Features = OneHot(space)
        else:
            plain = Recipe(self._env, features=features, **self._options).features(run.origins())
        return Timed(space, limit, at_knots(plain, limit)) if limit else Timed(space, None)

    def learn(self, timed: Timed, steps: Experience) -> Estimate:
        env, features = self._env, self._features
        if timed.limit:
            env, features = gym.Env(), timed.knots
            env.observation_space = timed.observation_space
        return learn_from(Recipe(env, features=features, **self._options), [steps], steps.steps)


def _is_small(space: Space) -> bool:
    numeric = isinstance(space, (*ARRAY_SPACES, gym.spaces.Tuple, gym.spaces.Dict))
    return numeric and n_states(space) <= TABULAR_STATES


def _in_vector_env(
    env: Any,
    policy: Any,
    rules: Rules,
    steps: int,
    keep: Callable[[Experience], None],
    advance: Callable[[float], None],
) -> Played:
    """Every episode that begins within `steps` is finished.

    Stopping at once would cut an episode in each sub-environment, and most of them long ones.
    """
    totals: dict[int, float] = defaultdict(float)
    returns: list[float] = []
    taken = 0
    for segment in follow(env, policy, steps=sys.maxsize, seed=rules.seed):
        starts = np.flatnonzero(np.diff(segment.episode, prepend=-1))
        sums = np.add.reduceat(rules.gamma**segment.age * segment.reward, starts)
        for start, last, total in zip(starts, [*starts[1:] - 1, -1], sums, strict=True):
            episode = segment.episode[start]
            wanted = taken + start < steps or len(returns) + len(totals) < LEAST_EPISODES
            if episode in totals or (wanted and segment.age[start] == 0):
                totals[episode] += total
                if segment.terminated[last] or segment.truncated[last]:
                    returns.append(totals.pop(episode))
        keep(segment)
        advance(segment.steps)
        taken += segment.steps
        if (longest := int(segment.age.max()) + 1) >= max(PATIENCE, steps):
            return Played(np.array(returns), taken, problem=endless(longest))
        if taken >= steps and not totals and len(returns) >= LEAST_EPISODES:
            break
    return Played(np.array(returns), taken)
