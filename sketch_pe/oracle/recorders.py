"""Keeping the oracle's steps out of the wrappers that record or show the user's."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise

import gymnasium as gym
from gymnasium import wrappers

from sketch_pe.envs import wrappers_of
from sketch_pe.envs.base import Env
from sketch_pe.sources.env_kinds import is_instance

MONITOR = ("stable_baselines3.common.monitor", "Monitor")
# By module. They watch, draw or cut episodes short, and change no reward or observation.
PASSIVE = {
    "gymnasium.wrappers.common": {
        *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker"),
        *("Autoreset", "RecordEpisodeStatistics"),
    },
    "gymnasium.wrappers.rendering": {"RecordVideo", "RenderCollection", "HumanRendering"},
    MONITOR[0]: {MONITOR[1]},
    "minari.data_collector.data_collector": {"DataCollector"},
}


def is_passive(wrapper: Env) -> bool:
    """Whether it cannot change a value. A subclass can if it has a `step` or `reset` of its own."""
    if "step" in vars(wrapper) or "reset" in vars(wrapper):
        return False
    for kind in type(wrapper).__mro__:
        if vars(kind).get("only_watches") or kind.__name__ in PASSIVE.get(kind.__module__, ()):
            return True
        if "step" in vars(kind) or "reset" in vars(kind):
            return False
    return False


def needed_layers(env: Env) -> list[Env]:
    """The wrappers that can bear on a value, outermost first, and then the unwrapped env."""
    kept: list[Env] = []
    for wrapper in wrappers_of(env):
        totals = isinstance(wrapper, wrappers.RecordEpisodeStatistics) or is_instance(
            wrapper, *MONITOR
        )
        # A wrapper above may pay by an episode's totals.
        may_be_read = totals and not all(map(is_passive, kept))
        if may_be_read or isinstance(wrapper, wrappers.TimeLimit) or not is_passive(wrapper):
            kept.append(wrapper)
    return [*kept, env.unwrapped]


@contextmanager
def recorders_bypassed(layers: list[Env]) -> Iterator[None]:
    """Meanwhile each of `layers` wraps the next, no Monitor writes, and no window is drawn."""
    with ExitStack() as undo:

        def change(layer: Env, name: str, value: object) -> None:
            undo.callback(setattr, layer, name, getattr(layer, name))
            setattr(layer, name, value)

        for wrapper, beneath in pairwise(layers):
            assert isinstance(wrapper, gym.Wrapper)
            change(wrapper, "env", beneath)
            if is_instance(wrapper, *MONITOR):
                change(wrapper, "results_writer", None)
                change(wrapper, "allow_early_resets", True)
        if vars(layers[-1]).get("render_mode") == "human":
            change(layers[-1], "render_mode", None)
        yield
