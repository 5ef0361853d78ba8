"""Atari's emulator draws its sticky actions in C++, where no rollout could reseed them."""

from typing import Any

import numpy as np

from sketch_pe.oracle.objects import package_of

STICKINESS = "repeat_action_probability"


class StickyEmulator:
    """An emulator with no chance in it, and the same rule for sticky actions, drawn by NumPy.

    On each frame the last action is kept with a fixed chance (Machado et al., 2018).
    """

    def __init__(self, emulator: Any, chance: float) -> None:
        self.emulator, self.chance, self.rng = emulator, chance, np.random.default_rng(0)
        self.loaded = emulator.cloneState()
        self.nothing = self.held = (emulator.getLegalActionSet()[0], 1.0)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("emulator"), name)

    def act(self, action: Any, strength: float = 1.0) -> Any:
        if self.rng.random() >= self.chance:
            self.held = (action, strength)
        return self.emulator.act(*self.held)

    def reset_game(self) -> None:
        self.held = self.nothing
        self.emulator.reset_game()

    def loadROM(self, path: object) -> None:
        """A seeded reset loads the game again, at great cost, only to reseed the emulator."""
        self.emulator.restoreState(self.loaded)


def is_atari(core: object) -> bool:
    emulator = getattr(core, "__dict__", {}).get("ale")
    return isinstance(emulator, StickyEmulator) or package_of(emulator) == "ale_py"


def take_over_chance(twin: Any, original: Any) -> None:
    """Give a newly built copy of an Atari env a `StickyEmulator`."""
    given = original.ale
    chance = given.chance if isinstance(given, StickyEmulator) else given.getFloat(STICKINESS)
    twin.ale.setFloat(STICKINESS, 0.0)
    twin.load_game()
    twin.ale = StickyEmulator(twin.ale, chance)


def get_state(core: Any) -> Any:
    return core.ale.cloneState(), core.ale.held


def put_state(core: Any, state: Any) -> None:
    core.ale.restoreState(state[0])
    core.ale.held = state[1]
