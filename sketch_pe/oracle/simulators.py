"""What the oracle knows of simulators in C++: MuJoCo, Atari's emulator and Box2D."""

import copy
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from sketch_pe.core.private_names import renew_box2d_world
from sketch_pe.envs.base import BuiltinEnv, Env
from sketch_pe.sources.env_kinds import is_instance

STICKINESS = "repeat_action_probability"
# The emulator's other settings that bear on play, by their types.
SETTINGS = {
    "Int": ("max_num_frames_per_episode", "frame_skip", "reward_min", "reward_max"),
    "Bool": ("color_averaging", "sound_obs", "truncate_on_loss_of_life"),
}
# All the state of Gymnasium's envs in these packages is in their attributes.
PLAIN_FAMILIES = tuple(f"gymnasium.envs.{n}." for n in ("classic_control", "toy_text", "mujoco"))


class Setter(NamedTuple):
    """How to read a simulator's state, write one into it, and make another simulator like it."""

    get: Callable[[Any], Any]
    put: Callable[[Any, Any], object]
    duplicate: Callable[[Any], Any]
    n_bytes: int


def setter_of(part: Any) -> Setter | None:
    """Pickling would take these far longer, or fail."""
    if type(part) is StickyEmulator:
        return Setter(StickyEmulator.state, StickyEmulator.put, StickyEmulator.duplicate, 2**13)
    mujoco = sys.modules.get("mujoco")
    if hasattr(mujoco, "mj_copyData") and type(part) is mujoco.MjData:  # type: ignore[union-attr]
        # All of it is copied, since some rewards read parts that `set_state` would recompute.
        return Setter(copy.copy, _put_data, copy.copy, part.nbuffer)
    if is_mujoco_model(part):
        return Setter(copy.copy, _put_model, copy.copy, part.nbuffer)
    return None


def _put_data(data: Any, saved: Any) -> None:
    sys.modules["mujoco"].mj_copyData(data, data.model, saved)


def _put_model(model: Any, saved: Any) -> None:
    """MuJoCo has no call for this. A model's sizes are fixed, and its arrays and options not."""
    for part, kept in (model, saved), (model.opt, saved.opt), (model.stat, saved.stat):
        kind: type = type(part)
        for name in _fields(kind):
            if isinstance(value := getattr(kept, name), np.ndarray):
                getattr(part, name)[...] = value
            elif part is not model:
                setattr(part, name, value)


@functools.cache
def _fields(kind: type) -> list[str]:
    members = vars(kind).items()
    return [name for name, each in members if isinstance(each, property) and name[0] != "_"]


def is_well_known(core: Env) -> bool:
    """Whether it is a built-in, classic-control, toy-text, MuJoCo or Atari env."""
    kind = type(core)
    return kind.step is BuiltinEnv.step or kind.__module__.startswith(PLAIN_FAMILIES) or _ale(core)


def is_mujoco_model(part: object) -> bool:
    return is_instance(part, "mujoco", "MjModel")


def forget_past(core: Env) -> None:
    """BipedalWalker's reset keeps its world, whose past changes the order of resolving contacts."""
    if is_instance(core, "gymnasium.envs.box2d.bipedal_walker", "BipedalWalker"):
        renew_box2d_world(core)


class StickyEmulator:
    """An emulator that draws nothing, and the same rule for sticky actions, drawn by NumPy.

    Atari's own draws them in C++, where no rollout could reseed them. On each frame the last
    action is kept with a fixed probability (Machado et al., 2018).
    """

    def __init__(self, build: Callable[[], Any], emulator: Any, stickiness: float) -> None:
        self._build, self._emulator, self._stickiness = build, emulator, stickiness
        self._loaded, self.rng = emulator.cloneState(), np.random.default_rng(0)
        self._nothing = self._held = (emulator.getLegalActionSet()[0], 1.0)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_emulator"), name)

    def act(self, action: object, strength: float = 1.0) -> Any:
        if self.rng.random() >= self._stickiness:
            self._held = (action, strength)
        return self._emulator.act(*self._held)

    def reset_game(self) -> None:
        self._held = self._nothing
        self._emulator.reset_game()

    def loadROM(self, path: object) -> None:
        """A seeded reset loads the game again, at great cost, only to reseed the emulator."""
        self._emulator.restoreState(self._loaded)

    def state(self) -> tuple[Any, Any]:
        return self._emulator.cloneState(), self._held

    def put(self, state: tuple[Any, Any]) -> None:
        self._emulator.restoreState(state[0])
        self._held = state[1]

    def duplicate(self) -> "StickyEmulator":
        return StickyEmulator(self._build, self._build(), self._stickiness)


def _ale(core: object) -> bool:
    return is_instance(core, "ale_py.env", "AtariEnv")


@contextmanager
def emulator_replaced(core: Any) -> Iterator[None]:
    """An Atari env has a `StickyEmulator` meanwhile. Any other env is as it was."""
    if not _ale(core):
        yield
        return
    held_once = SimpleNamespace(ale=object())
    is_held_elsewhere = sys.getrefcount(core.ale) > sys.getrefcount(held_once.ale)
    own, stickiness, attributes = core.ale, core.ale.getFloat(STICKINESS), dict(vars(core))

    def loaded(emulator: Any, stickiness: float) -> Any:
        emulator.setFloat(STICKINESS, stickiness)
        loader = object.__new__(type(core))
        vars(loader).update(attributes, ale=emulator)
        loader.load_game()
        return emulator

    def build() -> Any:
        emulator = type(own)()
        for kind, names in SETTINGS.items():
            for name in names:
                getattr(emulator, f"set{kind}")(name, getattr(own, f"get{kind}")(name))
        return loaded(emulator, 0.0)

    with ExitStack() as undo:
        undo.callback(setattr, core, "ale", own)
        if is_held_elsewhere:
            # A policy may read it, so it must be the one that plays. Loading forgets the action
            # that was last held, which is why it is otherwise left alone.
            undo.callback(own.restoreState, own.cloneState(include_rng=True))
            undo.callback(loaded, own, stickiness)
        core.ale = StickyEmulator(
            build, loaded(own, 0.0) if is_held_elsewhere else build(), stickiness
        )
        yield
