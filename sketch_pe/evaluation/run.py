"""`evaluate`: follow a policy, and learn what it is worth."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike

from sketch_pe.agents.base import Agent
from sketch_pe.core.checks import canonical_name
from sketch_pe.core.types import EnvLike, FeaturesLike, Observations, Options, PolicyLike
from sketch_pe.evaluation.curve import learn_with_curve
from sketch_pe.evaluation.episodic.run import evaluate_episodes
from sketch_pe.evaluation.estimate import Estimate
from sketch_pe.evaluation.off_policy import off_policy_options
from sketch_pe.evaluation.ope.run import evaluate_actions
from sketch_pe.evaluation.recipe import DEFAULT_AGENT, Recipe, is_list
from sketch_pe.evaluation.request import AGENT_NAMES, AUTO, Request
from sketch_pe.evaluation.warm_up import learn_from
from sketch_pe.oracle.truth import TrueValues
from sketch_pe.sources.encoded import encoder_of
from sketch_pe.sources.env_kinds import representative_env, single_action_space, single_space
from sketch_pe.sources.logs.log import Log
from sketch_pe.sources.opening import actor_for, is_log, open_source, reader_of
from sketch_pe.sources.policies.base import NO_STATE_VALUES
from sketch_pe.sources.signals import Signals, SignalsLike

if TYPE_CHECKING:
    from minari import MinariDataset


def evaluate(
    env: "EnvLike | Log | MinariDataset",
    policy: PolicyLike | None = None,
    *,
    behaviour: PolicyLike | None = None,
    episodic: bool = False,
    gamma: float | Sequence[float] | None = None,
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
        gamma: The discount. By default 1 with episodic=True, or a built-in env's own. A list
            gives values an axis, and `agent` and `features` may then be lists too.
        signals: A function of the step that gives the numbers to predict, in place of the reward.
            The step has observation, action, reward, next_observation, terminated, truncated and
            info. Two or more signals, or a vector reward, give values a last axis.
        half_life: The steps after which a step counts half as much. By default none is forgotten.
        steps: How many steps to learn from, over all sub-environments. By default 10,000, or the
            whole of a log.
        agent: A learner's name, or an instance, which is updated in place. By default, or with
            "auto", the learner and its settings are chosen from the data.
        agent_kwargs: Options for a learner given by name. With no name they are ATD-L's.
        features: A feature map, a function on a batch, a built-in env's preset, or a kind.
            By default a named learner gets the env's preset, and otherwise they too are chosen.
        truth: What `true_values` gave, or (observations, values), to get the result's `curve`.
        seed: Covers the env, features, sketch and policy, but for generators that a policy holds.
        progress: Show a progress bar on stderr.

    Returns:
        The value function, with the start states' value and an interval for it.

    Example:
        >>> env = gym.make("FrozenLake-v1", desc=["SG"], is_slippery=False)  # Going right pays 1.
        >>> round(spe.evaluate(env, lambda state: 2, gamma=0.9, steps=500).value(0), 1)
        1.0
    """
    if not is_log(env):
        single_space(env)  # This refuses what is no env, before anything is asked of it.
    learner = {"agent": agent, "agent_kwargs": agent_kwargs, "features": features}
    by_actions = needs_action_values(env, policy, behaviour, agent, agent_kwargs, episodic)
    if truth is not None and (by_actions or episodic):
        raise ValueError(
            "truth= gives no curve with episodic=True, or where action values are fitted to "
            "another policy's steps. Leave it out, and score the result with TrueValues.rmse."
        )
    if by_actions or episodic:
        _refuse_online_options(gamma, signals, half_life, episodic)
    if by_actions:
        run: Any = {"gamma": gamma, "steps": steps, "seed": seed, "progress": progress}
        request = Request(env, episodic=episodic, **run | learner)
        logger = None if behaviour is None else actor_for(behaviour, env)
        return _warned(evaluate_actions(env, actor_for(policy, env), request, logger))
    if episodic:
        if is_log(env):
            raise ValueError("On a log, episodic=True needs a policy to score.")
        gamma = cast(float | None, gamma)
        return _warned(evaluate_episodes(env, policy, gamma, steps, seed, progress, learner))
    source = open_source(env, policy, behaviour, steps, seed, Signals(signals))
    for each in features if is_list(features) else [features]:
        source.check_features(each)
    if source.off_policy:
        agent = DEFAULT_AGENT if agent is None else agent
        agent_kwargs = off_policy_options(agent, agent_kwargs)
    recipe = Recipe(
        source.env,
        several=True,
        gamma=gamma,
        half_life=half_life,
        agent=agent,
        agent_kwargs=agent_kwargs,
        features=features,
        seed=seed,
    )
    if source.repeatable and not isinstance(agent, str | None):
        # The caller keeps this agent, so a bad row must be found before it learns anything.
        for _ in source:
            pass
    if truth is None:
        estimate = learn_from(recipe, source, source.steps, progress)
    else:
        estimate = learn_with_curve(recipe, source, truth, progress)
    if caveat := " ".join(filter(None, [source.doubt, NO_STATE_VALUES * source.remembers])):
        for part in estimate._parts:
            part._caveat = caveat
    return _warned(estimate)


def needs_action_values(
    env: Any, policy: Any, behaviour: Any, agent: Any, options: Any, episodic: bool
) -> bool:
    """Whether one policy is scored from another's steps, and not by a learner weighted by ρ."""
    if policy is None if is_log(env) else behaviour is None:
        return False
    if episodic:
        return True
    if not is_log(env) and encoder_of(representative_env(env), single_space(env)):
        return False
    if _is_left_to_us(agent, options):
        return True
    log = reader_of(env)
    spaces = log.env if log else env
    if not isinstance(single_action_space(spaces), Discrete):
        return True
    if behaviour is None:
        return not (log and log.has_probabilities)
    return not actor_for(behaviour, env).gives_probabilities


def _is_left_to_us(agent: Any, options: Any) -> bool:
    if agent is None:
        return not options
    return isinstance(agent, str) and canonical_name("agent", agent, AGENT_NAMES) == AUTO


def _refuse_online_options(
    gamma: object, signals: object, half_life: object, episodic: bool
) -> None:
    given = {
        "a list of gammas": is_list(gamma),
        "signals=": signals is not None,
        "half_life=": half_life is not None,
    }
    if not (names := " or ".join(name for name, is_given in given.items() if is_given)):
        return
    if episodic:
        raise ValueError(f"episodic=True does not take {names}. Leave one of them out.")
    raise ValueError(
        f"Action values, by which a policy is scored from another's steps, do not take {names}. "
        "Where the actions are discrete and have probabilities, name a learner such as "
        "agent='lstd', which weights the steps by them."
    )


def _warned(estimate: Estimate) -> Estimate:
    if problem := estimate.problem:
        warnings.warn(problem, RuntimeWarning, stacklevel=3)
    return estimate
