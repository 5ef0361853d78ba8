"""From a user's options and an env to an `Estimate`, with defaults for whatever was left out."""

import copy
import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeGuard

import numpy as np

from sketch_pe.agents import AGENTS, make_agent
from sketch_pe.agents.engine.forgetting import Forgetting
from sketch_pe.core.checks import (
    GIB,
    canonical_name,
    memory_limit,
    positive,
    require_memory,
    unknown_name,
)
from sketch_pe.core.seeds import derive_seed
from sketch_pe.core.spaces import as_batch
from sketch_pe.envs import builtin, discount_of
from sketch_pe.evaluation.estimate import Encode, Estimate
from sketch_pe.evaluation.gammas import GammaEstimates
from sketch_pe.features import FEATURES, as_features, kind_needs_sample, make_features
from sketch_pe.features.base import Features
from sketch_pe.features.defaults import default_features, needs_sample
from sketch_pe.sources.encoded import encoder_of
from sketch_pe.sources.env_kinds import representative_env, single_space
from sketch_pe.sources.signals import SignalsLike

DEFAULT_AGENT, AUTO = "atd-l", "auto"
AGENT_NAMES = ChainMap[str, object]({AUTO: None}, AGENTS)  # type: ignore[arg-type]
# Not a share of the machine, so that one seed gives one choice on any that has this much.
DEFAULT_MAX_GIB = 4


class Recipe:
    """The checked options of one evaluation, on a single env, a vector env or an SB3 VecEnv.

    Attributes:
        space: What a recorder must check the env's observations against.
        needs_sample: Whether the features are still to be scaled from a sample of observations.
        fits_features: Whether they are left to the tuning too.
        decode: Gives the rows of observations that are features already.
        is_auto: Whether the learner is left to tuning, within `budget` bytes.
        parts: A recipe for each of a list of gammas, or else just this one.
    """

    def __init__(
        self,
        env: Any,
        *,
        several: bool = False,
        gamma: Any = None,
        signals: SignalsLike | None = None,
        half_life: float | None = None,
        agent: Any = DEFAULT_AGENT,
        agent_kwargs: Mapping[str, Any] | None = None,
        features: Any = None,
        seed: int | None = None,
    ) -> None:
        """Only a caller that can take `several` values for a state may give a list of gammas."""
        if agent is None:
            agent = DEFAULT_AGENT if agent_kwargs else AUTO
        self.space, core = single_space(env), builtin(representative_env(env))
        self.is_listed = several and is_list(gamma)
        gammas = [discount_of(core, each) for each in (gamma if self.is_listed else [gamma])]
        self.gamma: Any = gammas if self.is_listed else gammas[0]
        agents, maps = [agent], [features]
        if self.is_listed:
            agents, maps = _for_each_gamma(gamma, agent, features)
        agent, features = agents[0], maps[0]
        self._first_map = features
        self.signals = signals
        # Checked as a learner would, since the default one is not built until the steps are in.
        self.half_life = None if half_life is None else Forgetting(half_life, 1).half_life
        self.agent_kwargs = _agent_options(agent, agent_kwargs)
        self.agent = (
            canonical_name("agent", agent, AGENT_NAMES) if isinstance(agent, str) else agent
        )
        self.is_auto = isinstance(agent, str) and self.agent == AUTO
        for each in agents:
            _require_half_life(each, self.agent_kwargs, self.half_life)
        self.budget = _budget(self.agent_kwargs) if self.is_auto else memory_limit()
        self.agent_seed = derive_seed(seed, "agent")
        self.features_seed = derive_seed(seed, "features")
        self._options: dict[str, Any] | None = None
        self._given: Features | None = None
        self.decode: Encode | None = None

        encoder = encoder_of(representative_env(env), self.space)
        if encoder is not None and (features is None or features is encoder.features):
            self._given, self.decode, self.space = encoder.map, encoder.decode, encoder.plain_space
        elif features is None or isinstance(features, str):
            self._options = named_options(features, core, self.space)
        else:
            self._given = as_features(features, self.space)

        if self._options is not None:
            self.needs_sample = kind_needs_sample(self._options["kind"], self.space)
        else:
            self.needs_sample = self._given is None and needs_sample(self.space)
        self.fits_features = self.is_auto and features is None and self._given is None
        self.n_entries = math.prod(self.space.shape or (64,)) or 1
        self.parts = [self]
        if self.is_listed:
            self.parts = [*map(self._for_one_gamma, gammas, agents, maps)]

    def _for_one_gamma(self, gamma: float, agent: Any, features: Any) -> Self:
        part = copy.copy(self)
        part.gamma, part.is_listed, part.parts = gamma, False, [part]
        if not isinstance(self.agent, str):
            _agent_options(agent, None)
            part.agent = agent
        if self._given is not None and self.decode is None and features is not self._first_map:
            part._given = as_features(features, self.space)
        return part

    def joined(self, estimates: list[Estimate]) -> Estimate:
        """One result, from an estimate for each of `parts`."""
        return GammaEstimates(estimates) if self.is_listed else estimates[0]

    def features(self, sample: Any = None) -> Features:
        """The feature map, scaled from the batch `sample` if it needs one."""
        if self._given is not None:
            return self._given
        seed = self.features_seed
        if self._options is None:
            return default_features(self.space, sample, seed=seed)
        return make_features(space=self.space, seed=seed, sample=sample, **self._options)

    def build(self, sample: Any = None, *, draft: bool = False) -> Estimate:
        """A new estimate. A draft is to be thrown away, so it leaves an agent instance alone."""
        shared = self.features(sample)
        built = (part._built(part._given or shared, draft) for part in self.parts)
        first = next(built)
        if self.is_listed and isinstance(self.agent, str):
            # Each learner checks its own size alone.
            n, size = len(self.parts), _n_bytes(first.agent.export())
            require_memory(n * size, f"A learner for each of {n:,} gammas", "Use fewer gammas.")
        return self.joined([first, *built])

    def _built(self, features: Features, draft: bool) -> Estimate:
        if self.is_auto:
            assert draft, "Only steps can choose the learner: pass them through a WarmUp."
            agent = make_agent("td", features.n_features)
        elif isinstance(self.agent, str):
            options: dict[str, Any] = {"seed": self.agent_seed, **self.agent_kwargs}
            options |= self.forgetting_options
            agent = make_agent(self.agent, features.n_features, **options)
        else:
            agent = copy.deepcopy(self.agent) if draft else self.agent
        return Estimate(features, agent, self.gamma, self.decode)

    @property
    def forgetting_options(self) -> dict[str, float]:
        return {} if self.half_life is None else {"half_life": self.half_life}

    def draft(self) -> Estimate:
        """An estimate to be had before any step, so that bad options fail at once."""
        return self.build(self.stand_in_sample(), draft=True)

    def stand_in_sample(self) -> Any:
        if not self.needs_sample:
            return None
        space = copy.deepcopy(self.space)
        space.seed(0)
        return as_batch(space, [space.sample()])


def named_options(name: str | None, core: Any, space: Any) -> dict[str, Any] | None:
    """A built-in env's preset, or else a kind with its defaults. None means default features."""
    if name is None:
        unchanged = core is not None and core.observation_space == space
        return next(iter(core.feature_presets.values())) if unchanged else None
    alike = core is not None and core.observation_space.shape == space.shape
    presets = core.feature_presets if alike else {}
    name = canonical_name("features", name, presets | FEATURES)
    return dict(presets.get(name, {"kind": name}))


def is_list(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _for_each_gamma(gammas: Any, agent: Any, features: Any) -> tuple[list[Any], list[Any]]:
    """The agents and the features, which may be given once for all, or as a result lists them."""
    if not (n := len(gammas)):
        raise ValueError("gamma must be a number or a list of them, but the list is empty.")
    agents, maps = ([*each] if is_list(each) else [each] * n for each in (agent, features))
    built = {id(each) for each in agents if not isinstance(each, str)}
    if not isinstance(agent, str) and not len(built) == len(agents) == n:
        raise ValueError(
            f"Each of the {n} gammas needs a learner of its own. Pass the agent's name, or a list "
            f"of {n} agents that are built, not {agent!r}."
        )
    if is_list(features) and not (len(maps) == n and all(map(callable, maps))):
        raise ValueError(
            f"A list of features needs a map for each of {n} gammas, not {features!r}."
        )
    return agents, maps


def _n_bytes(state: Any) -> int:
    return (
        sum(map(_n_bytes, state.values())) if type(state) is dict else getattr(state, "nbytes", 0)
    )


def _require_half_life(agent: Any, options: Mapping[str, Any], half_life: float | None) -> None:
    is_named = isinstance(agent, str)
    own = options.get("half_life", half_life) if is_named else getattr(agent, "_half_life", None)
    if half_life not in (None, own):
        raise ValueError(
            f"half_life={half_life:g} was given, but the agent's own is {own}. Give it once: "
            "here with the agent's name, or to the class of an agent that you build."
        )


def _budget(options: Mapping[str, Any]) -> float:
    for name in options.keys() - {"max_gib"}:
        error = unknown_name("auto option", name, ["max_gib"])
        raise ValueError(f"{error} To fix a learner's settings, name the learner.")
    return min(GIB * positive("max_gib", options.get("max_gib", DEFAULT_MAX_GIB)), memory_limit())


def _agent_options(agent: Any, options: Mapping[str, Any] | None) -> dict[str, Any]:
    if not (options is None or isinstance(options, Mapping)):
        raise ValueError(f"agent_kwargs must be a dict such as {{'k': 100}}, but is {options!r}.")
    if not isinstance(agent, str):
        if isinstance(agent, type) or not {"n_features", "update", "predict"} <= set(dir(agent)):
            raise ValueError(
                f"agent must be a name such as {DEFAULT_AGENT!r}, or an object with n_features, "
                f"update, weights and predict, but is {agent!r}."
            )
        if options:
            raise ValueError(
                f"agent_kwargs={options!r} cannot change an agent that is already built. "
                "Pass the agent's name, or give these options to its class."
            )
    return dict(options or {})
