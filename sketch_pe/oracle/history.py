"""Finding out that a policy has memory, though it has no `reset()` to say so."""

import copy
from typing import Any

from sketch_pe.oracle.episodes import Driver, Twin, same
from sketch_pe.oracle.saving import Saved
from sketch_pe.oracle.trial import repeatable
from sketch_pe.oracle.workshop import Workshop

UNDECLARED_MEMORY = (
    "The policy's action depends on what it was shown before, so a state's value has no meaning, "
    "and each rollout starts with the memory that the last one left. Give the policy a reset() "
    "method that clears its memory, and pass episodic=True."
)


def depends_on_history(shop: Workshop, twin: Twin, actor: Driver, observations: list[Any]) -> bool:
    """Whether, with the same draws, its action at an observation changes with those before it."""

    def actions(shown: list[Any]) -> list[Any]:
        act = repeatable(shop, actor, twin, 0)
        return [copy.deepcopy(act(each)) for each in shown]

    # Every other observation is changed, and the actions at the rest are compared.
    others = list(observations)
    others[::2] = observations[::2][::-1]
    if same(actions(observations)[1::2], actions(others)[1::2]):
        return False
    # It may only be working through noise that it drew earlier, or drawing where no seed reaches.
    state, runs = Saved(shop.policy_parts), []
    for shown in observations, others, observations:
        runs.append(actions(shown)[1::2])
        state.put_back()
    return same(runs[0], runs[2]) and not same(runs[0], runs[1])
