"""What a study is about: its env and policies, as the file gives them and as a run makes them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvCreator, load_env_creator

from sketch_pe.core import checks
from sketch_pe.core.experience import Experience
from sketch_pe.core.naming import named_env
from sketch_pe.core.pickling import is_generator, parts_of
from sketch_pe.core.seeds import derive_seed, seeded
from sketch_pe.envs import ENVS, builtin, make_env
from sketch_pe.envs.base import Env
from sketch_pe.experiments.studies import inputs
from sketch_pe.experiments.studies.fingerprint import Fingerprint
from sketch_pe.experiments.studies.own import Own, is_reference, name_of, resolved
from sketch_pe.experiments.studies.study import Truth
from sketch_pe.experiments.studies.values import text
from sketch_pe.sources.opening import actor_for
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.policies.behaviour import behaviour_policy
from sketch_pe.sources.policies.holdings import is_data
from sketch_pe.sources.policies.uniform import RandomPolicy
from sketch_pe.sources.source import Source

POLICIES: dict[str, Callable[[Env], object]] = {
    "behaviour": behaviour_policy,
    "target": lambda env: env.get_wrapper_attr("target_policy"),
    "random": lambda env: RandomPolicy(env.action_space),
}
SETTINGS = (bool, int, float, str, np.generic, np.ndarray)


def parse_env(entry: object, options: object) -> str | Own:
    """A built-in env with no arguments is its id. Any other is a function that makes it."""
    if not (isinstance(options, Mapping) and all(isinstance(name, str) for name in options)):
        raise ValueError(f"env_kwargs must be a table of the env's arguments, but is {options!r}.")
    arguments = ", ".join(f"{name}={value!r}" for name, value in sorted(options.items()))
    suffix = f"({arguments})" if options else ""
    found, name = resolved(entry, named_env)
    if isinstance(found, str):
        return _registered(text("env", found), dict(sorted(options.items())), suffix)
    if isinstance(found, gym.Env):
        if options:
            raise ValueError("env_kwargs cannot change an env that is made. Give its id or class.")
        return _instance(found, name)
    if not callable(found):
        raise ValueError(
            f"env must be an id, a single Gymnasium env, or a class or function that makes one, "
            f"since the true values are found in it, but is {found!r}."
        )
    return Own(partial(found, **options), (name or name_of(found)) + suffix)


def _registered(env_id: str, options: dict[str, Any], suffix: str) -> str | Own:
    ours = {name.lower(): name for name in ENVS}
    ours |= {name.lower().partition("/")[2]: name for name, entry in ENVS.items() if entry.bare}
    env_id = ours.get(env_id.lower(), env_id)
    if env_id in ENVS and not options:
        return env_id
    with _explained(env_id), make_env(env_id, **options) as env:
        assert env.spec is not None
        spec = gym.spec(env.spec.id)
        # With its class in it, since a worker may not have the registration.
        if isinstance(spec.entry_point, str):
            spec = replace(spec, entry_point=cast(EnvCreator, load_env_creator(spec.entry_point)))
    return Own(partial(gym.make, spec, **options), spec.id + suffix)


def _instance(env: Env, name: str | None) -> Own:
    """Box2D and MuJoCo envs are copied by building them again, which forgets any edits."""
    core = env.unwrapped
    settings = {key: value for key, value in vars(core).items() if isinstance(value, SETTINGS)}
    own = Own(partial(_edited, env, settings), name or (env.spec.id if env.spec else str(core)))
    if isinstance(core, gym.utils.EzPickle) and hasattr(core, "model"):
        models = (getattr(each, "model", None) for each in (core, own.fresh()().unwrapped))
        if len({Fingerprint(model).digest for model in models}) > 1:
            raise ValueError(f"A copy of {own} loses its edits. Give a function that makes it.")
    return own


def _edited(env: Env, settings: Mapping[str, object]) -> Env:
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


def parse_policy(key: str, entry: object, env: Env) -> str | Own:
    if isinstance(entry, str) and not is_reference(entry):
        name = checks.canonical_name(f"{key} (your own is module:name)", entry, POLICIES)
        if name == "target" and not env.has_wrapper_attr("target_policy"):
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
    inputs.watch_opening()
    checked = actor_for(found, env)
    if not callable(found) and hasattr(found, "save"):
        # An SB3 model also holds its env, its buffers and the time, none of which it acts by.
        found = checked
    return Own(found, name_given)


class Subjects(NamedTuple):
    """An env, the policy to score (None for the env's own), and any to follow instead."""

    env: Env
    actor: Actor | None
    behaviour: Actor | None

    def steps(self, steps: int | None, seed: int) -> Experience:
        """Those that `evaluate` learns from, given this seed."""
        return Experience.concatenate([*Source.scoring(*self, steps=steps, seed=seed)])


@contextmanager
def opened(truth: Truth, seed: int | None) -> Iterator[Subjects]:
    """New copies. Every generator that they may draw from follows the seed meanwhile."""
    with (
        seeded(derive_seed(seed, "env")),
        open_env(truth.env) as env,
        subjects_in(env, truth, seed) as subjects,
    ):
        yield subjects


@contextmanager
def subjects_in(env: Env, truth: Truth, seed: int | None) -> Iterator[Subjects]:
    """The same, in an env that is made already."""
    with ExitStack() as stack:

        def follow_seed(role: str, held: Iterable[object]) -> None:
            # Otherwise each run's copy of a generator would draw the same numbers.
            stack.enter_context(seeded(derive_seed(seed, role), generators=held))

        def made(role: str, policy: str | Own | None) -> Actor | None:
            if not isinstance(policy, Own):
                return None if policy is None else actor_for(POLICIES[policy](env), env)
            follow_seed(role, Fingerprint(found := policy.fresh()).generators.values())
            return actor_for(found, env)

        if isinstance(truth.env, Own):
            follow_seed("made env", filter(is_generator, parts_of(env, is_data, own_code=True)))
        yield Subjects(env, made("policy", truth.policy), made("behaviour", truth.behaviour))
