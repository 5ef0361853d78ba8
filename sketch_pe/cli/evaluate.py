"""`sketch-pe evaluate`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from sketch_pe.cli.loading import (
    Deterministic,
    EnvName,
    Models,
    Policies,
    Statistics,
    named_policies,
    open_env,
)
from sketch_pe.cli.output import complain, print_json, print_table, publish
from sketch_pe.core.outputs import staging
from sketch_pe.core.report import value_cells
from sketch_pe.core.tables import figure, write_csv

if TYPE_CHECKING:
    from sketch_pe.experiments.trial import Attempt, Trial

# A tenth of the oracle's own default, which would take half a minute of two cores on Acrobot.
BUILTIN_STATES, BUILTIN_ROLLOUTS = 1_000, 200


def evaluate(
    env_id: EnvName,
    agent: Annotated[
        list[str] | None,
        Option(help="A learner, or auto; repeat it to compare several. [default: auto]"),
    ] = None,
    features: Annotated[
        str | None, Option(help="One of the env's presets, or a kind. See `sketch-pe list`.")
    ] = None,
    steps: Annotated[int, Option(help="Steps to learn from.")] = 10_000,
    k: Annotated[int | None, Option(help="The size of an --agent's sketch. [default: 50]")] = None,
    gamma: Annotated[
        float | None, Option(help="The discount. Only built-in envs have a default.")
    ] = None,
    seed: Annotated[int, Option(help="Covers env, policy, features, sketch and oracle.")] = 0,
    n_states: Annotated[
        int | None, Option(help="States to score on. [default: 1000, or the oracle chooses]")
    ] = None,
    n_rollouts: Annotated[
        int | None,
        Option(help="Rollouts for each true value. [default: 200, or the oracle chooses]"),
    ] = None,
    model: Models = None,
    vec_normalize: Statistics = None,
    policy: Policies = None,
    deterministic: Deterministic = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    out: Annotated[
        Path | None, Option(help="A folder for the picture and the learning curves.")
    ] = None,
) -> None:
    """Learn a policy's values, and score them against the true ones.

    Give --model or --policy. Without one, the policy is a built-in env's own, and uniformly
    random in any other env.
    """
    from sketch_pe.envs import builtin
    from sketch_pe.experiments.trial import Trial
    from sketch_pe.sources.policies.uniform import RandomPolicy

    with open_env(env_id) as env:
        given = named_policies(env, model, vec_normalize, policy, deterministic)
        if len(given) > 1:
            raise ValueError(f"Give one policy, not {len(given)}, or use `sketch-pe compare`.")
        usual = {"behaviour": None} if builtin(env) else {"random": RandomPolicy(env.action_space)}
        ((name, actor),) = (given or usual).items()
        options: dict[str, Any] = {"features": features, "steps": steps, "k": k, "gamma": gamma}
        trial = Trial(env, actor, agent, seed=seed, **options)
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
        if actor is None:
            n_states = BUILTIN_STATES if n_states is None else n_states
            n_rollouts = BUILTIN_ROLLOUTS if n_rollouts is None else n_rollouts
        trial.run(n_states=n_states, n_rollouts=n_rollouts, with_curves=out is not None)
        summary = {"env": env_id, "policy": name} | _summary(trial)
        if as_json:
            print_json(summary)
        else:
            _print_summary(summary)
        if out is not None:
            _write_files(out, trial, summary | {"k": k})
    for attempt in trial.attempts:
        if attempt.problem:
            complain(
                "Warning" if attempt.estimate else "Error", f"{attempt.agent}: {attempt.problem}"
            )
    if any(attempt.estimate is None for attempt in trial.attempts):
        raise typer.Exit(1)


def _summary(trial: "Trial") -> dict[str, Any]:
    truth = trial.truth
    stderr = math.sqrt((truth.stderr**2).mean())
    return {
        "gamma": trial.gamma,
        "steps": trial.steps,
        "seed": trial.seed,
        "features": trial.features.kind,
        "n_features": trial.features.n_features,
        "truth": {
            "n_states": len(truth.values),
            "n_rollouts": int(truth.n_rollouts),
            "spread": float(truth.values.std()),
            "stderr": None if math.isnan(stderr) else stderr,
        },
        "results": [_result(attempt) for attempt in trial.attempts],
    }


def _result(attempt: "Attempt") -> dict[str, Any]:
    agent, curve, estimate, problem = attempt
    result: dict[str, Any] = {"agent": agent, "rmse": curve.errors[-1] if estimate else None}
    result |= {name: getattr(estimate, name, None) for name in ("start_value", "interval")}
    result |= {"seconds": curve.seconds, "problem": problem}
    if estimate and hasattr(estimate, "choice"):
        tuned: Any = estimate
        result |= {"choice": tuned.choice._asdict(), "held_out_error": tuned.held_out_error}
        result |= {"features": tuned.features.kind, "n_features": tuned.features.n_features}
    return result


def _print_summary(summary: dict[str, Any]) -> None:
    truth, results = summary["truth"], summary["results"]
    heading = f"{summary['env']}, {summary['policy']} policy, gamma {summary['gamma']:g}"
    is_shared = not all("choice" in each for each in results)
    print(f"{heading}: {summary['steps']:,} steps" + f" on {_features(summary)}" * is_shared)
    columns = ["Agent", "Start value", "95% interval", "RMSE", "/ spread", "µs a step"]
    print_table(columns, [_row(each, truth["spread"], summary["steps"]) for each in results])
    for result in results:
        if "choice" in result:
            _print_tuning(result)
    if any(each["problem"] and each["rmse"] is not None for each in results):
        print("! Not to be trusted: see the warning.")
    method = f"{truth['n_rollouts']:,} rollouts each" if truth["n_rollouts"] else "exact"
    if truth["stderr"]:
        method += f", standard error {figure(truth['stderr'])}"
    print(f"True values: {truth['n_states']:,} states, spread {figure(truth['spread'])}, {method}")


def _features(described: dict[str, Any]) -> str:
    return f"{described['n_features']:,} {described['features']} features"


def _print_tuning(result: dict[str, Any]) -> None:
    from sketch_pe.evaluation.tuning.result import Choice

    print(f"{result['agent']} chose {Choice(**result['choice'])}")
    if result["held_out_error"] is not None:
        error = figure(result["held_out_error"])
        print(f"On {_features(result)}, its error against held-out returns is {error}")


def _row(result: dict[str, Any], spread: float, steps: int) -> list[str]:
    rmse, name = result["rmse"], result["agent"]
    if rmse is None:
        return [name, "diverged", "", "", "", ""]
    start = value_cells(result["start_value"], result["interval"])
    errors = figure(rmse), f"{rmse / spread:.3f}" if spread else ""
    microseconds = figure(1e6 * result["seconds"] / steps)
    return [f"{name} !" if result["problem"] else name, *start, *errors, microseconds]


def _write_files(out: Path, trial: "Trial", summary: dict[str, Any]) -> None:
    from sketch_pe.core.plotting import save_figure
    from sketch_pe.experiments.trial_plot import plot_trial

    rows = [
        (agent, steps, error)
        for agent, curve, _, _ in trial.attempts
        for steps, error in zip(curve.steps, curve.errors, strict=True)
    ]
    with staging(out) as stage:
        write_csv(stage / "curves.csv", ["agent", "steps", "rmse"], rows)
        save_figure(plot_trial(summary["env"], trial), stage / "evaluation.png")
        # The results hold timings, which never repeat.
        publish(stage, summary | {"results": rows})
