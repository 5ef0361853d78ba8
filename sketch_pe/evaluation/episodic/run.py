"""`evaluate(episodic=True)`: the mean return of whole episodes, and states' values from them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import gymnasium as gym

from sketch_pe.core.experience import Experience
from sketch_pe.core.problems import Problem, joined
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.spaces import ARRAY_SPACES, Space, n_states
from sketch_pe.core.statistics import Statistic
from sketch_pe.envs import time_limit
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.assessment import Assessment
from sketch_pe.evaluation.episodic.estimate import STATE_VALUES, EpisodicEstimate
from sketch_pe.evaluation.episodic.playing import Turn, play, play_in_vector_env
from sketch_pe.evaluation.episodic.timed import Timed, at_knots
from sketch_pe.evaluation.episodic.values import FirstSteps, StateValues, learn_values, limit_of
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.request import Request
from sketch_pe.evaluation.trainer import Trainer, train
from sketch_pe.features.base import Features
from sketch_pe.features.one_hot import OneHot
from sketch_pe.sources.env_kinds import representative_env, single_space
from sketch_pe.sources.opening import DEFAULT_STEPS, actor_for
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.vec_normalize import raw_env

# A space with at most this many states gets a value for each.
TABULAR_STATES = 1000
HAS_MEMORY = Problem(
    STATE_VALUES,
    "The episode return is sound, but a state's value has no meaning for this policy: it has "
    "memory, so what it earns from a state depends on how it came there.",
)


def evaluate_episodes(given: object, actor: Actor | None, request: Request) -> EpisodicEstimate:
    """As `evaluate`. In a single env, the episodes are those that `compare` plays."""
    env, steps = raw_env(given), request.steps or DEFAULT_STEPS
    actor, valuer = actor or actor_for(None, given), StateValuer(env, request)
    with progress_bar("Playing", steps, request.progress) as advance:
        if isinstance(env, gym.Env):
            played = play(env, actor, request, Turn(0, math.inf, steps), valuer.keep, advance)
        else:
            played = play_in_vector_env(env, actor, request, steps, valuer.keep, advance)
    if played.problem:
        raise ValueError(played.problem.message)
    mean, episodes = Statistic.of_samples(played.returns), len(played.returns)
    return valuer.estimate(actor, mean, episodes, played.steps, actor.problems_in(given))


class StateValuer:
    """Checks a learner's options at once, keeps one policy's steps, and then learns from them."""

    def __init__(self, env: object, request: Request) -> None:
        self._env, self._space = env, single_space(env)
        if not isinstance(request.agent, str):
            raise ValueError(
                "With episodic=True the features include the step, so the learner cannot be "
                "built beforehand. Give its name as agent=, and its options as agent_kwargs=."
            )
        self._request = request.changed(env, progress=False)
        if request.names_learner:
            Trainer(self._request)
        self._compressor = self._request.compressor
        self._kept = FirstSteps(self._compressor.code_space if self._compressor else self._space)

    def keep(self, experience: Experience) -> None:
        if self._compressor and self._kept.has_room:
            # In a list, so that replays of a step share its code.
            codes = list(self._compressor(experience.observations))
            experience = replace(experience, observations=codes)
        self._kept.add(experience)

    def estimate(
        self,
        actor: Actor,
        mean: Statistic,
        episodes: int,
        steps: int,
        known: Sequence[Problem] = (),
    ) -> EpisodicEstimate:
        """Where problems of the policy itself are `known`, its return is not called sound."""
        values, problems = (None, [HAS_MEMORY]) if actor.has_memory else self._values()
        found = Assessment(mean.value, mean.interval(), list(known) or problems)
        return EpisodicEstimate(found, episodes, steps, self._request.gamma, values)

    def _values(self) -> tuple[StateValues | None, list[Problem]]:
        run, single, request = self._kept.run(), representative_env(self._env), self._request
        stated = time_limit(request.limited(single) if isinstance(single, gym.Env) else single)
        try:
            timed = self._timed(run, limit_of(run, stated))
            learn = partial(self._learn, timed)
            values, problems = learn_values(run, timed, learn, request.gamma, request.seed)
        except ValueError as error:
            # The episodes have been paid for, and their mean needs no learner.
            message = f"The episode return is sound, but states have no values. {error}"
            return None, [Problem(STATE_VALUES, message)]
        message = f"The episode return is sound, but not states' values. {joined(problems)}"
        return values, [Problem(STATE_VALUES, message)] if problems else []

    def _timed(self, run: Experience, limit: int | None) -> Timed:
        space, has_map = self._space, self._request.features is not None or self._compressor
        if not (has_map or _is_small(space)):
            return Timed(space, limit)
        if not has_map:
            plain: Features = OneHot(space)
        else:
            plain = self._request.feature_map(run.origins())
        return Timed(space, limit, at_knots(plain, limit)) if limit else Timed(space, None)

    def _learn(self, timed: Timed, steps: Experience) -> Estimate:
        request = self._request
        if timed.limit:
            spaces: Env = gym.Env()
            spaces.observation_space = timed.observation_space
            request = request.changed(spaces, features=timed.knots)
        return train(request, [steps], steps.steps)


def _is_small(space: Space) -> bool:
    numeric = isinstance(space, (*ARRAY_SPACES, gym.spaces.Tuple, gym.spaces.Dict))
    return numeric and n_states(space) <= TABULAR_STATES
