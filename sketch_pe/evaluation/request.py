"""What the user asked for: the options of one evaluation, checked, with their defaults."""

import copy
import math
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeGuard, cast

import numpy as np
from gymnasium.wrappers import TimeLimit

from sketch_pe.agents import AGENTS, make_agent
from sketch_pe.agents.atd_l import LeftSketchedATD
from sketch_pe.agents.base import Agent, Learner
from sketch_pe.agents.engine.forgetting import Forgetting
from sketch_pe.core.checks import (
    GIB,
    canonical_name,
    choose,
    count,
    keyword_options,
    memory_limit,
    positive,
    unknown_name,
)
from sketch_pe.core.rows import Rows
from sketch_pe.core.seeds import derive_seed
from sketch_pe.core.spaces import Space, as_batch
from sketch_pe.core.types import FeaturesLike, Options
from sketch_pe.envs import builtin, discount_of, time_limit
from sketch_pe.envs.base import BuiltinEnv, Env
from sketch_pe.features import FEATURES, as_features, kind_needs_sample, make_features
from sketch_pe.features.base import Features
from sketch_pe.features.compression import Compressor, has_images_or_text
from sketch_pe.features.defaults import IMAGE_TEXT_ATD, default_features, needs_sample
from sketch_pe.features.image_text import ImageTextFeatures
from sketch_pe.sources.encoded import Encoder, encoder_of
from sketch_pe.sources.env_kinds import representative_env, single_space
from sketch_pe.sources.opening import reader_of
from sketch_pe.sources.signals import SignalsLike

# The name that leaves the learner to tuning, and the learner for where nothing can be tuned.
AUTO, SKETCHED = "auto", "atd-l"
AGENT_NAMES = ChainMap[str, object]({AUTO: None}, AGENTS)  # type: ignore[arg-type]
# Not a share of the machine, so that one seed gives one choice on any that has this much.
DEFAULT_MAX_GIB = 4
# With no time limit and γ < 1, an episode is cut once its steps' weight has shrunk to this.
TAIL = 1e-4


class Request:
    """The checked options of one evaluation, in any kind of env or on a log. It holds neither.

    Attributes:
        gamma: The discount, or the first of a list.
        horizon: In an env, where episodes are cut. On a log, how many steps' rewards are summed.
        steps: None where the source's own default applies.
        seed: Drawn if none was given, so that all who share a request share their noise.
        agent: A learner's own name, AUTO, or the user's instance.
        features: As they were given. `feature_map` builds them.
        names_learner: Whether any of `agent`, `agent_kwargs` and `features` was given.
        space: What the observations of the steps are checked against.
        encoder: That of a FeatureObservation, if its features are the ones to learn from.
    """

    def __init__(
        self,
        env: object,
        *,
        gamma: float | Sequence[float] | None = None,
        episodic: bool = False,
        horizon: int | None = None,
        average: bool = False,
        minimise: bool = False,
        steps: int | None = None,
        signals: SignalsLike | None = None,
        half_life: float | None = None,
        agent: str | Agent | Sequence[Agent] | None = None,
        agent_kwargs: Options | None = None,
        features: FeaturesLike | Sequence[FeaturesLike] | None = None,
        seed: int | None = None,
        progress: bool = False,
        several: bool = False,
        default_agent: str = AUTO,
    ) -> None:
        """Only a caller that can take `several` values for a state may give a list of gammas."""
        seed = derive_seed(None) if seed is None else count("seed", seed, least=0)
        self._given: dict[str, Any] = {
            name: option for name, option in locals().items() if name not in ("self", "env")
        }
        if log := reader_of(env):
            env = log.env
            for each in features if is_list(features) else [features]:
                log.check_features(each)
        self.space, single = single_space(env), representative_env(env)
        for name, flag in ("episodic", episodic), ("average", average), ("minimise", minimise):
            if flag not in (True, False):
                raise ValueError(f"{name} must be True or False, but is {flag!r}.")
        self.episodic, self.signals, self.seed, self.progress = episodic, signals, seed, progress
        self.horizon = None if horizon is None else count("horizon", horizon)
        if average and not log:
            raise ValueError("average=True is a question about a log. In an env, pass gamma.")
        if average and (episodic or horizon or is_list(gamma) or gamma not in (None, 1)):
            raise ValueError("average=True takes no gamma, horizon or episodic. Leave them out.")
        self.average, self.minimise = average, bool(minimise)
        self.steps = None if steps is None else count("steps", steps)
        # Checked as a learner would, since the default one is not built until the steps are in.
        self.half_life = None if half_life is None else Forgetting(half_life, 1).half_life
        self.is_listed = several and is_list(gamma)
        if episodic and self.online_options:
            raise ValueError(
                f"episodic=True does not take {self.online_options}. Leave one of them out."
            )
        self.names_learner = not (agent is None and agent_kwargs is None and features is None)
        agent = default_agent if agent is None else agent
        if gamma is None and (episodic or average or (log and horizon)):
            gamma = 1.0
        listed = _for_each_gamma(gamma, agent, features) if self.is_listed else []
        first = listed[0] if listed else (gamma, agent, features)
        self.gamma = discount_of(single, cast(float | None, first[0]))
        self._set_agent(first[1], agent_kwargs)
        self._set_features(first[2], env, builtin(single))
        # A function is checked once, so that the gammas that were given it share one map.
        shared = self._map if self._map and not self.decode else self.features
        self._listed = [
            self.changed(
                env,
                gamma=own,
                agent=learner,
                features=shared if feature_map is self.features else feature_map,
                several=False,
            )
            for own, learner, feature_map in listed
        ]

    def _set_agent(self, agent: Any, options: Options | None) -> None:
        self.agent_kwargs = _agent_options(agent, options)
        _require_half_life(agent, self.agent_kwargs, self.half_life)
        self.agent: str | Agent = (
            canonical_name("agent", agent, AGENT_NAMES) if isinstance(agent, str) else agent
        )
        self.is_auto = isinstance(agent, str) and self.agent == AUTO
        # The bytes that tuning may use.
        self.budget = _budget(self.agent_kwargs) if self.is_auto else memory_limit()

    def _set_features(self, features: Any, env: object, core: BuiltinEnv | None) -> None:
        self.features: FeaturesLike | None = features
        self.encoder: Encoder | None = None
        # The map if it is built already, or else the options that will build it.
        self._map: Features | None = None
        self._map_options: dict[str, Any] | None = None
        encoder = encoder_of(env, self.space)
        if encoder is not None and (features is None or features is encoder.features):
            self._map, self.encoder, self.space = encoder.map, encoder, encoder.plain_space
        elif features is None or isinstance(features, str):
            self._map_options = named_options(features, core, self.space)
        else:
            self._map = as_features(features, self.space)

    @property
    def has_default_features(self) -> bool:
        """Whether neither the user nor a built-in env's preset says what the features are."""
        return self._map is None and self._map_options is None

    @cached_property
    def compressor(self) -> Compressor | None:
        """Packs the steps' observations, if the features are the default ones of images or text."""
        if self._map is None:
            is_default = self.has_default_features and has_images_or_text(self.space)
            return Compressor(self.space) if is_default else None
        is_shared = not (self.decode or is_list(self._given["features"]))
        return (
            self._map.compressor if is_shared and isinstance(self._map, ImageTextFeatures) else None
        )

    def changed(self, env: object, **options: Any) -> "Request":
        """The same request on `env`, but for these options."""
        return Request(env, **self._given | options)

    def off_policy(self, env: object) -> "Request":
        """The same request, for steps that are weighted by importance ratios."""
        agent = self._given["agent"] if self._given["agent"] is not None else SKETCHED
        return self.changed(
            env, agent=agent, agent_kwargs=off_policy_options(agent, self.agent_kwargs)
        )

    @property
    def decode(self) -> Callable[[Any], Rows] | None:
        """Gives the rows of steps whose observations are features already."""
        return self.encoder.decode if self.encoder else None

    @property
    def per_gamma(self) -> "list[Request]":
        """A request for each of a list of gammas, or else just this one."""
        return self._listed or [self]

    @property
    def online_options(self) -> str:
        """The options given that only a Trainer takes, as an error would name them."""
        given = {
            "a list of gammas": self.is_listed,
            "signals=": self.signals is not None,
            "half_life=": self.half_life is not None,
        }
        return " or ".join(name for name, is_given in given.items() if is_given)

    def limited(self, env: Env) -> Env:
        """`env` under the horizon. With none and γ < 1, an endless episode is cut far out."""
        horizon = self.horizon
        if horizon is None and self.gamma < 1 and time_limit(env) is None:
            horizon = math.ceil(math.log(TAIL, self.gamma or TAIL))
        return env if horizon is None else TimeLimit(env, horizon)

    @property
    def agent_seed(self) -> int:
        return derive_seed(self.seed, "agent")

    @property
    def features_seed(self) -> int:
        return derive_seed(self.seed, "features")

    @property
    def forgetting_options(self) -> dict[str, float]:
        return {} if self.half_life is None else {"half_life": self.half_life}

    def new_agent(self, n_features: int) -> Agent:
        """The learner that was named, or the user's own instance."""
        if not isinstance(self.agent, str):
            return self.agent
        options: dict[str, Any] = {"seed": self.agent_seed, **self.agent_kwargs}
        options |= self.forgetting_options
        if self.agent == LeftSketchedATD.name and self.compressor:
            # A sketch that is built already has its own k.
            has_own_k = not isinstance(options.get("sketch", ""), str)
            options = IMAGE_TEXT_ATD | ({"k": None} if has_own_k else {}) | options
        return make_agent(self.agent, n_features, **options)

    @property
    def fits_features(self) -> bool:
        """Whether the features too are left to the tuning."""
        return self.is_auto and self.features is None and self._map is None and not self.compressor

    @cached_property
    def needs_sample(self) -> bool:
        """Whether the features are to be scaled from a sample of observations."""
        if self._map_options is not None:
            return kind_needs_sample(self._map_options["kind"], self.space)
        return self._map is None and needs_sample(self.space)

    def feature_map(self, sample: Any = None) -> Features:
        """The feature map, scaled from the batch `sample` if it needs one."""
        if self._map is not None:
            return self._map
        seed = self.features_seed
        if self._map_options is None:
            return default_features(self.space, sample, seed=seed)
        return make_features(space=self.space, seed=seed, sample=sample, **self._map_options)

    def stand_in_sample(self) -> Any:
        """A batch that gives features of the final size before any step, if they need one."""
        return self.drawn_states(1) if self.needs_sample else None

    def drawn_states(self, n: int) -> Any:
        """A batch from anywhere in the space, which is the same each time."""
        space = copy.deepcopy(self.space)
        space.seed(0)
        return as_batch(space, [space.sample() for _ in range(n)])


def named_options(name: str | None, core: BuiltinEnv | None, space: Space) -> dict[str, Any] | None:
    """A built-in env's preset, or else a kind with its defaults. None means default features."""
    if name is None:
        unchanged = core is not None and core.observation_space == space
        return next(iter(core.feature_presets.values())) if core and unchanged else None
    alike = core is not None and core.observation_space.shape == space.shape
    presets = core.feature_presets if core and alike else {}
    name = canonical_name("features", name, presets | FEATURES)
    return dict(presets.get(name, {"kind": name}))


def off_policy_options(agent: object, options: Options) -> dict[str, Any]:
    """λ = 0 unless given: a trace multiplies the ratios of many steps, and their variances too."""
    is_named = isinstance(agent, str) and canonical_name("agent", agent, AGENT_NAMES) != AUTO
    is_traced = is_named and "lambda_" in keyword_options(choose("agent", agent, AGENTS))
    return ({"lambda_": 0.0} if is_traced else {}) | dict(options)


def is_list(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _for_each_gamma(gammas: Any, agent: object, features: object) -> list[tuple[Any, Any, Any]]:
    """Each gamma with its agent and features, which are given once for all, or in lists."""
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
    return list(zip(gammas, agents, maps, strict=True))


def _agent_options(agent: object, options: Options | None) -> dict[str, Any]:
    if not (options is None or isinstance(options, Mapping)):
        raise ValueError(f"agent_kwargs must be a dict such as {{'k': 100}}, but is {options!r}.")
    if not isinstance(agent, str):
        if isinstance(agent, type) or not {"n_features", "update", "predict"} <= set(dir(agent)):
            raise ValueError(
                f"agent must be a name such as {SKETCHED!r}, or an object with n_features, "
                f"update, weights and predict, but is {agent!r}."
            )
        if options:
            raise ValueError(
                f"agent_kwargs={options!r} cannot change an agent that is already built. "
                "Pass the agent's name, or give these options to its class."
            )
    return dict(options or {})


def _require_half_life(agent: object, options: Options, half_life: float | None) -> None:
    own = options.get("half_life", half_life) if isinstance(agent, str) else half_life_of(agent)
    if half_life not in (None, own):
        raise ValueError(
            f"half_life={half_life:g} was given, but the agent's own is {own}. Give it once: "
            "here with the agent's name, or to the class of an agent that you build."
        )


def half_life_of(agent: object) -> float | None:
    return agent.half_life if isinstance(agent, Learner) else None


def _budget(options: Options) -> float:
    for name in options.keys() - {"max_gib"}:
        error = unknown_name("auto option", name, ["max_gib"])
        raise ValueError(
            f"{error} To fix a learner's settings, name the learner, as in agent={SKETCHED!r}."
        )
    return min(GIB * positive("max_gib", options.get("max_gib", DEFAULT_MAX_GIB)), memory_limit())
