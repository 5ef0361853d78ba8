"""`sketch-pe lspi`."""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from sketch_pe.cli import logs
from sketch_pe.cli.loading import ENV_HELP, open_env
from sketch_pe.cli.output import print_json, publish
from sketch_pe.core.outputs import file_hash, staging
from sketch_pe.core.tables import write_csv


def lspi(
    env_id: Annotated[str, typer.Argument(help=f"{ENV_HELP} Or a log's file or folder.")],
    agent: Annotated[
        str, Option(help="The learner: lstd, lstd-l, lstd-p, lstd-krylov, tlstd or brm.")
    ] = "lstd",
    features: Annotated[
        str | None, Option(help="One of the env's presets, or a kind. See `sketch-pe list`.")
    ] = None,
    steps: Annotated[int | None, Option(help="Steps to collect. [default: 100000]")] = None,
    k: Annotated[int | None, Option(help="The size of the sketch. [default: 50]")] = None,
    xi: Annotated[float | None, Option(help="The inverse of the ridge.")] = None,
    gamma: Annotated[
        float | None, Option(help="The discount. Only built-in envs have a default.")
    ] = None,
    max_iterations: Annotated[int, Option(help="The most iterations of a round.")] = 20,
    n_rollouts: Annotated[
        int | None, Option(help="Test episodes for each iteration's policy. [default: 20]")
    ] = None,
    horizon: Annotated[
        int | None, Option(help="Steps after which to cut a test episode, or on a log, to total.")
    ] = None,
    average: Annotated[
        bool, Option("--average", help="On a log, seek the best long-run reward of a step.")
    ] = False,
    minimise: Annotated[bool, Option("--minimise", help="The rewards are costs.")] = False,
    seed: Annotated[int, Option(help="Covers env, policy, features and sketch.")] = 0,
    observations: logs.Observations = None,
    actions: logs.Actions = None,
    rewards: logs.Rewards = None,
    terminations: logs.Terminations = None,
    truncations: logs.Truncations = None,
    next_observations: logs.NextObservations = None,
    episodes: logs.Episodes = None,
    probabilities: logs.Probabilities = None,
    time: logs.Time = None,
    categories: logs.Categories = None,
    history: logs.History = None,
    weights: logs.Weights = None,
    durations: logs.Durations = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    out: Annotated[
        Path | None, Option(help="A folder for the policy, the picture and the table.")
    ] = None,
) -> None:
    """Learn a policy by least-squares policy iteration, in an env or from a log."""
    from sketch_pe.control import run as control
    from sketch_pe.control.live import N_ROLLOUTS, STEPS
    from sketch_pe.control.lstdq import LEAST_SQUARES
    from sketch_pe.core.checks import canonical_name, count
    from sketch_pe.envs import discount_of

    agent = canonical_name("least-squares agent", agent, LEAST_SQUARES)
    given = {name: value for name, value in {"k": k, "xi": xi}.items() if value is not None}
    options: dict[str, Any] = {"agent": agent, "agent_kwargs": given, "features": features}
    options |= {"steps": steps, "max_iterations": max_iterations, "seed": seed}
    options |= {"n_rollouts": n_rollouts, "horizon": horizon}
    options |= {"average": average, "minimise": minimise}
    table: dict[str, list[str] | str | int | None] = {
        "observations": observations,
        "actions": actions,
        "rewards": rewards,
        "terminations": terminations,
        "truncations": truncations,
        "next_observations": next_observations,
        "episodes": episodes,
        "probabilities": probabilities,
        "time": time,
        "categories": categories,
        "history": history,
        "weights": weights,
        "durations": durations,
    }
    log = logs.open_log(env_id, table)
    with open_env(env_id) if log is None else nullcontext(log) as source:
        if log is None:
            gamma, options["steps"] = discount_of(source, gamma), STEPS if steps is None else steps
            options["n_rollouts"] = count(
                "--n-rollouts", N_ROLLOUTS if n_rollouts is None else n_rollouts
            )
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
        result = control.lspi(source, gamma=gamma, progress=True, **options)
    kept = result.policies.index(result.policy) + 1 if result.policies else 0
    if as_json:
        outcome: dict[str, object] = {"status": result.status, "reason": result.reason}
        outcome |= {
            "kept_iteration": kept,
            "problem": result.problem,
            "gain": result.gain and _finite(result.gain),
        }
        measured = {"returns": _finite(result.returns), "rollout_steps": result.rollout_steps}
        print_json({"env": env_id, "gamma": gamma, **options, **outcome, **measured})
    else:
        print(result if result.gain else f"{env_id}, gamma {gamma:g}, {agent}\n{result}")
    if out is not None:
        from sketch_pe.evaluation.storage import save

        with staging(out) as stage:
            save(stage / "policy.npz", result.policy)
            if result.gain:
                write_csv(stage / "gain.csv", ["gain", "low", "high"], [result.gain])
            else:
                returns = enumerate(result.returns.tolist(), 1)
                write_csv(stage / "returns.csv", ["iteration", "return"], returns)
            result.plot(stage / "lspi.png")
            publish(stage, [env_id, gamma, options, file_hash(stage / "policy.npz")])


def _finite(numbers: Iterable[float]) -> list[float | None]:
    """JSON has no NaN, and no endless interval."""
    return [float(each) if math.isfinite(each) else None for each in numbers]
