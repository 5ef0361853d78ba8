"""`lspi`: its options, in an env or on a log."""

import warnings
from typing import TYPE_CHECKING, Any

import gymnasium as gym
from gymnasium.spaces import Discrete

from sketch_pe.control.live import PolicyIteration
from sketch_pe.control.logged import improve_on_log
from sketch_pe.control.lstdq import NamedLearner
from sketch_pe.control.result import LSPIResult
from sketch_pe.control.samples import as_log
from sketch_pe.core.checks import count
from sketch_pe.core.experience import Experience
from sketch_pe.core.types import FeaturesLike, Options, PolicyLike
from sketch_pe.envs import builtin, wrappers_of
from sketch_pe.envs.base import Env
from sketch_pe.envs.lqr import LQR
from sketch_pe.evaluation.request import Request
from sketch_pe.oracle.recorders import is_passive
from sketch_pe.sources.encoded import encoder_of
from sketch_pe.sources.logs.log import Log
from sketch_pe.sources.opening import is_log
from sketch_pe.sources.policies.adapting import as_actor
from sketch_pe.sources.source import Source

if TYPE_CHECKING:
    from minari import MinariDataset

MAX_ITERATIONS = 20


def lspi(
    env: "Env | Log | MinariDataset",
    policy: PolicyLike | None = None,
    *,
    gamma: float | None = None,
    steps: int | None = None,
    agent: str = "lstd",
    agent_kwargs: Options | None = None,
    features: FeaturesLike | None = None,
    initial_policy: PolicyLike | None = None,
    max_iterations: int = MAX_ITERATIONS,
    n_rollouts: int | None = None,
    horizon: int | None = None,
    average: bool = False,
    minimise: bool = False,
    seed: int | None = None,
    progress: bool = False,
) -> LSPIResult:
    """Least-squares policy iteration (Lagoudakis and Parr, 2003), in an env or on a log.

    Args:
        env: One Gymnasium env with Discrete actions, or `sketch_pe/LQR-v0`. It is reset, and
            never closed. Or a log with discrete actions, which takes only `gamma`, `horizon`,
            `average`, `minimise`, `max_iterations`, `seed` and `progress`.
        policy: Collects all the samples. By default random actions do, and unless `features` are
            given, later rounds collect more with the policy so far. The chain walk and the pendulum
            use random actions alone, and LQR adds noise to its own policy.
        gamma: The discount. Only a built-in env has a default. On a log it is 1 with `horizon`.
        steps: How many steps to collect in all. By default 100,000.
        agent: The name of the least-squares learner that evaluates each policy.
        agent_kwargs: Its options.
        features: As in `evaluate`. They describe the observation; each action gets a copy.
        initial_policy: The first policy to be evaluated. By default the one that collected.
        max_iterations: The cap in each round. At 1 this is LSTD-Q for `initial_policy`.
        n_rollouts: Test episodes for each iteration's policy. By default 20, and only to make
            a choice or to check Q. At 0 there are none, and the last policy is returned.
        horizon: The steps after which to cut a test episode. By default the env's time limit,
            or 1,000 if it has none. On a log, how many steps' rewards are summed.
        average: On a log, seek the best long-run reward of a step.
        minimise: The rewards are costs. A `GreedyPolicy` then holds Q for their negatives.
        seed: Covers the env, features, sketch, and built-in and SB3 policies.
        progress: Show progress bars on stderr.

    Returns:
        The policy, with how the iteration ended. It warns if the result has a `problem`.

    Notes:
        **The end.** A run has converged when no sampled state's action changes (with fitted
        features, 0.2% may), and has cycled when an earlier policy comes back. It stops at the cap,
        or at a loss of stability. Test episodes choose among the rounds, or among the iterations of
        a round that did not converge, so the chosen policy's test return is biased upwards. An
        action that no sample took gets a warning, and is never chosen. There is a `problem` if Q at
        the start is beyond what the rewards allow, or is off the test return by a quarter and by
        three standard errors.

        **Defaults.** The learner has λ = 0. The chain walk and the pendulum get their first preset,
        other small finite envs get one-hot features, and the rest get up to 256 kernel features,
        fitted afresh in each of five rounds. ξ is 10⁶ for one-hot features or up to 100 of your
        own. For kernel features it is the first of 30, 5, 1 and 0.3 that converges. All states'
        features stay in memory. `lstd` also has a row for each action and visited feature, so use
        `lstd-krylov` when that is too many. In Python, Ctrl-C waits for the current factorisation.

        **In LQR** it fits a quadratic Q, and runs no test episodes. It stops with the previous gain
        and a `problem` if a new gain has no finite cost, the fit has no minimum, or `policy` adds
        no noise.

        **On a log** there may be up to 256 actions. It learns from half of the episodes, or from
        about 200,000 rows if that is less. The policy takes the action with the highest Q less half
        a standard error. It acts on the current row alone, so add the step to the observations if
        it should depend on how much of a `horizon` is left. For an average it learns with γ =
        0.999.

    Example:
        >>> chain = gym.make("sketch_pe/ChainWalk-v0", n_states=4)  # The middle two pay.
        >>> spe.lspi(chain, steps=2_000, seed=0).policy.actions(range(4))
        array([1, 1, 0, 0])
    """
    max_iterations = count("max_iterations", max_iterations)
    options: dict[str, Any] = {"gamma": gamma, "horizon": horizon, "average": average}
    options |= {"minimise": minimise, "seed": seed, "progress": progress}
    if is_log(env):
        unused: dict[str, object] = {
            "policy": policy,
            "steps": steps,
            "agent_kwargs": agent_kwargs or None,
        }
        unused |= {"agent": None if agent == "lstd" else agent, "features": features}
        unused |= {"initial_policy": initial_policy, "n_rollouts": n_rollouts}
        if given := [name for name, value in unused.items() if value is not None]:
            raise ValueError(f"On a log, lspi takes no {' or '.join(given)}. Leave that out.")
        log = env if isinstance(env, Log) else _dataset_as_log(env)
        result: LSPIResult = improve_on_log(log, Request(log, **options), max_iterations)
    else:
        env = _checked_env(env)
        request = Request(env, steps=steps, features=features, **options)
        solver = NamedLearner.checked(agent, agent_kwargs, request.agent_seed)
        job = PolicyIteration(env, request, solver, max_iterations)
        actor = None if policy is None else as_actor(policy, env, None)
        initial = None if initial_policy is None else as_actor(initial_policy, env, request.seed)
        rollouts = None if n_rollouts is None else count("n_rollouts", n_rollouts, least=0)
        if isinstance(env.action_space, Discrete):
            result = job.search(actor, initial, rollouts)
        else:
            result = job.regulate(actor, initial)
    if result.problem:
        warnings.warn(result.problem, RuntimeWarning, stacklevel=2)
    return result


def _dataset_as_log(dataset: object) -> Log:
    """Only a `Log` can be split."""
    source = Source(dataset)
    return as_log(Experience.concatenate([*source.read()]), source.env)


def _checked_env(env: object) -> Env:
    if not isinstance(env, gym.Env):
        raise ValueError(
            f"lspi needs one Gymnasium env, such as gym.make gives, or a log, not {env!r}."
        )
    if encoder_of(env, env.observation_space):
        raise ValueError("lspi encodes states itself. Pass the env with no FeatureObservation.")
    is_lqr = isinstance(builtin(env), LQR) and all(map(is_passive, wrappers_of(env)))
    if not (is_lqr or isinstance(env.action_space, Discrete)):
        raise ValueError(
            f"lspi needs Discrete actions, but {env} has {env.action_space}. Other actions work "
            "only in sketch_pe/LQR-v0, with no wrapper that changes it. "
            "gymnasium.wrappers.DiscretizeAction makes a Box of actions Discrete."
        )
    return env
