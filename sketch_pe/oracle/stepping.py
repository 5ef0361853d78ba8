"""Rollouts that step copies of the real env, many abreast, so as to ask the policy in batches."""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.seeds import generator
from sketch_pe.core.spaces import as_batch
from sketch_pe.envs.base import Env
from sketch_pe.oracle.copies import clone, reseed
from sketch_pe.oracle.restoring import Moment, Restorer, Snapshot, begin_episode
from sketch_pe.oracle.truth import RolloutSettings, RolloutSummary
from sketch_pe.sources.policies.base import Policy
from sketch_pe.sources.recorder import as_flag, as_reward

MAX_ABREAST = 64
# With n_rollouts left out, as many are run as fit in STEP_BUDGET, within these limits.
STEP_BUDGET, FEWEST_ROLLOUTS, MOST_ROLLOUTS = 500_000, 4, 1_000
# Restoring and reseeding take about as long as this many steps.
RESTART_COST = 10
PROOF_DEPTHS, PROOF_STEPS = (2, 9, 30, 70), 12


@dataclass(frozen=True)
class Actor:
    """A policy, and what it is shown of an env: a member of `space`, made by `view` if any."""

    policy: Policy
    view: Callable[[Env, Any], Any] | None
    space: gym.Space[Any]

    def act(self, env: Env, observation: Any) -> Any:
        return self.policy(self.view(env, observation) if self.view else observation)

    def act_in_all(self, rollouts: list["_Rollout"]) -> Any:
        if len(rollouts) == 1:
            return [self.act(rollouts[0].env, rollouts[0].observation)]
        seen = [self.view(r.env, r.observation) if self.view else r.observation for r in rollouts]
        actions = self.policy.actions(as_batch(self.space, seen))
        if len(actions) != len(seen):
            raise ValueError(
                f"The policy gave {len(actions)} actions for {len(seen)} observations."
            )
        return actions


def new_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**62))


def walk(env: Env, actor: Actor, limit: int | None, rng: np.random.Generator) -> Iterator[Moment]:
    """Follow the policy through episode after episode. `env` is at each moment as it is yielded."""
    while True:
        moment = begin_episode(env, new_seed(rng))
        while True:
            yield moment
            action = actor.act(env, moment.observation)
            moment.actions.append(copy.deepcopy(action))
            observation, _, terminated, truncated, _ = env.step(action)
            moment = moment._replace(observation=observation, age=moment.age + 1)
            if terminated or truncated or moment.age == limit:
                break


def restores_exactly(
    restorer: Restorer, envs: list[Env], actor: Actor, limit: int | None, seed: int
) -> bool:
    """Whether episodes of `envs[0]` go on in just the same way once restored in `envs[-1]`."""
    rng, original, restored = generator(seed, "proof"), envs[0], envs[-1]
    begin_episode(restored, new_seed(rng))
    for depth in PROOF_DEPTHS:
        moment = next(itertools.islice(walk(original, actor, limit, rng), depth, None))
        record, observation = [], moment.observation
        try:
            snapshot = restorer.snapshot(original, moment)
        except Exception:
            if restorer.method == "snapshot":
                raise
            return False
        for _ in range(PROOF_STEPS):
            action, step_seed = actor.act(original, observation), new_seed(rng)
            observation, reward, ended = outcome = _seeded_step(original, action, step_seed)
            record.append((copy.deepcopy(action), step_seed, outcome))
            if ended:
                break
        # Twice, since a snapshot must outlast its use.
        for _ in range(2):
            restorer.restore(restored, snapshot)
            if restored is not original:
                # Copies that share a simulator are found out here.
                begin_episode(original, new_seed(rng))
            for action, step_seed, (observation, reward, ended) in record:
                seen, paid, stopped = _seeded_step(restored, action, step_seed)
                same_reward = math.isclose(paid, reward, rel_tol=1e-6, abs_tol=1e-12)
                if not (data_equivalence(seen, observation) and same_reward and stopped == ended):
                    return False
    return True


def _seeded_step(env: Env, action: Any, seed: int) -> tuple[Any, float, bool]:
    reseed(env, seed)
    observation, reward, terminated, _, _ = env.step(copy.deepcopy(action))
    return copy.deepcopy(observation), as_reward(reward), as_flag("terminated", terminated)


@dataclass(slots=True)
class _Rollout:
    env: Env
    cell: tuple[int, int]
    observation: Any
    total: float = 0.0
    weight: float = 1.0
    age: int = 0


@dataclass
class Stepper:
    """Runs rollouts from `snapshots` in `env`, and in more copies of it if `abreast`."""

    env: Env
    actor: Actor
    restorer: Restorer
    snapshots: list[Snapshot]
    settings: RolloutSettings
    abreast: bool

    def __post_init__(self) -> None:
        self._width = MAX_ABREAST if self.abreast and self.actor.policy._batched else 1
        self._idle, self._rng = [self.env], generator(self.settings.seed, "rollouts")
        self._done, self._steps, self._cut, self._largest = 0, 0, 0, 0.0

    def summary(self, n_rollouts: int | None) -> RolloutSummary:
        if n_rollouts is not None:
            returns = self._returns(n_rollouts, share=1.0)
        else:
            returns = self._returns(FEWEST_ROLLOUTS, share=0.5)
            cost = (self._steps + RESTART_COST * self._done) / FEWEST_ROLLOUTS
            more = min(int(STEP_BUDGET / cost), MOST_ROLLOUTS) - FEWEST_ROLLOUTS
            returns = np.hstack([returns, self._returns(max(more, 0), share=0.5)])
        return RolloutSummary.of(returns, self._steps, self._cut, self._largest)

    def _returns(self, n_rollouts: int, share: float) -> Matrix:
        """More rollouts from every state. They make up `share` of the progress bar."""
        returns = np.empty((len(self.snapshots), n_rollouts))
        cells: Any = np.ndindex(returns.shape)
        if self.settings.must_end and not self._done:
            # One rollout alone finds out soonest that the policy never ends.
            self._run(itertools.islice(cells, 1), returns, share)
        self._run(cells, returns, share)
        return returns

    def _run(self, cells: Iterable[tuple[int, int]], returns: Matrix, share: float) -> None:
        running: list[_Rollout] = []
        for cell in cells:
            running.append(self._start(cell))
            while len(running) == self._width:
                running = self._step_until_one_ends(running, returns, share)
        while running:
            running = self._step_until_one_ends(running, returns, share)

    def _start(self, cell: tuple[int, int]) -> _Rollout:
        if not self._idle:
            self._idle.append(clone(self.env))
            begin_episode(self._idle[0], 0)
        env, snapshot = self._idle.pop(), self.snapshots[cell[0]]
        self._steps += self.restorer.restore(env, snapshot)
        reseed(env, new_seed(self._rng))
        return _Rollout(env, cell, copy.deepcopy(snapshot.moment.observation))

    def _step_until_one_ends(
        self, running: list[_Rollout], returns: Matrix, share: float
    ) -> list[_Rollout]:
        settings, still_running = self.settings, running
        while len(still_running) == len(running):
            still_running = []
            for each, action in zip(running, self.actor.act_in_all(running), strict=True):
                # Values ignore time limits, so `truncated` is not read.
                each.observation, reward, ended, _, _ = each.env.step(action)
                if not (isinstance(reward, float) and abs(reward) <= self._largest):
                    reward = as_reward(reward)
                    self._largest = max(self._largest, abs(reward))
                each.total += each.weight * reward
                each.weight *= settings.gamma
                each.age += 1
                if not ended and each.age < settings.horizon:
                    still_running.append(each)
                    continue
                if not ended and settings.must_end:
                    raise settings.never_ended()
                returns[each.cell] = each.total
                self._idle.append(each.env)
                self._done, self._steps = self._done + 1, self._steps + each.age
                self._cut += not ended
                settings.report(share / returns.size)
        return still_running
