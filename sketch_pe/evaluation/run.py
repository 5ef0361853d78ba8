"""`evaluate`: follow a policy, and learn what it is worth."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike

from sketch_pe.agents.base import Agent
from sketch_pe.core.types import EnvLike, FeaturesLike, Observations, Options, PolicyLike
from sketch_pe.evaluation.curve import learn_with_curve
from sketch_pe.evaluation.episodic.run import evaluate_episodes
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.request import Request
from sketch_pe.evaluation.trainer import train
from sketch_pe.oracle.truth import TrueValues
from sketch_pe.sources.encoded import encoder_of
from sketch_pe.sources.env_kinds import single_action_space, single_space
from sketch_pe.sources.logs.lookup import as_logged
from sketch_pe.sources.logs.reader import LogReader
from sketch_pe.sources.logs.schema import needed
from sketch_pe.sources.opening import actor_for, is_log, reader_of
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.signals import Signals, SignalsLike
from sketch_pe.sources.source import Source

if TYPE_CHECKING:
    from minari import MinariDataset

    from sketch_pe.sources.logs.log import Log


def evaluate(
    env: "EnvLike | Log | MinariDataset",
    policy: PolicyLike | None = None,
    *,
    behaviour: PolicyLike | None = None,
    episodic: bool = False,
    horizon: int | None = None,
    average: bool = False,
    gamma: float | Sequence[float] | None = None,
    minimise: bool = False,
    signals: SignalsLike | None = None,
    half_life: float | None = None,
    steps: int | None = None,
    agent: str | Agent | Sequence[Agent] | None = None,
    agent_kwargs: Options | None = None,
    features: FeaturesLike | Sequence[FeaturesLike] | None = None,
    truth: TrueValues | tuple[Observations, ArrayLike] | None = None,
    seed: int | None = None,
    progress: bool = False,
) -> Estimate:
    """Follow `policy` in `env` for `steps` steps, and return its learned value function.

    It warns, and sets the result's `problem`, if the returns seen do not bear the values out.

    Args:
        env: A Gymnasium env or vector env, or an SB3 VecEnv. It is reset, and never closed.
            Or a `Log` or a Minari dataset, from which any policy is scored.
        policy: A function from observation to action, a torch module or an SB3 model. By default
            a built-in env's behaviour policy, or the policy that made the log.
        behaviour: A policy to follow instead, while `policy` is scored; or the one that made the
            log, which then gives the probabilities.
        episodic: Value the return until the env ends the episode, time limit included. The result's
            `value` and `predict` then take the `step` of the episode, which is 0 by default.
        horizon: On a log, value the sum of the first so many rewards. In an env it needs
            episodic=True, and cuts episodes there.
        average: On a log, value the long-run reward of a step.
        gamma: The discount. By default 1 with any of those three, or a built-in env's own. A list
            gives values an axis, and `agent` and `features` may then be lists too.
        minimise: Taken so that one set of options serves `compare` too. It changes no value.
        signals: A function of the step that gives the numbers to predict, in place of the reward.
            The step has observation, action, reward, next_observation, terminated, truncated and
            info. Two or more signals, or a vector reward, give values a last axis.
        half_life: The steps after which a step counts half as much. By default none is forgotten.
        steps: How many steps to learn from, over all sub-environments. By default 10,000, or the
            whole of a log.
        agent: A learner's name, or an instance, which is updated in place. By default, or with
            "auto", the learner and its settings are chosen from the data.
        agent_kwargs: Options for the learner that `agent` names.
        features: A feature map, a function on a batch, a built-in env's preset, or a kind.
            By default a named learner gets the env's preset, and otherwise they too are chosen.
        truth: What `true_values` gave, or (observations, values), to get the result's `curve`.
        seed: Covers the env, features, sketch and policy, but for generators that a policy holds.
        progress: Show a progress bar on stderr.

    Returns:
        The value function, with the start states' value and an interval for it.

    Notes:
        **How a policy is called.** A function gets one observation. If that gives no single action,
        it is tried on a batch, and then on tensors. A torch module gets tensors without gradients,
        and gets batches once it is seen to treat each row separately. A callable with
        `actions(observations)` gets batches. So does an object with SB3's `predict(observation,
        state, episode_start)`, whose state is kept for each episode. The policy may edit its input,
        which is a copy. Every torch module that it holds is in eval mode during a call, and is put
        back afterwards. A bare method of a scripted network is refused until you call the network's
        `eval()`.

        **Memory.** A policy's `reset()` is called at the start of each episode. In a vector env,
        each further sub-environment gets a copy of a policy with memory, which shares its weights
        and generators. To look for memory, copies of the policy are called on made-up observations,
        about 50 to 2,000 times. They print nothing and append to no file, but other effects, such
        as a call of `logging.info`, do happen. Memory that only a rare event sets off can be
        missed.

        **Seeds.** `seed` also covers the action space, and the global generators are left as they
        were. A built-in or SB3 policy is seeded in a copy. The env gets a seed below 2³¹.

        **Vector envs.** The learner gets up to 256 steps of each sub-environment in turn, with a
        trace for each. Your own agent has one trace, which is cut at each turn.

        **Normalisers.** Under Gymnasium's normalisers, `value` takes observations as the env
        returns them. A reward wrapper above `NormalizeReward` is left out, with a warning unless it
        only clips. In another process it cannot be left out, which is also warned of.

        **Errors.** A bad option, or a size past the memory limit, raises `ValueError` before any
        step. A NaN, infinite or misshapen reward or observation raises it on that step.

        **Curves.** Scoring against `truth` does not change what is learned. Until a learner has the
        sample that it is scaled or tuned on, it is scored as made from the first 2ⁿ steps.

        **Signals.** `signals`, `half_life` and a list of gammas are refused with episodic=True, and
        where action values are fitted to a log. On a log, a step's `info` is empty. The default
        learner tunes each gamma separately, but all signals share one setting, so a signal that is
        much noisier than the rest may do better alone. With a half-life it tunes on four
        half-lives.

    Example:
        >>> env = gym.make("FrozenLake-v1", desc=["SG"], is_slippery=False)  # Going right pays 1.
        >>> round(spe.evaluate(env, lambda state: 2, gamma=0.9, steps=500).value(0), 1)
        1.0
    """
    request = Request(
        env,
        gamma=gamma,
        episodic=episodic,
        horizon=horizon,
        average=average,
        steps=steps,
        minimise=minimise,
        signals=signals,
        half_life=half_life,
        agent=agent,
        agent_kwargs=agent_kwargs,
        features=features,
        seed=seed,
        progress=progress,
        several=True,
    )
    if horizon and not (episodic or is_log(env)):
        raise ValueError("In an env, horizon cuts episodes, so it needs episodic=True.")
    source: object = env
    if truth is None and is_log(env):
        # A job in an env seldom needs `ope`, which is slow to import.
        from sketch_pe.evaluation.ope.history import with_chosen_history

        source, request = with_chosen_history(env, request)
    actor = None if policy is None and is_log(env) else actor_for(policy, source)
    followed = None if behaviour is None else actor_for(behaviour, source)
    estimate = estimate_policy(source, actor, request, followed, truth)
    if problem := estimate.problem:
        warnings.warn(problem, RuntimeWarning, stacklevel=2)
    return estimate


def estimate_policy(
    env: object,
    actor: Actor | None,
    request: Request,
    behaviour: Actor | None = None,
    truth: object = None,
) -> Estimate:
    """Pick the estimator, and run it. It warns of none of the estimate's `problems`.

    On a log, an `actor` of None stands for the policy that made it.
    """
    if actor is None and behaviour is None and (log := reader_of(env)):
        # State values count every row alike, need a row after each, and go on for ever.
        # Nor are they averaged over an observation's pasts.
        has_history = bool(log.schema and log.schema.history and not request.online_options)
        is_special = request.is_auto and (_is_uneven(log) or not log.steps or has_history)
        actor = as_logged(log) if is_special or request.horizon or request.average else None
    by_actions = _needs_action_values(env, actor, behaviour, request)
    if truth is not None and (by_actions or request.episodic):
        raise ValueError(
            "truth= gives no curve with episodic=True, or where action values are fitted to "
            "another policy's steps. Leave it out, and score the result with TrueValues.rmse."
        )
    if by_actions:
        if request.online_options:
            raise ValueError(
                "Action values, by which a policy is scored from another's steps, do not take "
                f"{request.online_options}. Where the actions are discrete and have probabilities, "
                "name a learner such as agent='lstd', which weights the steps by them."
            )
        from sketch_pe.evaluation.ope.run import evaluate_actions

        assert actor is not None
        return evaluate_actions(env, actor, request, behaviour)
    if request.episodic:
        if is_log(env):
            raise ValueError(
                "On a log, episodic=True needs a policy to score. For the logger's own return, "
                "read the row 'logged' of `compare`."
            )
        return evaluate_episodes(env, actor, request)
    return _learn_state_values(env, actor, behaviour, request, truth)


def _is_uneven(log: LogReader) -> bool:
    return log.has_weights or log.has_durations


def _needs_action_values(
    env: object, actor: Actor | None, behaviour: Actor | None, request: Request
) -> bool:
    """Whether one policy is scored from another's steps, and not by a learner weighted by ρ."""
    log = reader_of(env)
    if (actor if log else behaviour) is None:
        return False
    if request.episodic or request.horizon or request.average:
        return True
    if not log and encoder_of(env, single_space(env)):
        return False
    if request.is_auto or not isinstance(single_action_space(log.env if log else env), Discrete):
        return True
    return not (behaviour.gives_probabilities if behaviour else log and log.has_probabilities)


def _learn_state_values(
    env: object, actor: Actor | None, behaviour: Actor | None, request: Request, truth: object
) -> Estimate:
    if (log := reader_of(env)) and _is_uneven(log):
        raise ValueError(
            "A named learner counts every step alike, so it cannot take a log with weights or "
            "durations. Leave agent out."
        )
    signals = Signals(request.signals)
    source = Source.scoring(
        env, actor, behaviour, steps=request.steps, seed=request.seed, signals=signals
    )
    if source.off_policy:
        request = request.off_policy(source.env)
    elif not source.log and source.env is not env:
        # The steps are taken beneath a normaliser, whose space may be another.
        request = request.changed(source.env)
    if source.repeatable and not isinstance(request.agent, str):
        # The caller keeps this agent, so a bad row must be found before it learns anything.
        for _ in source:
            pass
    if truth is None:
        estimate = train(request, source, source.steps)
    else:
        estimate = learn_with_curve(request, source, truth)
    estimate.schema = needed(log.schema) if log else None
    return estimate
