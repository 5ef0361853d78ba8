"""Rollouts that step twins of the real env, many abreast, so as to ask the policy in batches."""

import copy
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import memory_limit, require_memory
from sketch_pe.core.seeds import generator
from sketch_pe.core.spaces import as_batch
from sketch_pe.oracle.episodes import Driver, Twin, new_seed
from sketch_pe.oracle.forwarding import FORWARDING
from sketch_pe.oracle.restoring import Restorer, Snapshot
from sketch_pe.oracle.rollouts import RolloutSettings, RolloutSummary
from sketch_pe.oracle.workshop import Changed

MAX_ABREAST = 64
# With n_rollouts left out, as many are run as fit in STEP_BUDGET, within these limits.
STEP_BUDGET, FEWEST_ROLLOUTS, MOST_ROLLOUTS = 500_000, 4, 1_000
# Restoring and reseeding take about as long as this many steps.
RESTART_COST = 10
BYTES_A_RETURN = 24
# Among a workshop's changing paths, this says that the policy reads the env.
POLICY = "policy"


@dataclass(slots=True)
class _Rollout:
    slot: int
    twin: Twin
    cell: tuple[int, int]
    seen: Any
    total: Any = 0.0
    weight: float = 1.0
    age: int = 0


class Stepper:
    """Runs rollouts from `snapshots`, one in each of `twins` at a time."""

    def __init__(
        self,
        twins: list[Twin],
        actor: Driver,
        restorer: Restorer,
        snapshots: list[Snapshot],
        settings: RolloutSettings,
    ) -> None:
        self._twins, self._actor, self._restorer = twins, actor, restorer
        self._snapshots, self._settings = snapshots, settings
        self._players = actor.policy.playing_in([twin.env for twin in twins])
        self._signals = twins[0].around.signals
        self._idle = list(reversed(range(len(twins))))
        self._rng = generator(settings.seed, "rollouts")
        self._done, self._steps, self._cut, self._largest = 0, 0, 0, 0.0
        self._truncated, self._shortest = 0, settings.horizon
        # A float no larger than this needs no check. Among vector rewards, every float does.
        self._unchecked = -1.0

    def summary(self, n_rollouts: int | None) -> RolloutSummary:
        n_states, n_signals = len(self._snapshots), self._signals.count or 1
        each_round, fewest = BYTES_A_RETURN * n_states * n_signals, n_rollouts or FEWEST_ROLLOUTS
        what = f"{n_states:,} states with {fewest:,} rollouts of {n_signals:,} signals"
        require_memory(each_round * fewest, what, "Lower n_states or n_rollouts.")
        if n_rollouts is not None:
            returns = self._returns(n_rollouts, share=1.0)
        else:
            returns = self._returns(FEWEST_ROLLOUTS, share=0.5)
            cost = (self._steps + RESTART_COST * self._done) / FEWEST_ROLLOUTS
            most = min(STEP_BUDGET / cost, MOST_ROLLOUTS, memory_limit() / each_round)
            more = int(most) - FEWEST_ROLLOUTS
            returns = np.hstack([returns, self._returns(max(more, 0), share=0.5)])
        summary = RolloutSummary.of(returns, self._steps, self._cut, self._largest)
        return summary._replace(truncated=self._truncated, shortest_truncated=self._shortest)

    def _returns(self, n_rollouts: int, share: float) -> Matrix:
        """More rollouts from every state. They make up `share` of the progress bar."""
        n_states = len(self._snapshots)
        returns = np.empty((n_states, n_rollouts, *self._signals.shape))
        cells: Any = np.ndindex(n_states, n_rollouts)

        def finish(rollout: _Rollout) -> None:
            returns[rollout.cell] = rollout.total
            self._settings.report(share / (n_states * n_rollouts))

        if self._settings.must_end and not self._done:
            # One rollout alone finds out soonest that the policy never ends.
            self._run(itertools.islice(cells, 1), finish)
        self._run(cells, finish)
        return returns

    def _run(self, cells: Iterable[tuple[int, int]], finish: Callable[[_Rollout], None]) -> None:
        running: list[_Rollout] = []
        for cell in cells:
            running.append(self._start(cell))
            while not self._idle:
                running = self._step_until_one_ends(running, finish)
        while running:
            running = self._step_until_one_ends(running, finish)

    def _start(self, cell: tuple[int, int]) -> _Rollout:
        slot, snapshot = self._idle.pop(), self._snapshots[cell[0]]
        twin = self._twins[slot]
        self._steps += self._restorer.restore(twin, snapshot)
        twin.reseed(new_seed(self._rng))
        twin.lift_limits()
        self._players.begin(slot)
        return _Rollout(slot, twin, cell, copy.deepcopy(snapshot.moment.observation))

    def _step_until_one_ends(
        self, running: list[_Rollout], finish: Callable[[_Rollout], None]
    ) -> list[_Rollout]:
        if len(self._twins) == 1:
            (only,), act, view = running, self._players.act_one, self._actor.view
            while self._step(only, act(view(only.twin.env, only.seen) if view else only.seen)):
                pass
            finish(only)
            return []
        still_running = running
        while len(still_running) == len(running):
            still_running = []
            for each, action in zip(running, self._actions(running), strict=True):
                each.twin.attend()
                (still_running.append if self._step(each, action) else finish)(each)
        return still_running

    def _actions(self, running: list[_Rollout]) -> Any:
        view, policy, reads = self._actor.view, self._actor.policy, FORWARDING.reads
        seen = [view(each.twin.env, each.seen) if view else each.seen for each in running]
        if len(running) == 1 and not policy.has_memory:
            actions = [policy.playing_in([running[0].twin.env]).act_one(seen[0])]
        else:
            slots = [each.slot for each in running]
            actions = self._players.act(as_batch(self._actor.space, seen), slots)
        if FORWARDING.reads != reads:
            raise Changed({POLICY})
        if len(actions) != len(seen):
            raise ValueError(
                f"The policy gave {len(actions)} actions for {len(seen)} observations."
            )
        return actions

    def _step(self, rollout: _Rollout, action: Any) -> bool:
        """Return whether the rollout goes on."""
        rollout.seen, reward, terminated, truncated, _ = rollout.twin.env.step(action)
        if not (isinstance(reward, float) and abs(reward) <= self._unchecked):
            reward = self._signals.checked(reward)
            if isinstance(reward, float):
                self._unchecked = self._largest = max(self._largest, abs(reward))
            else:
                self._largest = max(self._largest, float(np.abs(reward).max()))
        rollout.total += rollout.weight * reward
        rollout.weight *= self._settings.gamma
        rollout.age += 1
        if terminated or truncated or rollout.age == self._settings.horizon:
            self._count(rollout, bool(terminated), bool(truncated))
            return False
        return True

    def _count(self, rollout: _Rollout, terminated: bool, truncated: bool) -> None:
        settings = self._settings
        self._idle.append(rollout.slot)
        self._done, self._steps = self._done + 1, self._steps + rollout.age
        if terminated or (truncated and settings.episodic):
            return
        self._cut += 1
        if truncated and (rollout.age < settings.horizon or settings.must_end):
            self._truncated, self._shortest = self._truncated + 1, min(self._shortest, rollout.age)
        elif settings.must_end:
            raise settings.never_ended()
