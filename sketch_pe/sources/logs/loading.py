"""From a log's rows to its checked steps and its schema, in one pass."""

import numpy as np
from gymnasium.spaces import Box

from sketch_pe.core.checks import count
from sketch_pe.core.experience import Experience
from sketch_pe.core.problems import Problem
from sketch_pe.core.spaces import Space
from sketch_pe.sources.logs import inference
from sketch_pe.sources.logs.columns import places
from sketch_pe.sources.logs.ends import settle_ends
from sketch_pe.sources.logs.extent import Extent
from sketch_pe.sources.logs.held import HeldSteps, Origin, Pieces, StoredSteps
from sketch_pe.sources.logs.linking import Linker
from sketch_pe.sources.logs.markov import EARLIER_ROWS, LATE_REWARDS, examine
from sketch_pe.sources.logs.ordering import in_order
from sketch_pe.sources.logs.rows import LogRows, RowStore
from sketch_pe.sources.logs.schema import DAY
from sketch_pe.sources.policies.checking import SUM_TOLERANCE

UNCHAINED = Problem(
    "unchained-rows",
    "Most rows do not begin at the next observation of the row before, so the log's start states "
    "are not known, and the start value is a mean over other states. Keep the rows in time "
    "order, and name the episodes if they are interleaved.",
)


def load(
    store: RowStore,
    observation_space: Space | None,
    action_space: Space | None,
    *,
    table: Origin | None = None,
    is_scalar: bool = False,
    history: int | None = None,
) -> HeldSteps:
    """With `is_scalar`, a table's row of one number stands for a number, and not for a vector."""
    history = None if history is None else count("history", history, least=0)
    found = in_order(store)
    settle_ends(store, found)
    survey = RowSurvey(store, observation_space, action_space, allows_blanks=table is not None)
    linker, pieces, has_weight = Linker(store, found), Pieces(), False
    for rows, steps in linker:
        survey.note(rows, steps)
        if steps is not None:
            pieces.append(steps)
            has_weight |= steps.weight is None or bool(steps.weight.any())
    if len(found.rows) == pieces.unlinked == 1 or not has_weight:
        why = "One row makes a step only if it terminates." if has_weight else "Every weight is 0."
        raise ValueError(f"The log has no steps, in {len(store)} rows. {why}")
    seen, acted = survey.seen, survey.acted
    recodings = inference.Recoding(seen, acts=False), inference.Recoding(acted, acts=True)
    columns = recodings[0].columns, recodings[1].columns
    own_space = seen.space(acts=False, is_scalar=is_scalar)
    acted_in = inference.action_space(acted, columns[1])
    survey.finish(acted_in)
    schema = inference.inferred_schema(
        seen, acted, columns, own_space, acted_in, survey.at_midnight
    )
    held = HeldSteps(
        StoredSteps(pieces, schema, *recodings),
        schema,
        acted_in,
        inferred=observation_space is None or action_space is None,
        table=table,
        outcomes=list(store.naming.columns.get("rewards", ["rewards"])),
        left_out=found.left_out,
    )
    is_unchained = 2 * linker.breaks > max(len(found.rows) - int(store.ended[found.rows].sum()), 2)
    entries = schema.entries + schema.action_entries
    verdict = examine(held.flat(unlinked=True), held.steps + held.unlinked_steps, entries)
    held.problems = found.problems + ([UNCHAINED] if is_unchained else verdict.problems)
    if history is None and verdict.history:
        held.needed_history = verdict.history
        held.problems += [EARLIER_ROWS] + [LATE_REWARDS] * verdict.is_late
    return held.with_history(history) if history else held


class RowSurvey:
    """Checks the rows that count, and notes what they hold."""

    def __init__(
        self, store: RowStore, observed: Space | None, acted: Space | None, *, allows_blanks: bool
    ) -> None:
        self._store, self._naming, self._blanks = store, store.naming, allows_blanks
        self.seen = Extent(store.observed, observed, store.naming)
        self.acted = Extent(store.acted, acted, store.naming)
        self._dates = [at.start for each, at in places(store.observed) if each.kind == "date"]
        self.at_midnight = [True] * len(self.seen.low)
        self._largest_probability: tuple[float, int] = (0.0, 0)
        # For each action's code, a row that has it.
        self._examples = np.zeros(len(store.acted[0].labels), np.int64)

    def note(self, rows: LogRows, steps: Experience | None) -> None:
        self.seen.note("observations", rows.observations, rows.number, blanks=self._blanks)
        if (reached := rows.next_observations) is not None:
            known = ~np.isnan(reached).all(axis=1)
            self.seen.note(
                "next_observations", reached[known], rows.number[known], blanks=self._blanks
            )
        for cell in self._dates:
            self.at_midnight[cell] &= not (rows.observations[:, cell] % DAY > 0).any()
        if steps is None:
            return
        if steps.steps < len(rows):
            rows = rows[np.isin(rows.number, steps.row)]  # type: ignore[arg-type]
        self.acted.note("actions", rows.actions, rows.number)
        if len(self._examples):
            self._examples[rows.actions[::-1, 0].astype(np.int64)] = rows.number[::-1]
        self._check(rows)

    def _check(self, rows: LogRows) -> None:
        require, at = self._naming.require, rows.number
        rule = (
            "Every step needs a finite reward. If a blank means that nothing was paid, write 0. "
            "Removing the row would join its neighbours into a step that never was."
        )
        require(np.isfinite(rows.rewards), "rewards", rows.rewards, at, rule)
        for role, values in ("weights", rows.weights), ("durations", rows.durations):
            if values is not None:
                valid = np.isfinite(values) & (values >= 0)
                require(valid, role, values, at, "It must be a finite number, 0 or more.")
        if (logged := rows.probabilities) is not None:
            rule = "An action that was taken must have a probability above 0."
            require(np.isfinite(logged) & (logged > 0), "probabilities", logged, at, rule)
            largest = (float(logged.max()), int(at[logged.argmax()]))
            self._largest_probability = max(self._largest_probability, largest)

    def finish(self, action_space: Space) -> None:
        """The checks that need all the rows."""
        probability, row = self._largest_probability
        if probability > 1 + SUM_TOLERANCE and not isinstance(action_space, Box):
            cell = self._naming.cell("probabilities", row)
            raise ValueError(
                f"In {cell}, the value is {probability:g}. A probability is at most 1."
            )
        if labels := self._store.acted[0].labels:
            counts = {labels[int(code)]: n for code, n in self.acted.levels[0].items()}
            if pair := inference.lookalikes(list(counts)):
                rarer = min(pair, key=lambda label: counts[label])
                cell = self._naming.cell("actions", self._examples[labels.index(rarer)])
                raise ValueError(
                    f"In {cell}, the value is {rarer!r}. The log has both {pair[0]!r} and "
                    f"{pair[1]!r}. Spell each action in one way."
                )
