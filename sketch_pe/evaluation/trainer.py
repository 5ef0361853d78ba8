"""Learning values from a stream of steps, with a learner for each gamma."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from sketch_pe.agents import make_agent
from sketch_pe.agents.base import Agent, Learner
from sketch_pe.core.checks import require_memory
from sketch_pe.core.experience import Experience
from sketch_pe.core.locks import Lock
from sketch_pe.core.problems import Problem
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.state import State
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.feed import Feed
from sketch_pe.evaluation.fit import LearnedFit
from sketch_pe.evaluation.request import Request
from sketch_pe.evaluation.returns import RECENT_SIGNALS, RECENT_STEPS
from sketch_pe.evaluation.streams import grouped, split_in_time
from sketch_pe.evaluation.tuning.correction import correct_start_value
from sketch_pe.evaluation.tuning.result import TunedEstimate, TunedFit
from sketch_pe.evaluation.tuning.sketched import (
    IMAGE_FIT_STEPS,
    sketched_fits,
    suits_sketched_fits,
)
from sketch_pe.evaluation.tuning.tune import tune
from sketch_pe.sources.policies.base import NO_STATE_VALUES
from sketch_pe.sources.source import Source

WARM_UP_STEPS = 2048
# Tuning takes this many steps, or fewer if their observations or signals would hold more numbers.
TUNING_STEPS, TUNING_ENTRIES, FEWEST_TUNING_STEPS = 2**16, 2**25, 256
# About how many times over the weights, and the recent steps' signals, are held at the peak.
WEIGHT_COPIES, CHECK_COPIES = 3, 4


def train(request: Request, experiences: Iterable[Experience], steps: int) -> Estimate:
    """What is learned from a stream of `steps` steps, which may be a Source."""
    with progress_bar("Learning", 1 + request.is_auto, request.progress) as advance:
        trainer = Trainer(request, advance)
        for experience in experiences:
            trainer.learn(experience)
            advance(experience.steps / steps)
        trainer.finish(experiences if isinstance(experiences, Source) else None)
    return trainer.estimate()


class Trainer:
    """Takes steps in any pieces, and gives an estimate at any time. Building it checks the options.

    Where features are scaled from a sample, or the learner is tuned on one, the first steps are
    held back, and then learned from too. Reading must not change what is learned later. So a read
    during that warm-up gets a draft, made from the first 2ⁿ steps: all the drafts together cost at
    most two warm-ups.

    Attributes:
        feeds: The way into each gamma's current learner.
        lock: Shared with every estimate that it gives, so that any thread may read those.
    """

    def __init__(
        self,
        request: Request,
        advance: Callable[[float], None] | None = None,
        by_tick: bool = False,
        fit_steps: int = 0,
    ) -> None:
        """`advance` is told each share of the tuning.

        With `by_tick`, what is learned from a vector env does not depend on where its pieces end.
        With `fit_steps`, the warm-up goes on that long, and may end in `sketched_fits`.
        """
        self._request, self._advance = request, advance
        self.lock, self._by_tick, self._fit_steps = Lock(), by_tick, fit_steps
        self._n_signals: int | None = None
        waits = request.needs_sample or request.is_auto
        self._held: list[Experience] | None = [] if waits else None
        # The steps held, the steps that the draft was made from, and the pieces that it learned.
        self._n_held = self._draft_steps = self._n_drafted = self._finished_at = 0
        self._take_up(self._new_fits(request.stand_in_sample(), is_draft=waits))

    def learn(self, experience: Experience) -> None:
        if self._request.is_auto and not (experience.rho is None or np.allclose(experience.rho, 1)):
            raise ValueError(
                "agent='auto' judges settings by the returns in the data, and these are another "
                "policy's. Name a learner, such as agent='lstd'."
            )
        if compress := self._request.compressor:
            experience = replace(experience, observations=compress(experience.observations))
        with self.lock:
            self.expect_signals(experience.n_signals)
            if self._held is None:
                self._feed(experience)
            elif experience.steps:
                self._held.append(experience)
                self._n_held += experience.steps
                if self._n_held >= self._warm_up_steps:
                    self._start_over(self._warm_up_steps, is_draft=False)

    def finish(self, source: Source | None = None) -> None:
        """No more steps are expected. End any warm-up now, with the sample that there is.

        The estimate takes on the problems of the steps' `source`, which reading it may have shown.
        """
        with self.lock:
            if self._held:
                self._start_over(self._n_held, is_draft=False)
            if self._finished_at != self._estimate.steps:
                self._finished_at = self._estimate.steps
                self.for_each_gamma(_finish)
            if source is not None:
                memory = [Problem("memory", NO_STATE_VALUES)] * source.has_memory
                for feed in self.feeds:
                    feed.fit.problems = source.problems + memory

    def estimate(self) -> Estimate:
        """What has been learned from every step so far. After the warm-up it stays current."""
        with self.lock:
            if self._held:
                size = self._draft_size(self._n_held)
                if size != self._draft_steps:
                    self._start_over(size, is_draft=True)
                fresh, self._n_drafted = self._held[self._n_drafted :], len(self._held)
                for experience in fresh:
                    self._feed(experience)
            return self._estimate

    def expect_signals(self, n_signals: int) -> None:
        """Refuse, before any step is held or learned, a number of signals that cannot be."""
        if n_signals == self._n_signals:
            return
        fits = [feed.fit for feed in self.feeds]
        if n_signals > 1 or len(fits) > 1:
            _require_room(len(fits), fits[0].agent.n_features, n_signals)
        for fit in fits:
            if isinstance(fit.learner, Learner):
                fit.learner.expect_signals(n_signals)
        self._n_signals = n_signals

    @property
    def room(self) -> float:
        """How many more steps the current learners can take before others replace them."""
        if self._held is None:
            return math.inf
        doubled = 2 * self._draft_steps
        next_draft = doubled if self._draft_size(doubled) > self._draft_steps else math.inf
        return min(next_draft, self._warm_up_steps) - 1 - self._n_held

    def _draft_size(self, n_held: int) -> int:
        """Tuning gains by every step, but scaling needs no more than a warm-up's."""
        size = 1 << n_held.bit_length() >> 1
        return size if self._request.is_auto else min(size, WARM_UP_STEPS)

    def hold_drafted(self, experience: Experience) -> None:
        """Keep steps, within `room`, that the draft has learned already."""
        assert self._held is not None
        self._held.append(experience)
        self._n_held, self._n_drafted = self._n_held + experience.steps, len(self._held)

    def for_each_gamma(self, action: Callable[[Feed], object]) -> None:
        """One learner's divergence costs the others no steps."""
        if not self._request.is_listed:
            action(self.feeds[0])
            return
        failure = None
        for feed in self.feeds:
            try:
                action(feed)
            except ValueError as error:
                failure = failure or type(error)(f"At gamma={feed.fit.gamma}: {error}")
        if failure:
            raise failure

    def _feed(self, experience: Experience) -> None:
        self.for_each_gamma(lambda feed: feed.learn(experience))

    @property
    def _warm_up_steps(self) -> int:
        request, n_signals = self._request, self._n_signals or 1
        if not (request.is_auto or self._fit_steps):
            return IMAGE_FIT_STEPS if request.compressor else WARM_UP_STEPS
        entries = math.prod(request.space.shape or (64,)) or 1
        if request.compressor:
            # Eight bytes of a code take the room of a number.
            entries = request.compressor.code_space.low.size // 8 or 1
        steps = TUNING_ENTRIES // entries
        if n_signals > 1:
            steps = min(steps, int(min(TUNING_ENTRIES, request.budget / 64) / n_signals))
        return min(TUNING_STEPS, self._fit_steps or TUNING_STEPS, max(steps, FEWEST_TUNING_STEPS))

    def _start_over(self, n_steps: int, is_draft: bool) -> None:
        """Make learners that suit the first `n_steps` steps held, and teach them all that are."""
        run = Experience.concatenate(self._held or [])
        # The pieces would be a second copy. If what follows fails, the next read tries again.
        self._held, self._draft_steps = [run], 0
        sample, rest = split_in_time(run, n_steps)
        if self._by_tick:
            # Reads cut the run into pieces, and tuning magnifies the rounding that goes by those.
            sample = grouped(sample, np.arange(sample.steps))
        may_fit = self._fit_steps and n_steps == self._warm_up_steps
        if self._request.is_auto:
            self._take_up(self._tuned_fits(sample))
        elif may_fit and suits_sketched_fits(self._request, sample):
            self._take_up(sketched_fits(self._request, sample))
        else:
            first, _ = split_in_time(sample, min(n_steps, WARM_UP_STEPS))
            self._take_up(self._new_fits(first.origins(), is_draft))
        self._held, self._draft_steps, self._n_drafted = [run] if is_draft else None, n_steps, 1

        def catch_up(feed: Feed) -> None:
            if not feed.fit.steps:
                feed.learn(run)
            elif rest:
                feed.learn(rest)

        self.for_each_gamma(catch_up)

    def _tuned_fits(self, sample: Experience) -> list[LearnedFit]:
        requests, tell = self._request.per_gamma, self._advance
        advance = tell and (lambda share: tell(share / len(requests)))
        goes_on = sample.steps == self._warm_up_steps
        return [tune(each, sample, goes_on, advance) for each in requests]

    def _new_fits(self, sample: Any, is_draft: bool) -> list[LearnedFit]:
        """Features that are scaled from the batch `sample`, and a learner for each gamma."""
        requests = self._request.per_gamma
        shared = requests[0].feature_map(sample)
        fits: list[LearnedFit] = []
        for each in requests:
            is_shared = each.features is requests[0].features
            features = shared if is_shared else each.feature_map(sample)
            agent = _new_agent(each, features.n_features, is_draft)
            if not fits and len(requests) > 1 and isinstance(each.agent, str):
                _require_room_for_copies(agent, len(requests))
            fits.append(LearnedFit(features, agent, each.gamma, each.decode))
        return fits

    def _take_up(self, fits: list[LearnedFit]) -> None:
        for fit in fits:
            fit.lock = self.lock
        self.feeds, first = [Feed(fit, self._by_tick) for fit in fits], fits[0]
        if self._request.is_listed:
            self._estimate = Estimate([*fits])
        else:
            self._estimate = (
                TunedEstimate(first) if isinstance(first, TunedFit) else Estimate(first)
            )
        self._estimate.encoder = self._request.encoder


def _new_agent(request: Request, n_features: int, is_draft: bool) -> Agent:
    """A draft is thrown away, so it leaves a user's own instance alone."""
    if request.is_auto:
        # Until there are steps to choose a learner by, any will do that gives values of 0.
        return make_agent("td", n_features)
    agent = request.new_agent(n_features)
    return copy.deepcopy(agent) if is_draft and agent is request.agent else agent


def _finish(feed: Feed) -> None:
    if isinstance(feed.fit, TunedFit):
        correct_start_value(feed.fit)


def _require_room_for_copies(agent: Agent, n_gammas: int) -> None:
    """Each learner checks its own size alone."""

    def n_bytes(part: State | object) -> int:
        if isinstance(part, dict):
            return sum(map(n_bytes, part.values()))
        return part.nbytes if isinstance(part, np.ndarray) else 0

    assert isinstance(agent, Learner)
    what = f"A learner for each of {n_gammas:,} gammas"
    require_memory(n_gammas * n_bytes(agent.export()), what, "Use fewer gammas.")


def _require_room(n_gammas: int, n_features: int, n_signals: int) -> None:
    """A learner knows neither the size of the others nor that of the checks."""
    weights, recent = n_features * n_signals, min(RECENT_STEPS * n_signals, RECENT_SIGNALS)
    n_bytes = 8 * (n_gammas * (WEIGHT_COPIES * weights + recent) + CHECK_COPIES * recent)
    what = f"{n_signals:,} signals at {n_gammas:,} gammas, on {n_features:,} features,"
    require_memory(n_bytes, what, "Use fewer of one of them.")
