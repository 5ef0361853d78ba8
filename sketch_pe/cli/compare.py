"""`sketch-pe compare`."""

import hashlib
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from sketch_pe.cli import loading, logs
from sketch_pe.cli.options import Features, Json, Minimise, Seed
from sketch_pe.cli.output import print_json, publish
from sketch_pe.core.outputs import staging
from sketch_pe.core.tables import write_csv

if TYPE_CHECKING:
    from sketch_pe.envs.base import Env
    from sketch_pe.evaluation.comparison.results import Comparison
    from sketch_pe.sources.policies.base import Actor


def compare(
    env_id: loading.EnvOrLog,
    *,
    env_kwargs: loading.EnvKwargs = None,
    given: loading.Policies,
    train: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Train a model now: ppo, a2c, dqn, sac, td3 or ddpg."),
    ] = None,
    train_steps: Annotated[int, Option(help="Steps to train each model for.")] = 50_000,
    episodic: Annotated[
        bool, Option("--episodic", help="Compare the total rewards of whole episodes.")
    ] = False,
    early_stop: Annotated[
        bool, Option("--early-stop", help="With --episodic, stop playing clearly beaten policies.")
    ] = False,
    gamma: Annotated[
        float | None, Option(help="The discount. [default: 1 if episodic, or a built-in env's]")
    ] = None,
    horizon: Annotated[
        int | None,
        Option(help="Cut rollouts after so many steps. On a log, sum that many rewards."),
    ] = None,
    average: Annotated[
        bool, Option("--average", help="On a log, compare the long-run reward per step.")
    ] = False,
    minimise: Minimise = False,
    agent: Annotated[str | None, Option(help="The learner. [default: chosen]")] = None,
    features: Features = None,
    steps: Annotated[int | None, Option(help="Steps for each policy. [default: 10000]")] = None,
    n_states: Annotated[
        int | None, Option(help="Start states, shared by all policies. [default: 50]")
    ] = None,
    n_rollouts: Annotated[
        int | None,
        Option(help="Rollouts from each start state [default: 8], or with --episodic, episodes."),
    ] = None,
    seed: Seed = 0,
    table: logs.TableOptions,
    as_json: Json = False,
    out: Annotated[
        Path | None, Option(help="A folder for the report, the results and the trained models.")
    ] = None,
) -> None:
    """Say which of several policies is best, in an env or on a log.

    Name them with --policy, --model or --train, each as often as you need. The last two need the
    sb3 extra. In an env they are set beside a built-in env's own policy, or else a random one.

    The options that take a COLUMN are for a table. There, --policy may also name the column that
    holds the policy's action in each row.
    """
    from sketch_pe.core.checks import count
    from sketch_pe.evaluation.comparison.run import ComparisonPlan

    options: dict[str, Any] = {"agent": agent, "features": features, "steps": steps, "seed": seed}
    options |= {"n_states": n_states, "n_rollouts": n_rollouts, "horizon": horizon}
    options |= {"episodic": episodic, "early_stop": early_stop}
    options |= {"average": average, "minimise": minimise}
    log, kwargs = logs.open_log(env_id, table), loading.env_kwargs(env_kwargs)
    make_env, failed = partial(loading.open_env, env_id, kwargs), list[tuple[str, str]]()
    if log is not None and kwargs:
        raise ValueError("--env-kwargs is for an env, and this is a log. Leave it out.")
    if log is not None and (train or not (given.model or given.policy)):
        raise ValueError("On a log, name the policies to score with --model or --policy.")
    with make_env() if log is None else logs.spaces_of(log) as env:
        source = env if log is None else log
        plan = ComparisonPlan(source, gamma=gamma, progress=True, make_env=make_env, **options)
        named = loading.named_policies(env, given, columns=bool(table.observations), failed=failed)
        policies = _baseline(env, alone=not (named or train)) if log is None else {}
        for name, each in named.items():
            loading.add_policy(policies, name, each)
        plan.actors(policies)
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
        if train:
            training = env_id, kwargs, plan.gamma, seed, count("--train-steps", train_steps)
            for name, each in _trained(train, training, given.deterministic, out):
                loading.add_policy(policies, name, each)
        results = plan.run(policies, failed)
    about = {"env": env_id, "env_kwargs": kwargs, "gamma": results.gamma, **plan.options}
    summary = about | {"best": results.best, "results": results.records()}
    if as_json:
        print_json(summary)
    else:
        print(results)
    if out is not None:
        _write_files(out, results, summary)
    if any(each.value is None for each in results.values()):
        raise typer.Exit(1)


def _baseline(env: "Env", alone: bool) -> "loading.Named":
    from sketch_pe.envs import builtin
    from sketch_pe.sources.policies.uniform import RandomPolicy

    if builtin(env):
        return {"behaviour": None}
    # A random policy would take the actions that such an env forbids.
    masked = env.has_wrapper_attr("action_masks")
    return {} if masked and not alone else {"random": RandomPolicy(env.action_space)}


def _write_files(out: Path, results: "Comparison", run: object) -> None:
    from sketch_pe.evaluation.comparison.table import episode_table
    from sketch_pe.evaluation.storage import save

    records = results.records()
    with staging(out) as stage:
        save(stage / "comparison.npz", results)
        write_csv(stage / "comparison.csv", records[0], [row.values() for row in records])
        columns, episodes = episode_table(results)
        if episodes:
            write_csv(stage / "episodes.csv", columns, episodes)
        results.plot(stage / "comparison.png")
        results.report(stage / "report.html")
        publish(stage, run)


def _trained(
    names: list[str],
    run: tuple[str, dict[str, object], float, int, int],
    deterministic: bool,
    out: Path | None,
) -> Iterator[tuple[str, "Actor"]]:
    from sketch_pe.sb3 import policy, training

    env_id, kwargs, gamma, seed, steps = run
    task = partial(loading.open_env, env_id, kwargs), gamma, seed
    names = list(dict.fromkeys(map(training.algorithm_name, names)))
    # Each is built once now, so that an algorithm that does not suit the env fails at once.
    for name in names:
        training.untrained(name, *task)
    for name in names:
        # Building seeds the global streams, so that no model's training depends on another's.
        model = training.untrained(name, *task)
        with staging(out) if out else nullcontext() as stage:
            training.train(model, steps, stage)
            if stage:
                weights = hashlib.sha256(model.policy.parameters_to_vector().tobytes()).hexdigest()
                publish(stage, [name, *run, weights], stem=name)
        yield name, policy(model, deterministic=deterministic)
