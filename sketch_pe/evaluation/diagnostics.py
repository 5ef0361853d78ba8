"""Noticing, from the experience alone, that an estimate cannot be right or is not yet known."""

from sketch_pe.evaluation.residuals import Misfit, Starts
from sketch_pe.evaluation.returns import Seen

# An error matters from this share of the values' size. It is sure from this many standard errors.
MATTERS, SURE = 0.1, 3.0
# Once the rewards are seen to have shifted, fewer will do.
LIKELY = 1.5
# The values are not yet known where their interval reaches this many times an error that matters.
UNSURE = 1.25
FEWEST_HORIZONS = 2

NEVER_ENDS = (
    "No episode has terminated, and at gamma=1 a policy that never ends has no finite value "
    "(a time limit does not count as an end). Use a gamma below 1, or more steps."
)
NO_REWARD = (
    "Every reward seen was 0, so the steps say nothing of the rewards that the policy has yet to "
    "reach. Use more steps."
)
TOO_SHORT = (
    "The steps hold fewer than two whole returns, so they cannot show how sure the values are. "
    "Use more steps, or a smaller gamma."
)
REMEDY = "Do not trust these values: use more steps, other features, or evaluate's default agent."


def never_ends(seen: Seen) -> bool:
    return seen.gamma == 1 and not seen.ends and seen.least < seen.most


def impossible(seen: Seen, recent: Misfit | None) -> str | None:
    if never_ends(seen):
        return NEVER_ENDS
    if recent is None or seen.least == seen.most:
        return None
    return _out_of_range(seen, recent)


def problem_with(
    seen: Seen, recent: Misfit | None, latest: Misfit | None, shifted: bool, starts: Starts | None
) -> str | None:
    """The gravest thing that the returns show of values that are possible.

    Under a half-life, `latest` is of the last few of the `recent` steps, in which the rewards
    may have `shifted`.
    """
    if seen.least == seen.most:
        return NO_REWARD
    if seen.horizons < FEWEST_HORIZONS:
        return TOO_SHORT
    if recent is None:
        return _wrong_at_starts(starts, 0.0)
    return (
        _wrong_at_starts(starts, recent.size)
        or _wrong_elsewhere(recent)
        or (_lagging(latest, recent.size, LIKELY if shifted else SURE) if latest else None)
        or _too_few_steps(recent, seen.steps)
    )


def other_discounts(gammas: tuple[float, ...], gamma: float) -> str | None:
    others = " and ".join(f"{each:g}" for each in gammas if each != gamma)
    if not others:
        return None
    return (
        f"The learner has also learned under gamma={others}, so its values mix that with "
        f"gamma={gamma:g}. Keep the same gamma, or start a new learner."
    )


def _out_of_range(seen: Seen, recent: Misfit) -> str | None:
    horizon = seen.steps if seen.gamma == 1 else 1 / (1 - seen.gamma)
    low, high = seen.least * horizon, seen.most * horizon
    worst = max(recent.lowest, recent.highest, key=lambda value: abs(value - (low + high) / 2))
    # "Far" is a whole range's width outside the range.
    if 2 * low - high <= worst <= 2 * high - low:
        return None
    return (
        f"An observed state is valued at {worst:.4g}, but the rewards seen allow only returns "
        f"from {low:.4g} to {high:.4g}. Do not trust these values: use more steps, a smaller "
        "step size (alpha, eta) or xi, or another agent."
    )


def _wrong_at_starts(starts: Starts | None, size: float) -> str | None:
    if starts is None or not starts.gap_error.variance + size:
        return None
    seen = starts.value + starts.gap
    low, high = starts.gap_error.around(0.0)
    reach = (high if starts.gap < 0 else -low) * SURE / 2
    if not abs(starts.gap) > max(1.5 * reach, MATTERS * max(abs(seen), size / 2)):
        return None
    return (
        f"The start states are valued at {starts.value:.4g}, but the returns that followed them "
        f"point to {seen:.4g}. {REMEDY}"
    )


def _wrong_elsewhere(recent: Misfit) -> str | None:
    if not recent.error - SURE * recent.error_stderr > MATTERS * recent.size:
        return None
    return (
        f"The returns that were seen show the values to be off by {recent.error:.3g} or more, "
        f"where their size is {recent.size:.3g}. {REMEDY}"
    )


def _lagging(latest: Misfit, size: float, sure: float) -> str | None:
    if not latest.error > max(sure * latest.error_stderr, MATTERS * max(latest.size, size)):
        return None
    return (
        f"The latest {latest.steps:,} steps show the values to be off by about {latest.error:.3g}, "
        f"where their size is {latest.size:.3g}. Do not trust them yet."
    )


def _too_few_steps(recent: Misfit, steps: float) -> str | None:
    reach = recent.shift_reach * (recent.steps / steps) ** 0.5
    if not reach > UNSURE * max(MATTERS * recent.size, 2 * recent.spread):
        return None
    return (
        f"These steps fix the values only to within about {reach:.2g}, where their size is "
        f"{recent.size:.3g}. Use more steps."
    )
