"""What an evaluator offers, whichever kind of env it wraps."""

import math
import warnings
from collections.abc import Callable
from typing import Any, cast

from sketch_pe.agents.base import Agent
from sketch_pe.core.arrays import Vector
from sketch_pe.core.types import Observation, Observations, Values
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.request import Request
from sketch_pe.evaluation.trainer import Trainer
from sketch_pe.evaluation.tuning.sketched import fit_steps
from sketch_pe.features.base import FeatureMap
from sketch_pe.sources.normalisers import moving_normalisers
from sketch_pe.sources.recorder import Recorder
from sketch_pe.sources.signals import Signals
from sketch_pe.sources.steps import Steps
from sketch_pe.wrappers.codes import CodeRecorder
from sketch_pe.wrappers.online import OnlineReader
from sketch_pe.wrappers.raw_rewards import RawRewards, Stepped

# Earlier than this, an estimate is expected to be wild and an episode to be unfinished.
FIRST_CHECK_STEPS = 1000


class Evaluator:
    """Steps wait in a buffer, and every read learns from them first. Any thread may read."""

    def _set_up(self, request: Request, make_recorder: Callable[..., Any], n_envs: int = 1) -> None:
        steps = fit_steps(request, n_envs)
        self._trainer = Trainer(request, by_tick=True, fit_steps=steps)
        self._next_check = FIRST_CHECK_STEPS
        signals = Signals(request.signals, self._trainer.expect_signals)
        self._recorder: Any
        if make_recorder is Recorder and request.compressor:
            self._recorder = CodeRecorder(request.compressor, signals)
            self._drafted = Steps(self._recorder.space)
        else:
            self._recorder = make_recorder(request.space, signals=signals, keeps_actions=False)
            self._drafted = Steps(request.space)
        self.gamma, self._is_encoded = self._trainer.estimate().gamma, request.decode is not None
        self._online: OnlineReader | None = None
        # A step takes it only when the buffer is full.
        self._lock = self._trainer.lock
        raw = RawRewards(self)
        self._raw_rewards = raw if raw.names else None
        if names := " and ".join(sorted({*moving_normalisers(self)} - raw.names)):
            warnings.warn(
                f"SketchedEvaluator is above {names}, so it learns from observations whose scale "
                "may keep changing. For raw ones, wrap below it.",
                RuntimeWarning,
                stacklevel=3,
            )

    def _record(self, take: Callable[[], Stepped], actions: object) -> Stepped:
        """Pass on what `take` returns, which is a vector env's step."""
        step, raw = self._raw_rewards.step(take) if self._raw_rewards else (take(),) * 2
        self._recorder.add(raw, actions)
        if self._recorder.full:
            self._flush()
        return step

    def _flush(self) -> None:
        with self._lock:
            if self._online:
                self._online.allow(0)
            for experience in self._drafted.segments():
                self._trainer.hold_drafted(experience)
            for experience in self._recorder.segments():
                self._trainer.learn(experience)

    def close(self, **options: object) -> None:
        """Leave nothing unlearned in an agent that the user holds, and close the env."""
        try:
            with self._lock:
                self._flush()
                self._trainer.finish()
        finally:
            cast(Any, super()).close(**options)

    def saved_as(self) -> Estimate:
        return self.estimate

    @property
    def estimate(self) -> Estimate:
        """What has been learned from every step so far."""
        with self._lock:
            if self._online and self._online.has_caught_up():
                return self._online.estimate
            self._flush()
            estimate = self._trainer.estimate()
            if estimate.steps >= self._next_check:
                # Only as the steps double, so that reading after each one stays cheap.
                self._next_check = 2 * estimate.steps
                if problem := estimate.problem:
                    warnings.warn(problem, RuntimeWarning, stacklevel=3)
            self._go_online(estimate)
        return estimate

    def _go_online(self, estimate: Estimate) -> None:
        """Leave steps to the short way, until a check, a draft or a batch is due."""
        if not estimate.steps or self._is_encoded or not isinstance(self._recorder, Recorder):
            return
        if self._online is None or self._online.estimate is not estimate:
            self._online = OnlineReader(self._trainer, estimate, self._recorder)
        room = min(
            self._trainer.room, self._next_check - estimate.steps - 1, self._recorder.capacity
        )
        self._online.allow(int(room), self._drafted if self._trainer.room < math.inf else None)

    @property
    def agent(self) -> Agent:
        """The learner, with its `weights`."""
        return cast(Agent, self.estimate.agent)

    @property
    def features(self) -> FeatureMap:
        """The feature map."""
        return self.estimate.features

    def value(self, observation: Observation) -> Values:
        """The value of one observation: as `step` gave it, or raw from beneath its features."""
        if self._online and (value := self._online.value(observation)) is not None:
            return value
        return self.estimate.value(observation)

    def predict(self, observations: Observations) -> Vector:
        """The values of a sequence of such observations, or of a batch in Gymnasium's layout."""
        return self.estimate.predict(observations)
