"""Bringing an estimate that was saved in an earlier version of the format up to today's."""

from sketch_pe.agents import rebuild_agent
from sketch_pe.core.checks import count
from sketch_pe.core.state import Saved, State
from sketch_pe.evaluation.assessment import Assessment
from sketch_pe.evaluation.returns import no_returns
from sketch_pe.evaluation.tuning.result import Evidence, saved_replicates


def upgraded(state: State, version: int) -> State:
    """Only an estimate's entries have changed, and whatever kind holds those has an `agent`."""
    if version >= 3 or not {"agent", "features", "steps"} <= state.keys():
        return state
    saved = Saved(state, "state.")
    if not saved.has("assessment"):
        return state | _checks_of_version_1(saved)
    # Version 2 had no half-life, so every episode had a share of 1.
    n_episodes = saved.part("returns").value("n_episodes")
    shares = {"mass": n_episodes, "squares": n_episodes, "newest": 0}
    return state | {"returns": shares | state["returns"]}


def _checks_of_version_1(saved: Saved) -> State:
    """It kept no returns. If it was tuned, it kept the starts' mean row and standard error."""
    steps = count("steps", saved.value("steps"), least=0)
    added = {"returns": no_returns(), "assessment": Assessment().export(steps)}
    if not saved.has("evidence"):
        return added
    known = saved.part("evidence")
    added["evidence"] = saved.value("evidence") | {"steps": steps, "exact": False, "fitted": False}
    if known.has("start_row"):
        weights = rebuild_agent(saved.part("agent")).weights
        row = known.array("start_row", (len(weights),))
        value, stderr = float(row @ weights), known.number("start_stderr", least=0)
        evidence = Evidence(None, saved_replicates(known, weights.shape), steps)
        interval = evidence.interval(row, 0, value, count("steps", steps), stderr)
        added["assessment"] = Assessment(value, interval).export(steps)
    return added
