"""The paper's domains as vector envs, which step all their copies in one compiled call."""

from collections.abc import Sequence
from typing import Any, ClassVar, cast

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from sketch_pe.core.arrays import Mask, Matrix, Vector
from sketch_pe.envs.base import BuiltinEnv

Seeds = int | Sequence[int | None] | None


class BuiltinVectorEnv(VectorEnv[NDArray[np.float32], ArrayLike, NDArray[Any]]):
    """From the same seeds and actions, it gives what a `SyncVectorEnv` of the single env would.

    Args:
        num_envs: How many sub-environments.
        autoreset_mode: An `AutoresetMode`, or its value.
        options: What `gym.make` takes for the single env, such as `max_episode_steps`.

    Attributes:
        single: One such env, with the discount, the presets and the policy. It is never stepped.
    """

    env_id: ClassVar[str]
    metadata = BuiltinEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int = 1,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **options: Any,
    ) -> None:
        # Importing sketch_pe imports this file, and must not wait for Numba.
        from sketch_pe.core.checks import count, require_memory
        from sketch_pe.envs.batches import Population

        self.num_envs, self.autoreset_mode = (
            count("num_envs", num_envs),
            AutoresetMode(autoreset_mode),
        )
        require_memory(4e3 * self.num_envs, f"{self.num_envs:,} envs", "Lower num_envs.")
        if (mode := options.get("render_mode")) not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be 'rgb_array' or None, but is {mode!r}.")
        made = gym.make(self.env_id, **options)
        self.single, self.render_mode = cast(BuiltinEnv, made.unwrapped), mode
        self.max_episode_steps = made.spec.max_episode_steps if made.spec else None
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}
        self.single_observation_space = self.single.observation_space
        self.single_action_space = self.single.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._n_actions = int(cast(Discrete, self.single_action_space).n)
        self._same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
        self._copies = Population(
            self.single, self.num_envs, self.max_episode_steps, self._same_step
        )

    def reset(
        self, *, seed: Seeds = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        """Start new episodes.

        Args:
            seed: One for each sub-environment, or a number s, which gives the i-th s + i.
            options: "reset_mask" picks the sub-environments to reset. "state" is where they
                start: one state for all, or a row for each sub-environment.
        """
        options, copies, seeds = options or {}, self._copies, self._seeds(seed)
        chosen = self._mask(options.get("reset_mask", np.ones(self.num_envs, bool)))
        given = self._states(options["state"]) if "state" in options else None
        if not chosen.all():
            self._require_reset()
        if seed is not None or not copies.generators:
            self._seed(seeds, chosen)
        if given is None:
            copies.start(chosen)
        else:
            np.copyto(copies.states, given, where=chosen[:, None])
        copies.ages[chosen], copies.ended[chosen] = 0, False
        return self.observe(), {}

    def step(
        self, actions: ArrayLike
    ) -> tuple[NDArray[np.float32], Vector, Mask, Mask, dict[str, Any]]:
        copies, given = self._copies, np.asarray(actions)
        self._require_reset()
        fits = given.shape == (self.num_envs,) or given.shape == copies.actions.shape
        if not fits or given.dtype.kind not in "biuf":
            raise ValueError(f"The actions must lie in {self.action_space}: {actions!r:.200}.")
        if self.autoreset_mode is AutoresetMode.DISABLED and copies.ended.any():
            raise gym.error.ResetNeeded(
                f"Sub-environments {np.flatnonzero(copies.ended)} have ended, and autoreset is "
                "disabled. Call reset(options={'reset_mask': terminated | truncated}) first."
            )
        copies.actions[:, 0] = given.ravel()
        if (invalid := copies.step(self._n_actions)) >= 0:
            raise ValueError(
                f"An action must lie in {self.single_action_space}, but sub-environment {invalid} "
                f"got {given[invalid]}."
            )
        terminated, truncated = copies.terminated.copy(), copies.truncated.copy()
        infos = self._final_infos(terminated | truncated) if self._same_step else {}
        return self.observe(), copies.rewards.copy(), terminated, truncated, infos

    def observe(self) -> NDArray[np.float32]:
        return self._copies.states.astype(np.float32)

    def render(self) -> Any:
        """A picture of each sub-environment, as a tuple."""
        pictures = []
        for state in self._copies.states:
            self.single.state = state.copy()
            pictures.append(self.single.render())
        return tuple(pictures)

    def _final_infos(self, ended: Mask) -> dict[str, Any]:
        if not ended.any():
            return {}
        final = np.full(self.num_envs, None, object)
        final[ended] = np.fromiter(self._copies.reached[ended], object)
        return {
            "final_obs": final,
            "_final_obs": ended,
            "final_info": {},
            "_final_info": ended.copy(),
        }

    def _require_reset(self) -> None:
        if len(self._copies.generators) < self.num_envs:
            raise gym.error.ResetNeeded("Call reset(), with no reset_mask, before anything else.")

    def _seed(self, seeds: Sequence[int | None], chosen: Mask) -> None:
        # All are made before any is used, so that a bad seed changes nothing.
        fresh = {
            index: seeding.np_random(getattr(seed, "wide", seed))[0]
            for index, seed in enumerate(seeds)
            if chosen[index] and (seed is not None or not self._copies.generators)
        }
        super().reset(seed=seeds[0])
        for index, rng in fresh.items():
            self._copies.give_generator(index, rng)

    def _seeds(self, seed: Seeds) -> Sequence[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if isinstance(seed, int | np.integer):
            return range(seed, int(seed) + self.num_envs)
        if len(seed) != self.num_envs:
            raise ValueError(
                f"There are {len(seed)} seeds for {self.num_envs} sub-environments. Give one for "
                "each, or a single number."
            )
        return seed

    def _mask(self, mask: ArrayLike) -> Mask:
        chosen = np.array(mask)
        if chosen.shape != (self.num_envs,) or chosen.dtype != bool:
            raise ValueError(f"reset_mask must be {self.num_envs} booleans, but is {mask!r:.200}.")
        return chosen

    def _states(self, state: ArrayLike) -> Matrix:
        rows = np.atleast_2d(np.array(state, object))
        if len(rows) not in (1, self.num_envs):
            raise ValueError(
                f"There are {len(rows)} states for {self.num_envs} sub-environments. Give one for "
                "each, or one for them all."
            )
        return np.array([self.single.checked_state(row.tolist()) for row in rows])


class VectorMountainCar(BuiltinVectorEnv):
    env_id = "sketch_pe/MountainCar-v0"


class VectorPuddleWorld(BuiltinVectorEnv):
    env_id = "sketch_pe/PuddleWorld-v0"


class VectorAcrobot(BuiltinVectorEnv):
    env_id = "sketch_pe/Acrobot-v0"


class VectorEnergyAllocation(BuiltinVectorEnv):
    env_id = "sketch_pe/EnergyAllocation-v0"
