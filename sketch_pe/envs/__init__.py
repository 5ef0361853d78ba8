"""The built-in environments. A new one is a subclass of `BuiltinEnv` and a line in `ENVS`."""

import difflib
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym

from sketch_pe.core.private_names import max_episode_steps
from sketch_pe.envs.base import BuiltinEnv, Env
from sketch_pe.envs.vector import BuiltinVectorEnv


class Entry(NamedTuple):
    where: str
    time_limit: int
    # Also registered with no namespace. Never for a name that Gymnasium uses itself.
    bare: bool = False
    # Its class in `vector.py`, if it has one.
    vector: str | None = None


ENVS = {
    "sketch_pe/MountainCar-v0": Entry(
        "mountain_car:MountainCar", 5_000, vector="VectorMountainCar"
    ),
    "sketch_pe/PuddleWorld-v0": Entry(
        "puddle_world:PuddleWorld", 1_000, bare=True, vector="VectorPuddleWorld"
    ),
    "sketch_pe/Acrobot-v0": Entry("acrobot:Acrobot", 2_000, vector="VectorAcrobot"),
    "sketch_pe/EnergyAllocation-v0": Entry(
        "energy:EnergyAllocation", 10_000, bare=True, vector="VectorEnergyAllocation"
    ),
    "sketch_pe/LQR-v0": Entry("lqr:LQR", 1_000),
    "sketch_pe/ChainWalk-v0": Entry("chain_walk:ChainWalk", 1_000),
    "sketch_pe/InvertedPendulum-v0": Entry("pendulum:InvertedPendulum", 3_000),
    "sketch_pe/BoyanChain-v0": Entry("small:BoyanChain", 1_000),
    "sketch_pe/Baird-v0": Entry("small:Baird", 1_000),
    "sketch_pe/Collision-v0": Entry("small:Collision", 1_000),
    "sketch_pe/RandomMDP-v0": Entry("small:RandomMDP", 1_000),
}


def register_envs() -> None:
    """Register every env with Gymnasium, without importing it."""
    for env_id, entry in ENVS.items():
        for name in (env_id, env_id.partition("/")[2]) if entry.bare else (env_id,):
            where = f"{__name__}.{entry.where}"
            # On a reload, Gymnasium would warn that we override ourselves.
            if name not in gym.registry or gym.registry[name].entry_point != where:
                vector = entry.vector and f"{__name__}.vector:{entry.vector}"
                gym.register(
                    name, where, max_episode_steps=entry.time_limit, vector_entry_point=vector
                )


def make_env(env_id: str, **options: Any) -> Env:
    """`gym.make`, but an id that cannot be made is a ValueError that suggests the nearest."""
    try:
        return gym.make(env_id, **options)
    except gym.error.DependencyNotInstalled as error:
        raise ValueError(f"{env_id} cannot be made: {error}") from error
    except (gym.error.Error, ModuleNotFoundError) as error:
        spellings = {name.lower().partition("/")[2]: name for name in ENVS}
        spellings |= {name.lower(): name for name in gym.registry}
        nearest = difflib.get_close_matches(env_id.lower(), spellings, n=1)
        if nearest and spellings[nearest[0]] == env_id:
            raise ValueError(f"{env_id} cannot be made: {error}") from error
        hint = f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
        raise ValueError(
            f"Unknown env {env_id!r}.{hint} Give any Gymnasium id, module:id if a module of "
            f"yours registers it, or one of: {', '.join(ENVS)}."
        ) from error


def builtin(env: object) -> BuiltinEnv | None:
    """The built-in env under any wrappers, if that is what `env` is or is a batch of."""
    core = getattr(env, "unwrapped", None)
    if isinstance(core, BuiltinVectorEnv):
        return core.single
    return core if isinstance(core, BuiltinEnv) else None


def discount_of(env: object, gamma: float | None) -> float:
    """The γ that was given, or else a built-in env's own."""
    from sketch_pe.core.checks import unit_interval

    core = builtin(env)
    if gamma is None and core is None:
        raise ValueError(
            "Only sketch_pe's own envs have a default discount. "
            "Pass gamma, such as gamma=0.99, or in a command --gamma 0.99."
        )
    return unit_interval("gamma", core.gamma if core and gamma is None else gamma)


def wrappers_of(env: Env) -> Iterator[gym.Wrapper[Any, Any, Any, Any]]:
    """The wrappers of `env`, outermost first."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def time_limit(env: Env) -> int | None:
    """The steps after which a `TimeLimit` wrapper, or a built-in vector env, truncates."""
    if isinstance(core := getattr(env, "unwrapped", None), BuiltinVectorEnv):
        return core.max_episode_steps
    limits = [each for each in wrappers_of(env) if isinstance(each, gym.wrappers.TimeLimit)]
    return min(map(max_episode_steps, limits), default=None)


def plain_builtin(env: Env) -> BuiltinEnv | None:
    """The built-in env, if its kernels say all that stepping `env` would do."""
    core = builtin(env)
    inert = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)
    if core is None or core is not env.unwrapped:
        return None
    if any(type(wrapper) not in inert for wrapper in wrappers_of(env)):
        return None
    for name in ("step", "reset", "observe"):
        if name in vars(core) or getattr(type(core), name) is not getattr(BuiltinEnv, name):
            return None
    return core
