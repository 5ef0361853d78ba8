"""`sketch-pe lspi`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from sketch_pe.cli.loading import ENV_HELP, open_env
from sketch_pe.cli.output import print_json, publish
from sketch_pe.core.outputs import file_hash, staging
from sketch_pe.core.tables import write_csv


def lspi(
    env_id: Annotated[str, typer.Argument(help=f"{ENV_HELP} LQR, or Discrete actions.")],
    agent: Annotated[
        str, Option(help="The learner: lstd, lstd-l, lstd-p, lstd-krylov, tlstd or brm.")
    ] = "lstd",
    features: Annotated[
        str | None, Option(help="One of the env's presets, or a kind. See `sketch-pe list`.")
    ] = None,
    steps: Annotated[int, Option(help="Steps to collect, once.")] = 100_000,
    k: Annotated[int | None, Option(help="The size of the sketch. [default: 50]")] = None,
    xi: Annotated[float | None, Option(help="The inverse of the ridge.")] = None,
    gamma: Annotated[
        float | None, Option(help="The discount. Only built-in envs have a default.")
    ] = None,
    max_iterations: Annotated[int, Option(help="The most iterations to run.")] = 20,
    n_rollouts: Annotated[int, Option(help="Test episodes for each iteration's policy.")] = 20,
    horizon: Annotated[int | None, Option(help="Steps after which to cut a test episode.")] = None,
    seed: Annotated[int, Option(help="Covers env, policy, features and sketch.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    out: Annotated[
        Path | None, Option(help="A folder for the policy, the picture and the table.")
    ] = None,
) -> None:
    """Learn a policy by least-squares policy iteration, from steps collected once."""
    from sketch_pe.control import run as control
    from sketch_pe.control.lstdq import LEAST_SQUARES
    from sketch_pe.core.checks import canonical_name, count
    from sketch_pe.envs import discount_of

    agent = canonical_name("least-squares agent", agent, LEAST_SQUARES)
    given = {name: value for name, value in {"k": k, "xi": xi}.items() if value is not None}
    options: dict[str, Any] = {"agent": agent, "agent_kwargs": given, "features": features}
    options |= {"steps": steps, "max_iterations": max_iterations, "seed": seed}
    options |= {"n_rollouts": count("--n-rollouts", n_rollouts), "horizon": horizon}
    with open_env(env_id) as env:
        gamma = discount_of(env, gamma)
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
        result = control.lspi(env, gamma=gamma, progress=True, **options)
    kept = result.policies.index(result.policy) + 1 if result.policies else 0
    if as_json:
        outcome = {"status": result.status, "reason": result.reason, "kept_iteration": kept}
        outcome["problem"] = result.problem
        measured = {"returns": result.returns.tolist(), "rollout_steps": result.rollout_steps}
        print_json({"env": env_id, "gamma": gamma, **options, **outcome, **measured})
    else:
        print(f"{env_id}, gamma {gamma:g}, {agent}\n{result}")
    if out is not None:
        from sketch_pe.evaluation.storage import save

        with staging(out) as stage:
            save(stage / "policy.npz", result.policy)
            returns = enumerate(result.returns.tolist(), 1)
            write_csv(stage / "returns.csv", ["iteration", "return"], returns)
            result.plot(stage / "lspi.png")
            publish(stage, [env_id, gamma, options, file_hash(stage / "policy.npz")])
