"""`sketch-pe evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from sketch_pe.cli import loading
from sketch_pe.cli.options import Features, Gamma, Json, Seed
from sketch_pe.cli.output import complain, print_json, publish
from sketch_pe.core.outputs import staging
from sketch_pe.core.report import Report, value_cells
from sketch_pe.core.tables import figure, write_csv

if TYPE_CHECKING:
    from sketch_pe.experiments.trial import LearnerRun, Trial

# A tenth of the oracle's own default, which would take half a minute of two cores on Acrobot.
BUILTIN_STATES, BUILTIN_ROLLOUTS = 1_000, 200


def evaluate(
    env_id: loading.EnvName,
    *,
    env_kwargs: loading.EnvKwargs = None,
    policies: loading.Policies,
    agent: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A learner. Repeat it to compare several. [default: auto]"),
    ] = None,
    features: Features = None,
    steps: Annotated[int, Option(help="Steps to learn from.")] = 10_000,
    k: Annotated[int | None, Option(help="The size of an --agent's sketch. [default: 50]")] = None,
    gamma: Gamma = None,
    n_states: Annotated[
        int | None, Option(help="States to score on. [default: 1000, or chosen]")
    ] = None,
    n_rollouts: Annotated[
        int | None, Option(help="Rollouts for each true value. [default: 200, or chosen]")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
    out: Annotated[
        Path | None, Option(help="A folder for the picture and the learning curves.")
    ] = None,
) -> None:
    """Learn a policy's values, and score them against true values.

    Give --model or --policy. Without one, the policy is a built-in env's own, and uniformly
    random in any other env.
    """
    from sketch_pe.envs import builtin
    from sketch_pe.experiments.trial import Trial
    from sketch_pe.sources.policies.uniform import RandomPolicy

    with loading.open_env(env_id, kwargs := loading.env_kwargs(env_kwargs)) as env:
        given = loading.named_policies(env, policies)
        if (n := sum(len(each) if isinstance(each, list) else 1 for each in given.values())) > 1:
            raise ValueError(f"Give one policy, not {n}, or use `sketch-pe compare`.")
        usual = {"behaviour": None} if builtin(env) else {"random": RandomPolicy(env.action_space)}
        ((name, actor),) = (given or usual).items()
        trial = Trial(
            env, actor, agent, features=features, steps=steps, k=k, gamma=gamma, seed=seed
        )
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
        if actor is None:
            n_states = BUILTIN_STATES if n_states is None else n_states
            n_rollouts = BUILTIN_ROLLOUTS if n_rollouts is None else n_rollouts
        trial.carry_out(n_states=n_states, n_rollouts=n_rollouts, with_curves=out is not None)
        summary = {"env": env_id, "policy": name} | _summary(trial)
        if as_json:
            print_json(summary)
        else:
            print(_report(f"{env_id}, {name} policy", trial).text())
        if out is not None:
            _write_files(out, env_id, trial, summary | {"k": k, "env_kwargs": kwargs})
    for learner, _, estimate, problem in trial.runs:
        if problem:
            complain("Warning" if estimate else "Error", f"{learner}: {problem}")
    if any(run.estimate is None for run in trial.runs):
        raise typer.Exit(1)


def _summary(trial: "Trial") -> dict[str, object]:
    truth = trial.truth
    return {
        "gamma": trial.gamma,
        "steps": trial.steps,
        "seed": trial.seed,
        "features": trial.features.kind,
        "n_features": trial.features.n_features,
        "truth": {
            "n_states": len(truth.values),
            "n_rollouts": int(truth.n_rollouts),
            "spread": trial.spread,
            "stderr": trial.noise,
        },
        "results": [_result(run) for run in trial.runs],
    }


def _result(run: "LearnerRun") -> dict[str, object]:
    agent, curve, estimate, problem = run
    result: dict[str, object] = {
        "agent": agent,
        "rmse": curve.errors[-1] if estimate else None,
        "start_value": estimate.start_value if estimate else None,
        "interval": estimate.interval if estimate else None,
        "seconds": curve.seconds,
        "problem": problem,
    }
    if tuned := run.tuned:
        result |= {"choice": tuned.choice._asdict(), "held_out_error": tuned.held_out_error}
        features = tuned.fits[0].values.features
        result |= {"features": features.kind, "n_features": features.n_features}
    return result


def _report(subject: str, trial: "Trial") -> Report:
    from sketch_pe.evaluation.fit import described

    truth, runs, notes = trial.truth, trial.runs, []
    shared = "" if all(each.tuned for each in runs) else f" on {described(trial.features)}"
    for tuned in filter(None, (each.tuned for each in runs)):
        notes.append(f"auto chose {tuned.choice}")
        if tuned.held_out_error is not None:
            features, error = tuned.fits[0].values.features, figure(tuned.held_out_error)
            notes.append(f"On {described(features)}, its error against held-out returns is {error}")
    if any(each.problem and each.estimate for each in runs):
        notes.append("! Not to be trusted: see the warning.")
    method = f"{truth.n_rollouts:,} rollouts each" if truth.n_rollouts else "exact"
    if trial.noise:
        method += f", standard error {figure(trial.noise)}"
    notes.append(f"True values: {len(truth.values):,} states, {method}")
    notes.append(f"Their spread, the RMSE of always predicting their mean: {figure(trial.spread)}")
    return Report(
        f"{subject}, gamma {trial.gamma:g}: {trial.steps:,} steps{shared}",
        ["Agent", "Start value", "95% interval", "RMSE", "RMSE / spread", "µs a step"],
        [_row(each, trial) for each in runs],
        notes,
    )


def _row(run: "LearnerRun", trial: "Trial") -> list[str]:
    name, curve, estimate, problem = run
    if estimate is None:
        return [name, "diverged", "", "", "", ""]
    start, rmse = value_cells(estimate.start_value, estimate.interval), curve.errors[-1]
    errors = figure(rmse), f"{rmse / trial.spread:.3f}" if trial.spread else ""
    microseconds = figure(1e6 * curve.seconds / trial.steps)
    return [f"{name} !" if problem else name, *start, *errors, microseconds]


def _write_files(out: Path, env_id: str, trial: "Trial", summary: dict[str, object]) -> None:
    from sketch_pe.core.plotting import save_figure
    from sketch_pe.experiments.trial_plot import plot_trial

    rows = [
        (agent, steps, error)
        for agent, curve, _, _ in trial.runs
        for steps, error in zip(curve.steps, curve.errors, strict=True)
    ]
    with staging(out) as stage:
        write_csv(stage / "curves.csv", ["agent", "steps", "rmse"], rows)
        save_figure(plot_trial(env_id, trial), stage / "evaluation.png")
        # The results hold timings, which never repeat.
        publish(stage, summary | {"results": rows})
