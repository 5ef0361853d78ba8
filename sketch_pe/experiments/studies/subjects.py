"""What a study is about: its env and policies, as the file gives them and as a run makes them."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator

from sketch_pe.core import checks
from sketch_pe.core.arrays import Matrix
from sketch_pe.core.naming import search_current_folder
from sketch_pe.core.seeds import derive_seed
from sketch_pe.envs import ENVS, builtin, make_env
from sketch_pe.envs.base import Env
from sketch_pe.experiments.studies.fingerprint import Fingerprint
from sketch_pe.experiments.studies.own import Own, current_code, is_reference, reseeded, resolved
from sketch_pe.experiments.studies.study import Truth
from sketch_pe.experiments.studies.values import text
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.policies.behaviour import behaviour_policy
from sketch_pe.sources.policies.uniform import RandomPolicy


class UniformPolicy(RandomPolicy):
    """With its probabilities, so that it can be a behaviour, and its values can be exact."""

    def probabilities(self, observations: Any) -> Matrix:
        space: Any = self._space
        return np.full((len(observations), space.n), 1 / space.n)


def _uniform(space: gym.Space[Any]) -> RandomPolicy:
    return (UniformPolicy if isinstance(space, gym.spaces.Discrete) else RandomPolicy)(space)


POLICIES: dict[str, Callable[[Any], object]] = {
    "behaviour": behaviour_policy,
    "target": lambda env: env.unwrapped.target_policy,
    "random": lambda env: _uniform(env.action_space),
}
SETTINGS = (bool, int, float, str, np.generic, np.ndarray)


def parse_env(entry: Any, options: Any) -> str | Own:
    """A built-in env with no arguments is its id. Any other is a function that makes it."""
    if not (isinstance(options, Mapping) and all(isinstance(name, str) for name in options)):
        raise ValueError(f"env_kwargs must be a table of the env's arguments, but is {options!r}.")
    arguments = ", ".join(f"{name}={value!r}" for name, value in sorted(options.items()))
    suffix = f"({arguments})" if options else ""
    if isinstance(entry, str) and not (is_reference(entry) and _names_object(entry)):
        return _registered(text("env", entry), dict(sorted(options.items())), suffix)
    found, name = resolved(entry)
    if isinstance(found, gym.Env):
        if options:
            raise ValueError("env_kwargs cannot change an env that is made. Give its id or class.")
        return _instance(found, name)
    if not callable(found):
        raise ValueError(
            f"env must be an id, a single Gymnasium env, or a class or function that makes one, "
            f"since the true values are found in it, but is {found!r}."
        )
    plain = Own(found, name)
    own = Own(partial(found, **options), plain.name + suffix)
    own.is_named = plain.is_named
    return own


def _names_object(entry: str) -> bool:
    """Gymnasium reads `module:Name-v0` as an id that this module registers."""
    return all(map(str.isidentifier, entry.strip().partition(":")[2].split(".")))


def _registered(env_id: str, options: dict[str, Any], suffix: str) -> str | Own:
    ours = {name.lower(): name for name in ENVS}
    ours |= {name.lower().partition("/")[2]: name for name, entry in ENVS.items() if entry.bare}
    env_id = ours.get(env_id.lower(), env_id)
    if env_id in ENVS and not options:
        return env_id
    if is_reference(env_id):
        search_current_folder()
    with current_code(env_id), _explained(env_id), make_env(env_id, **options) as env:
        assert env.spec is not None
        spec = gym.spec(env.spec.id)
        # With its class in it, since a worker may not have the registration.
        if isinstance(spec.entry_point, str):
            creator: Any = load_env_creator(spec.entry_point)
            spec = replace(spec, entry_point=creator)
    return Own(partial(gym.make, spec, **options), spec.id + suffix)


def _instance(env: Env, name: str | None) -> Own:
    """Box2D and MuJoCo envs are copied by building them again, which forgets any edits."""
    core = env.unwrapped
    settings = {key: value for key, value in vars(core).items() if isinstance(value, SETTINGS)}
    own = Own(partial(_edited, env, settings), name or (env.spec.id if env.spec else str(core)))
    own.is_named = name is not None
    if isinstance(core, gym.utils.EzPickle) and hasattr(core, "model"):
        models = (getattr(each, "model", None) for each in (core, copy.deepcopy(core)))
        if len({Fingerprint(model).digest for model in models}) > 1:
            raise ValueError(f"A copy of {own} loses its edits. Give a function that makes it.")
    return own


def _edited(env: Env, settings: dict[str, Any]) -> Env:
    vars(env.unwrapped).update(settings)
    return env


@contextmanager
def _explained(name: object) -> Iterator[None]:
    try:
        yield
    except (ImportError, TypeError, AssertionError, KeyError) as error:
        raise ValueError(f"The env {name!r} cannot be made: {error!r}") from error


def open_env(env: str | Own) -> Env:
    with _explained(env):
        made = env.fresh()() if isinstance(env, Own) else make_env(env)
    if not isinstance(made, gym.Env):
        raise ValueError(f"{env} must make a single Gymnasium env, but gives {made!r}.")
    return made


def parse_policy(key: str, entry: Any, env: Env) -> str | Own:
    if isinstance(entry, str) and not is_reference(entry):
        name = checks.canonical_name(f"{key} (your own is module:name)", entry, POLICIES)
        if name == "target" and not hasattr(env.unwrapped, "target_policy"):
            raise ValueError(f'{key} is "target", but this env has no target_policy.')
        if name == "behaviour" and not builtin(env):
            env_id = env.spec.id if env.spec else str(env)
            like = [each for each in ENVS if each.endswith(f"/{env_id}")]
            raise ValueError(
                f'{env_id} has no policy of its own. Add {key} = "module:name" or "random".'
                + "".join(f" Did you mean {each!r}?" for each in like)
            )
        return name
    found, name_given = resolved(entry)
    if isinstance(found, type):
        raise ValueError(f"{key} must be the policy itself, but {found.__name__} is a class.")
    checked = as_actor(found, env, None)
    if not callable(found) and hasattr(found, "save"):
        # An SB3 model also holds its env, its buffers and the time, none of which it acts by.
        found = checked
    return Own(found, name_given)


@contextmanager
def opened(truth: Truth, seed: int | None) -> Iterator[tuple[Env, Any, Any]]:
    """A new env, the policy to score, and the one to follow instead. None is the env's own."""
    with ExitStack() as stack:
        env = stack.enter_context(open_env(truth.env))

        def made(role: str, policy: str | Own | None) -> Any:
            if not isinstance(policy, Own):
                return policy and POLICIES[policy](env)
            found = policy.fresh()
            stack.enter_context(reseeded(found, derive_seed(seed, role)))
            return found

        yield env, made("policy", truth.policy), made("behaviour", truth.behaviour)
