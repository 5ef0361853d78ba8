"""What the policies that are scored would do at the log's states."""

from collections.abc import Iterator, Sequence

import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy import sparse

from sketch_pe.core.arrays import Indices, Matrix, Vector
from sketch_pe.core.experience import Experience, picked
from sketch_pe.core.problems import Problem
from sketch_pe.core.spill_list import SpillList
from sketch_pe.evaluation.ope.basis import DenseOrSparse
from sketch_pe.evaluation.ope.parts import PART_STEPS, Part, Parts, actions_of
from sketch_pe.evaluation.ope.terms import ActionTerms
from sketch_pe.features.columns import places_in
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.policies.checking import Place
from sketch_pe.sources.source import Source
from sketch_pe.sources.weighting import as_given

# A random policy with no probabilities is asked for about this many actions over the log, and for
# this many over its start states; but within these bounds at each state.
DRAWS, START_DRAWS = 200_000, 8_000
FEWEST_DRAWS, MOST_DRAWS, MOST_START_DRAWS = 1, 16, 1024
# It is taken to be deterministic if it repeats this many actions. Were it not, one draw at each
# state would still be unbiased.
REPEATS = 256
# A part holds about this many terms of actions for each policy.
TERM_ENTRIES = 2**18


class ExpectedTerms:
    """The mean of ψ(a) under one policy: from its probabilities, or else from some of its actions.

    Attributes:
        problems: Why its actions may have been misread.
    """

    def __init__(self, name: str, actor: Actor, source: Source, terms: ActionTerms) -> None:
        self._name, self._actor, self._source, self.terms = name, actor, source, terms
        self.is_logger = actor.is_logger
        self.problems: list[Problem] = []
        self._is_random: bool | None = None
        # Whether it has given a number between those that have indicators.
        self._interpolates = False

    def at(self, steps: Experience, log: Parts) -> Matrix:
        """A row for each observation of these steps of the log."""
        try:
            return self._means(steps, log)
        except Exception as error:
            whose = repr(self._name) if self._name else "the policy"
            space = self._source.observation_space
            error.add_note(f"While valuing {whose}, on observations from {space}.")
            raise

    def _means(self, steps: Experience, log: Parts) -> Matrix:
        # The policy is never shown a terminal state, which it may know nothing about.
        is_asked = np.zeros(len(steps.observations), bool)
        is_asked[steps.source] = is_asked[steps.source[~steps.terminated] + 1] = True
        asked = np.flatnonzero(is_asked)
        space = self.terms.space
        means: Matrix = np.zeros((len(steps.observations), len(self.terms)), "f")
        if isinstance(space, Discrete) and self._actor.gives_probabilities:
            table, every = self._probabilities(steps, asked, space), np.arange(float(space.n))
            of_each: DenseOrSparse = sparse.csr_array(self.terms(space.start + every[:, None]))
            means[asked] = table[:, : space.n] @ of_each
            return means
        if self._is_random is None:
            some = np.resize(asked, REPEATS)
            self._is_random = not np.array_equal(self._drawn(steps, some), self._drawn(steps, some))
        means[asked] = self._mean(steps, asked, min(DRAWS / log.steps, MOST_DRAWS))
        if self._is_random and len(starts := steps.source[steps.age == 0]):
            means[starts] = self._mean(steps, starts, START_DRAWS / log.n_starts)
        return means

    def log_prob(self, steps: Experience, means: Matrix) -> Vector | None:
        """log π(a|s) of the logged actions, or for discrete ones that of an unbiased estimate."""
        taken, terms = actions_of(steps), self.terms
        if self._interpolates:
            return None
        if len(terms.levels) == 1 and len(terms.levels[0]):
            own = means[:, terms.indicators][steps.source, places_in(terms.levels[0], taken[:, 0])]
            with np.errstate(divide="ignore"):
                return np.asarray(np.log(np.maximum(own.astype(float), 0)))
        seen = as_given(steps.origins(), self._source.observation_space)
        known = self._actor.log_prob(seen, steps.actions)
        if known is not None or (isinstance(terms.space, Box) and terms.is_continuous):
            return known
        return np.where((self._drawn(steps, steps.source) == taken).all(axis=1), 0.0, -np.inf)

    def _mean(self, steps: Experience, rows: Indices, draws: float) -> Matrix:
        times = int(np.clip(draws, FEWEST_DRAWS, MOST_START_DRAWS)) if self._is_random else 1
        total = np.zeros((len(rows), len(self.terms)))
        for _ in range(times):
            total += (terms := self.terms(self._drawn(steps, rows)))
            self._interpolates |= bool((terms[:, self.terms.indicators] < 0).any())
        return total / times

    def _drawn(self, steps: Experience, rows: Indices) -> Matrix:
        source = self._source
        return self._actor.checked_actions(
            as_given(picked(steps.observations, rows), source.observation_space),
            source.action_space,
            _place(steps, rows),
            labels=source.labels,
            open_ended=source.inferred,
            problems=self.problems,
        )

    def _probabilities(
        self, steps: Experience, rows: Indices, space: "Discrete[np.int64]"
    ) -> Matrix:
        source = self._source
        return self._actor.checked_probabilities(
            as_given(picked(steps.observations, rows), source.observation_space),
            space,
            _place(steps, rows),
            labels=source.labels,
            open_ended=source.inferred,
            problems=self.problems,
        )


def _place(steps: Experience, rows: Indices) -> Place:
    """Says where in the log each of these observations is."""

    def place(at: int) -> str:
        step = np.searchsorted(steps.source, rows[at], "right") - 1
        age = steps.age[step] + rows[at] - steps.source[step]
        return f"{f'step {age}' if age >= 0 else 'a step'} of episode {steps.episode[step]}"

    return place


class AskedParts:
    """A log's parts with their `means`. The first pass asks the policies, and keeps the answers.

    Attributes:
        part_steps: Parts are split to this size, which is small where the action has many terms.
    """

    def __init__(self, log: Parts, policies: Sequence[ExpectedTerms]) -> None:
        self.log, self.policies = log, policies
        self.part_steps = min(max(TERM_ENTRIES // len(policies[0].terms), 1), PART_STEPS)
        self._means: SpillList[list[Matrix]] = SpillList()

    def __iter__(self) -> Iterator[Part]:
        pieces = (piece for whole in self.log for piece in whole.blocks(self.part_steps))
        for index, part in enumerate(pieces):
            if index < len(self._means):
                part.means = self._means[index]
            else:
                part.means = [each.at(part.steps, self.log) for each in self.policies]
                self._means.append(part.means)
            yield part

    def blocks(self) -> Iterator[Part]:
        return (block for part in self for block in part.blocks())
