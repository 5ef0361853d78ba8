"""`sketch-pe evaluate`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from sketch_pe.cli.output import complain, note, print_json, print_table
from sketch_pe.core.tables import figure, write_csv

if TYPE_CHECKING:
    from sketch_pe.evaluation.curve import Curve
    from sketch_pe.experiments.trial import Trial

# A tenth of the oracle's own default, which would take half a minute of two cores on Acrobot.
BUILTIN_STATES, BUILTIN_ROLLOUTS = 1_000, 200


def evaluate(
    env_id: Annotated[str, typer.Argument(help="A built-in or any Gymnasium env id.")],
    agent: Annotated[
        list[str] | None,
        Option(help="A learner, or auto; repeat it to compare several. [default: atd-l]"),
    ] = None,
    features: Annotated[
        str | None, Option(help="One of the env's presets, or a kind. See `sketch-pe list`.")
    ] = None,
    steps: Annotated[int, Option(help="Steps to learn from.")] = 10_000,
    k: Annotated[int | None, Option(help="The size of the sketch. [default: 50]")] = None,
    gamma: Annotated[
        float | None, Option(help="The discount. Only built-in envs have a default.")
    ] = None,
    seed: Annotated[int, Option(help="Covers env, policy, features, sketch and oracle.")] = 0,
    n_states: Annotated[
        int | None, Option(help="States to score on. [default: 1000; 100 in a foreign env]")
    ] = None,
    n_rollouts: Annotated[
        int | None,
        Option(help="Rollouts for each true value. [default: 200; 4 to 1000 in a foreign env]"),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    out: Annotated[
        Path | None, Option(help="A folder for the picture and the learning curves.")
    ] = None,
) -> None:
    """Learn a policy's values, and score them against the true ones.

    The policy is a built-in env's own, and uniformly random in any other env.
    """
    from sketch_pe.envs import builtin, make_env
    from sketch_pe.experiments.trial import Trial

    with make_env(env_id) as env:
        trial = Trial(env, agent, features=features, steps=steps, k=k, gamma=gamma, seed=seed)
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
        if builtin(env):
            n_states = BUILTIN_STATES if n_states is None else n_states
            n_rollouts = BUILTIN_ROLLOUTS if n_rollouts is None else n_rollouts
        trial.run(n_states=n_states, n_rollouts=n_rollouts, with_curves=out is not None)
        summary = _summary(env_id, trial)
        if as_json:
            print_json(summary)
        else:
            _print_summary(summary)
        if out is not None:
            _write_files(out, env_id, trial)
    for curve in trial.curves:
        if curve.problem:
            complain("Warning" if curve.estimate else "Error", f"{curve.agent}: {curve.problem}")
    if any(curve.estimate is None for curve in trial.curves):
        raise typer.Exit(1)


def _summary(env_id: str, trial: "Trial") -> dict[str, Any]:
    truth = trial.truth
    stderr = math.sqrt((truth.stderr**2).mean())
    return {
        "env": env_id,
        "policy": "behaviour" if trial.policy is None else "random",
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
        "results": [_result(curve) for curve in trial.curves],
    }


def _result(curve: "Curve") -> dict[str, Any]:
    rmse = curve.errors[-1] if curve.estimate else None
    result: dict[str, Any] = {"agent": curve.agent, "rmse": rmse}
    result |= {"seconds": curve.seconds, "problem": curve.problem}
    if choice := getattr(curve.estimate, "choice", None):
        reported = ("held_out_error", "start_value", "interval")
        result |= {"choice": choice._asdict()} | {n: getattr(curve.estimate, n) for n in reported}
    return result


def _print_summary(summary: dict[str, Any]) -> None:
    truth = summary["truth"]
    print(
        f"{summary['env']}, {summary['policy']} policy, gamma {summary['gamma']:g}: "
        f"{summary['steps']:,} steps on {summary['n_features']:,} {summary['features']} features"
    )
    rows = [_row(each, truth["spread"], summary["steps"]) for each in summary["results"]]
    print_table(["Agent", "RMSE", "RMSE / spread", "Time (s)", "µs a step"], rows)
    for result in summary["results"]:
        if "choice" in result:
            _print_tuning(result)
    method = f"{truth['n_rollouts']:,} rollouts each" if truth["n_rollouts"] else "exact"
    if truth["stderr"]:
        method += f", standard error {figure(truth['stderr'])}"
    print(f"True values: {truth['n_states']:,} states, spread {figure(truth['spread'])}, {method}")


def _print_tuning(result: dict[str, Any]) -> None:
    from sketch_pe.evaluation.auto.result import Choice

    print(f"{result['agent']} chose {Choice(**result['choice'])}")
    if result["held_out_error"] is not None:
        print(f"Its error against held-out returns: {figure(result['held_out_error'])}")
    start = f"Its value of the start states: {figure(result['start_value'])}"
    if result["interval"]:
        low, high = map(figure, result["interval"])
        start += f", 95% interval {low} to {high} (leaves out the features' bias)"
    print(start)


def _row(result: dict[str, Any], spread: float, steps: int) -> list[str]:
    rmse, seconds = result["rmse"], result["seconds"]
    if rmse is None:
        return [result["agent"], "diverged", "", "", ""]
    share = f"{rmse / spread:.3f}" if spread else ""
    return [result["agent"], figure(rmse), share, f"{seconds:.3f}", figure(1e6 * seconds / steps)]


def _write_files(out: Path, env_id: str, trial: "Trial") -> None:
    from sketch_pe.core.plotting import save_figure
    from sketch_pe.experiments.trial_plot import plot_trial

    rows = [
        (curve.agent, steps, error)
        for curve in trial.curves
        for steps, error in zip(curve.steps, curve.errors, strict=True)
    ]
    table = write_csv(out / "curves.csv", ["agent", "steps", "rmse"], rows)
    picture = save_figure(plot_trial(env_id, trial), out / "evaluation.png")
    note(f"Wrote {picture} and {table}")
