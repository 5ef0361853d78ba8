"""What a policy that is being scored would do at the log's states."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.experience import Experience, picked
from sketch_pe.evaluation.ope.terms import ActionTerms
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.weighting import as_given, numbered, probability_table, require

# A random policy with no probabilities is asked for about this many actions over the log, and for
# this many over its start states; but within these bounds at each state.
DRAWS, START_DRAWS = 200_000, 8_000
FEWEST_DRAWS, MOST_DRAWS, MOST_START_DRAWS = 4, 16, 1024
# It is taken to be deterministic if it repeats this many actions. Were it not, one draw at each
# state would still be unbiased.
REPEATS = 256
PRECISION: Any = np.float32


class Target:
    """`open_ended` allows for actions outside the space, as when that was inferred from the log.

    Attributes:
        doubt: Why its actions may have been misread, where the log's are labels.
    """

    def __init__(
        self, name: str, policy: Actor, observed: Any, labels: Sequence[str], open_ended: bool
    ) -> None:
        self.policy, self._observed, self._labels = policy, observed, labels
        self._name, self._open_ended = name, open_ended
        self.doubt: str | None = None
        self._is_random: bool | None = None

    def mean_terms(self, terms: ActionTerms, steps: Experience, totals: tuple[int, int]) -> Matrix:
        """The mean of ψ(a) at each observation. `totals` are the log's steps and start states."""
        try:
            return self._mean_terms(terms, steps, totals)
        except Exception as error:
            whose = repr(self._name) if self._name else "the policy"
            error.add_note(f"While valuing {whose}, on observations from {self._observed}.")
            raise

    def _mean_terms(self, terms: ActionTerms, steps: Experience, totals: tuple[int, int]) -> Matrix:
        # The policy is never shown a terminal state, which it may know nothing about.
        asked = np.union1d(steps.source, steps.source[~steps.terminated] + 1)
        means: Matrix = np.zeros((len(steps.observations), terms.n_main + terms.n_fine), PRECISION)
        seen = self._shown(steps, asked)

        def place(row: int) -> str:
            step = np.searchsorted(steps.source, asked[row], "right") - 1
            age = steps.age[step] + asked[row] - steps.source[step]
            return f"{f'step {age}' if age >= 0 else 'a step'} of episode {steps.episode[step]}"

        if isinstance(terms.space, Discrete) and self.policy.gives_probabilities:
            n = int(terms.space.n)
            table = probability_table("target", self.policy, seen, n, place, self._open_ended)
            means[asked] = table[:, :n]
            self._note_labels(0)
            return means
        if self._is_random is None:
            some = self._shown(steps, np.resize(asked, REPEATS))
            twice = [self._drawn(terms, some, lambda row: place(row % len(asked))) for _ in "12"]
            self._is_random = not np.array_equal(twice[0], twice[1])
        means[asked] = self._mean(terms, seen, min(DRAWS / totals[0], MOST_DRAWS), place)
        if self._is_random and len(starts := steps.source[steps.age == 0]):
            shown = self._shown(steps, starts)
            means[starts] = self._mean(terms, shown, START_DRAWS / totals[1], lambda _: "a start")
        return means

    def log_chances(self, terms: ActionTerms, steps: Experience, means: Matrix) -> Vector | None:
        """log π(a|s) of the logged actions, or for a Discrete one an unbiased estimate of π."""
        assert steps.actions is not None
        if isinstance(terms.space, Discrete):
            taken = np.ravel(steps.actions).astype(int) - int(terms.space.start)
            with np.errstate(divide="ignore"):
                return np.asarray(np.log(means[steps.source, taken].astype(float)))
        seen = self._shown(steps, steps.source)
        known = self.policy.log_prob(seen, steps.actions)
        if known is not None or terms.is_continuous:
            return known
        own = self._drawn(terms, seen, "row {}".format)
        return np.where((own == steps.actions.reshape(own.shape)).all(axis=1), 0.0, -np.inf)

    def _note_labels(self, actions: Any) -> None:
        if not self._labels or self.doubt:
            return
        known = f"{list(self._labels)!r:.200}"
        for action in dict.fromkeys(np.ravel(np.asarray(actions, object)).tolist()):
            if isinstance(action, str) and action.strip() not in self._labels:
                self.doubt = f"The policy gave {action!r}, but the log's actions are {known}."
            elif not isinstance(action, str) and len(self._labels) > 1:
                self.doubt = (
                    f"The policy numbers its actions, which were read as places in {known}. That "
                    "order may not be its own: return the labels, or put numbers in the log."
                )

    def _shown(self, steps: Experience, rows: Any) -> Any:
        return as_given(picked(steps.observations, rows), self._observed)

    def _mean(self, terms: ActionTerms, seen: Any, draws: float, place: Any) -> Matrix:
        times = int(np.clip(draws, FEWEST_DRAWS, MOST_START_DRAWS)) if self._is_random else 1
        return np.asarray(sum(terms(self._drawn(terms, seen, place)) for _ in range(times)) / times)

    def _drawn(self, terms: ActionTerms, seen: Any, place: Any) -> Matrix:
        self._note_labels(given := self.policy.actions(seen))
        actions = numbered("The policy's actions", given, self._labels)
        if actions.size != len(seen) * len(terms.low):
            raise ValueError(
                f"The policy gave {actions.size / len(seen):g} numbers for each observation, but "
                f"an action of {terms.space} has {len(terms.low)}."
            )
        name, actions = "The target's action", actions.reshape(len(seen), -1)
        shown = actions.squeeze(1) if actions.shape[1] == 1 else actions
        require(np.isfinite(actions).all(axis=1), name, shown, place, "It must be finite.")
        if not self._open_ended:
            require(terms.holds(actions), name, shown, place, f"It must lie in {terms.space}.")
        return actions
