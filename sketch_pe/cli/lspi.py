"""`sketch-pe lspi`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from sketch_pe.cli.loading import EnvOrLog, open_env
from sketch_pe.cli.logs import TableOptions, open_log
from sketch_pe.cli.options import Features, Gamma, Json, Minimise, Seed
from sketch_pe.cli.output import print_json, publish
from sketch_pe.core.outputs import file_hash, staging
from sketch_pe.core.tables import write_csv


def lspi(
    env_id: EnvOrLog,
    *,
    agent: Annotated[
        str, Option(help="The learner: lstd, lstd-l, lstd-p, lstd-krylov, tlstd or brm.")
    ] = "lstd",
    features: Features = None,
    steps: Annotated[int | None, Option(help="Steps to collect. [default: 100000]")] = None,
    k: Annotated[int | None, Option(help="The size of the sketch. [default: 50]")] = None,
    xi: Annotated[float | None, Option(help="The inverse of the ridge penalty.")] = None,
    gamma: Gamma = None,
    max_iterations: Annotated[int, Option(help="The most iterations on one set of steps.")] = 20,
    n_rollouts: Annotated[
        int | None, Option(help="Test episodes for each iteration's policy. [default: 20]")
    ] = None,
    horizon: Annotated[
        int | None,
        Option(help="Cut test episodes after so many steps. On a log, sum that many rewards."),
    ] = None,
    average: Annotated[
        bool, Option("--average", help="On a log, seek the best long-run reward per step.")
    ] = False,
    minimise: Minimise = False,
    seed: Seed = 0,
    table: TableOptions,
    as_json: Json = False,
    out: Annotated[
        Path | None, Option(help="A folder for the policy, the picture and the table.")
    ] = None,
) -> None:
    """Learn a policy in an env or from a log, by LSPI.

    LSPI is least-squares policy iteration. The options that take a COLUMN are for a table.
    """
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
    log = open_log(env_id, table)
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
        outcome |= {"kept_iteration": kept, "problem": result.problem, "gain": result.gain}
        measured = {"returns": result.returns.tolist(), "rollout_steps": result.rollout_steps}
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
