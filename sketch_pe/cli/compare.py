"""`sketch-pe compare`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from sketch_pe.cli import loading
from sketch_pe.cli.output import note, print_json
from sketch_pe.core.tables import write_csv

if TYPE_CHECKING:
    from sketch_pe.evaluation.comparison.results import Comparison


def compare(
    env_id: loading.EnvName,
    episodic: Annotated[
        bool, Option("--episodic", help="Compare undiscounted returns, under the time limit.")
    ] = False,
    early_stop: Annotated[
        bool, Option("--early-stop", help="With --episodic, stop those that are clearly beaten.")
    ] = False,
    model: loading.Models = None,
    vec_normalize: loading.Statistics = None,
    policy: loading.Policies = None,
    train: Annotated[
        list[str] | None, Option(help="Train a model now: ppo, a2c, dqn, sac, td3 or ddpg.")
    ] = None,
    train_steps: Annotated[int, Option(help="Steps to train each for.")] = 50_000,
    deterministic: loading.Deterministic = False,
    agent: Annotated[str | None, Option(help="The learner. [default: chosen]")] = None,
    features: Annotated[
        str | None, Option(help="One of the env's presets, or a kind. See `sketch-pe list`.")
    ] = None,
    steps: Annotated[int | None, Option(help="Steps for each policy. [default: 10000]")] = None,
    gamma: Annotated[
        float | None, Option(help="The discount. [default: 1 if episodic, or a built-in env's]")
    ] = None,
    seed: Annotated[int, Option(help="Covers training, env, policies, features and oracle.")] = 0,
    n_states: Annotated[
        int | None, Option(help="Start states, shared by all policies. [default: 50]")
    ] = None,
    n_rollouts: Annotated[
        int | None,
        Option(help="Rollouts from each start state [default: 8], or with --episodic, episodes."),
    ] = None,
    horizon: Annotated[int | None, Option(help="Steps after which to cut a rollout.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    out: Annotated[
        Path | None, Option(help="A folder for the results, the picture and the trained models.")
    ] = None,
) -> None:
    """Value several policies from the same starts, and say which is the best.

    --policy, --model and --train name them, and can be repeated. The last two need the sb3 extra.
    A built-in env's own policy comes first, or in any other env a uniformly random one.
    """
    from sketch_pe.core.checks import count
    from sketch_pe.evaluation.comparison.run import Contest

    options: dict[str, Any] = {"agent": agent, "features": features, "steps": steps, "seed": seed}
    options |= {"n_states": n_states, "n_rollouts": n_rollouts, "horizon": horizon}
    options |= {"episodic": episodic, "early_stop": early_stop}
    make_env = partial(loading.open_env, env_id)
    with make_env() as env:
        contest = Contest(env, gamma=gamma, progress=True, make_env=make_env, **options)
        named = loading.named_policies(env, model, vec_normalize, policy, deterministic)
        policies = _baseline(env, alone=not (named or train))
        for name, each in named.items():
            loading.add_policy(policies, name, each)
        contest.checked(policies)
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
        if train:
            from sketch_pe import sb3

            task = env_id, contest.gamma, seed
            for name, each in _trained(train, task, count("--train-steps", train_steps), out):
                loading.add_policy(policies, name, sb3.policy(each, deterministic=deterministic))
        results = contest.run(policies)
    if as_json:
        used = {name: getattr(contest, name) for name in options}
        about = {"env": env_id, "gamma": results.gamma, **used, "best": results.best}
        print_json(about | {"results": results.records()})
    else:
        print(results)
    if out is not None:
        _write_files(out, results)
    if any(each.value is None for each in results.values()):
        raise typer.Exit(1)


def _baseline(env: Any, alone: bool) -> dict[str, Any]:
    from sketch_pe.envs import builtin
    from sketch_pe.sources.policies.uniform import RandomPolicy

    if builtin(env):
        return {"behaviour": None}
    # A random policy would take the actions that such an env forbids.
    masked = env.has_wrapper_attr("action_masks")
    return {} if masked and not alone else {"random": RandomPolicy(env.action_space)}


def _write_files(out: Path, results: "Comparison") -> None:
    from sketch_pe.evaluation.storage import save

    records = results.records()
    save(out / "comparison.npz", results)
    table = write_csv(out / "comparison.csv", records[0], [row.values() for row in records])
    results.plot(out / "comparison.png")
    note(f"Wrote {out / 'comparison.png'}, {table} and {out / 'comparison.npz'}")


def _trained(
    names: list[str], task: tuple[str, float, int], steps: int, out: Path | None
) -> Iterator[tuple[str, Any]]:
    from sketch_pe.sb3 import training

    names = list(dict.fromkeys(map(training.algorithm_name, names)))
    # Each is built once now, so that an algorithm that does not suit the env fails at once.
    for name in names:
        training.untrained(name, *task)
    for name in names:
        # Building seeds the global streams, so that no model's training depends on another's.
        model = training.untrained(name, *task)
        if paths := training.train(model, steps, out):
            note(f"Wrote {paths[0]} and {paths[1]}")
        yield name, model
