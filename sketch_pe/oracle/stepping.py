"""Rollouts from restored states, many abreast where the policy takes batches."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.checks import memory_limit, require_memory
from sketch_pe.core.seeds import generator
from sketch_pe.core.spaces import Space
from sketch_pe.core.types import Observation
from sketch_pe.oracle.restoring import Restorer, Snapshot
from sketch_pe.oracle.rollouts import RolloutSettings, RolloutSummary
from sketch_pe.oracle.simulation import new_seed
from sketch_pe.sources.recorder import as_reward
from sketch_pe.sources.rollout import Rollout, rollout, rollouts_abreast

MAX_ABREAST = 64
# With n_rollouts left out, as many are run as fit in STEP_BUDGET, within these limits.
STEP_BUDGET, FEWEST_ROLLOUTS, MOST_ROLLOUTS = 500_000, 4, 1_000
# Restoring and reseeding take about as long as this many steps.
RESTART_COST = 10
BYTES_A_RETURN = 24


class RolloutRunner:
    """Runs rollouts from `snapshots`, `abreast` at a time. The policy sees members of `space`."""

    def __init__(
        self,
        restorer: Restorer,
        snapshots: list[Snapshot],
        settings: RolloutSettings,
        abreast: int,
        space: Space,
    ) -> None:
        self._restorer, self._snapshots, self._settings = restorer, snapshots, settings
        self._abreast, self._space, self._signals = abreast, space, restorer.own.common.signals
        self._check = self._signals.checked if self._signals.shape else as_reward
        self._rng = generator(settings.seed, "rollouts")
        self._discounts = settings.gamma ** np.arange(settings.horizon, dtype=np.float64)
        self._done, self._steps, self._cut, self._largest = 0, 0, 0, 0.0
        self._truncated, self._shortest = 0, settings.horizon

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
            if (more := int(most) - FEWEST_ROLLOUTS) > 0:
                returns = np.hstack([returns, self._returns(more, share=0.5)])
        summary = RolloutSummary.of(returns, self._steps, self._cut, self._largest)
        return summary._replace(truncated=self._truncated, shortest_truncated=self._shortest)

    def _returns(self, n_rollouts: int, share: float) -> Matrix:
        """More rollouts from every state. They make up `share` of the progress bar."""
        returns = np.empty((len(self._snapshots), n_rollouts, *self._signals.shape))
        total = len(returns) * n_rollouts
        # One rollout alone finds out soonest that the policy never ends.
        alone = total if self._abreast == 1 else int(self._settings.must_end and not self._done)
        for index, run in itertools.chain(
            self._one_by_one(range(alone), n_rollouts),
            self._side_by_side(range(alone, total), n_rollouts),
        ):
            rewards = np.array(run.rewards)
            returns[divmod(index, n_rollouts)] = self._discounts[: run.length] @ rewards
            self._largest = max(self._largest, float(np.abs(rewards).max()))
            self._count(run)
            self._settings.report(share / total)
        return returns

    def _start(self, state: int, slot: int) -> Observation:
        moment = self._restorer.restore(self._snapshots[state], slot)
        self._steps += moment.age * self._restorer.replays
        self._restorer.slots[slot].reseed(new_seed(self._rng))
        self._restorer.slots[slot].lift_limits()
        return moment.observation

    def _one_by_one(self, indices: Iterable[int], each: int) -> Iterator[tuple[int, Rollout]]:
        for index in indices:
            observation, slot = self._start(index // each, 0), self._restorer.slots[0]
            slot.start_policy(forget=not self._restorer.keeps_memory)
            horizon = self._settings.horizon
            yield index, rollout(slot.env, slot.act, observation, horizon, check=self._check)

    def _side_by_side(self, indices: range, each: int) -> Iterator[tuple[int, Rollout]]:
        if not indices:
            return
        restorer, view = self._restorer, self._restorer.own.common.view
        for slot in range(self._abreast):
            restorer.restore(self._snapshots[0], slot)
        envs = [slot.env for slot in restorer.slots[: self._abreast]]
        with restorer.own.actor.drawing():
            yield from rollouts_abreast(
                envs,
                restorer.own.actor.playing_in(envs),
                lambda index, slot: self._start(index // each, slot),
                indices,
                self._settings.horizon,
                check=self._check,
                view=(lambda _, observation: view(observation)) if view else None,
                space=self._space,
            )

    def _count(self, run: Rollout) -> None:
        settings = self._settings
        self._done, self._steps = self._done + 1, self._steps + run.length
        if run.terminated or (run.truncated and settings.episodic):
            return
        self._cut += 1
        if run.truncated and (run.length < settings.horizon or settings.must_end):
            self._truncated, self._shortest = self._truncated + 1, min(self._shortest, run.length)
        elif settings.must_end:
            raise settings.never_ended()
