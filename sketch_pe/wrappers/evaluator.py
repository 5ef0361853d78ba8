"""Learning values from whoever steps the env."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self, SupportsFloat, cast

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorWrapper

from sketch_pe.agents.base import Agent
from sketch_pe.core.private_names import record_arguments
from sketch_pe.core.seeds import derive_seed
from sketch_pe.core.types import Action, EnvLike, FeaturesLike, Observation, Options
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.request import SKETCHED, Request
from sketch_pe.sources.env_kinds import is_vec_env, is_vector
from sketch_pe.sources.recorder import Recorder
from sketch_pe.sources.signals import SignalsLike
from sketch_pe.sources.vector import VectorRecorder
from sketch_pe.wrappers.reading import Evaluator


class Pristine(NamedTuple):
    """An agent as it was given. Envs rebuilt from one spec share this, so each takes a copy."""

    agent: Any


class SketchedEvaluator(Evaluator, gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Learns the value of whatever policy steps `env`. Observations pass through unchanged.

    Read it with `value(observation)`, `predict(observations)`, `agent` or `estimate`. Given a
    vector env or an SB3 VecEnv, it returns a wrapper of that kind, with one learner for them all.

    Args:
        env: Any env. On top of `FeatureObservation`, it learns from that wrapper's features.
        gamma: The discount. Only a built-in env has a default. A list gives values an axis.
        signals: A function of the step that gives the numbers to predict, in place of the reward.
            The step has observation, action, reward, next_observation, terminated, truncated and
            info. Two or more signals, or a vector reward, give values a last axis.
        half_life: The steps after which a step counts half as much. By default none is forgotten.
        agent: A learner's name, or an instance, which is updated in place at each read.
            "auto" tunes at a read, on the first 2ⁿ steps, and on all of them at `close`.
            By default it is ATD-L. With no `agent_kwargs`, `features` or `half_life`, LSTD-L takes
            over after 8,192 steps of continuous observations, on features fitted to those, and
            after 1,024 steps of images or text, if at most a quarter of those were seen only once.
        agent_kwargs: Options for a learner given by name, or else for ATD-L.
        features: A feature map, a function on a batch, a built-in env's preset, or a kind.
        seed: Draws the features and the sketch.

    Notes:
        Up to 2,048 steps wait in a buffer, and a read first learns from them. Any thread may read.
        An agent that you hold is current after a read or `close()`. A `problem` is warned of at a
        read after 1,000 steps, and again whenever the steps have doubled. A bad step raises
        `ValueError` and changes nothing. `gym.make(env.spec)` gives a fresh learner with the same
        sketch.

        When LSTD-L takes over, it has k = 160 and λ = 0.95, and learns the first steps again.
        Continuous observations get up to 208 kernel features. In a vector env it waits for at least
        256 steps of each sub-environment, up to 65,536 in all. `agent`, `features` and `estimate`
        are new objects from then on.

        Above `FeatureObservation`, an array is read as features if it has that wrapper's shape, and
        for tile indices an integer type. Any other is read as a raw observation. Dense features
        that have the raw observation's own shape are read as raw.

        In a vector env, your own agent has only one trace, which is cut whenever another
        sub-environment has its turn. A read ends the turns, so reading after every step acts on it
        as λ = 0.

    Example:
        >>> env = spe.SketchedEvaluator(gym.make("CliffWalking-v1"), gamma=0.5, agent="lstd")
        >>> start, _ = env.reset()
        >>> steps = [env.step(3) for _ in range(500)]  # Into the wall, at a cost of 1 each.
        >>> round(env.value(start), 1)
        -2.0
    """

    # The oracle may leave this wrapper out of its copies.
    only_watches = True

    def __new__(cls, env: EnvLike | None = None, **options: object) -> Self:
        if not is_vector(env):
            return super().__new__(cls)
        kind: Any = VectorEvaluator
        if is_vec_env(env):
            from sketch_pe.wrappers.vec_env import VecEnvEvaluator

            kind = VecEnvEvaluator
        given: dict[str, Any] = {"default_agent": SKETCHED} | options
        return cast(Self, kind(env, Request(env, several=True, **given)))

    def __init__(
        self,
        env: EnvLike,
        *,
        gamma: float | Sequence[float] | None = None,
        signals: SignalsLike | None = None,
        half_life: float | None = None,
        agent: str | Agent | None = None,
        agent_kwargs: Options | None = None,
        features: FeaturesLike | None = None,
        seed: int | None = None,
    ) -> None:
        if isinstance(agent, Pristine):
            agent = copy.deepcopy(agent.agent)
        options: dict[str, Any] = {
            "gamma": gamma,
            "signals": signals,
            "half_life": half_life,
            "agent_kwargs": copy.deepcopy(agent_kwargs),
            "features": features,
            # Drawn now, so that a wrapper rebuilt from the spec has these features and this sketch.
            "seed": derive_seed(None) if seed is None else seed,
        }
        request = Request(env, several=True, default_agent=SKETCHED, agent=agent, **options)
        kept = agent if isinstance(agent, str | None) else Pristine(copy.deepcopy(agent))
        record_arguments(self, agent=kept, **options)
        gym.Wrapper.__init__(self, cast(Env, env))
        self._set_up(request, Recorder)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._recorder.begin(observation)
        return observation, info

    def step(self, action: Action) -> tuple[Observation, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._raw_rewards is None:
            observation, reward, terminated, truncated, info = result = self.env.step(action)
        else:
            result, raw = self._raw_rewards.step(partial(self.env.step, action))
            observation, reward, terminated, truncated, info = raw
        if self._recorder.add(observation, reward, terminated, truncated, action, info):
            self._flush()
        return result


class VectorEvaluator(Evaluator, VectorWrapper):
    def __init__(self, env: Any, request: Request) -> None:
        VectorWrapper.__init__(self, env)
        self._set_up(request, partial(VectorRecorder, env), env.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        # Read first, as the env takes the mask out of the options.
        mask = (options or {}).get("reset_mask")
        observations, infos = self.env.reset(seed=seed, options=options)
        self._recorder.begin(observations, mask)
        return observations, infos

    def step(self, actions: Any) -> Any:
        return self._record(partial(self.env.step, actions), actions)
