"""`sketch-pe compare`."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from sketch_pe.cli.output import note, print_json
from sketch_pe.core.tables import write_csv

PICKLE = "Loading runs pickle, so give only files that you trust."


def compare(
    env_id: Annotated[str, typer.Argument(help="A built-in or any Gymnasium env id.")],
    model: Annotated[
        list[Path] | None, Option(help=f"A saved SB3 model, of any algorithm. {PICKLE}")
    ] = None,
    vec_normalize: Annotated[
        list[Path] | None,
        Option(help=f"Saved statistics: the nth goes with the nth --model. {PICKLE}"),
    ] = None,
    policy: Annotated[
        list[Path] | None, Option(help="A saved LSPI policy (.npz). Loading runs no code.")
    ] = None,
    train: Annotated[
        list[str] | None, Option(help="Train a model now: ppo, a2c, dqn, sac, td3 or ddpg.")
    ] = None,
    train_steps: Annotated[int, Option(help="Steps to train each for.")] = 50_000,
    deterministic: Annotated[
        bool, Option("--deterministic", help="Have the models take their likeliest action.")
    ] = False,
    agent: Annotated[str, Option(help="The learner. Only auto gives an interval.")] = "auto",
    features: Annotated[
        str | None, Option(help="One of the env's presets, or a kind. See `sketch-pe list`.")
    ] = None,
    steps: Annotated[int, Option(help="Steps that each sketched value learns from.")] = 10_000,
    gamma: Annotated[
        float | None, Option(help="The discount. Only built-in envs have a default.")
    ] = None,
    seed: Annotated[int, Option(help="Covers training, env, policies, features and oracle.")] = 0,
    n_states: Annotated[int, Option(help="Start states, shared by all policies.")] = 50,
    n_rollouts: Annotated[int, Option(help="Rollouts from each start state.")] = 8,
    horizon: Annotated[int | None, Option(help="Steps after which to cut a rollout.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    out: Annotated[
        Path | None, Option(help="A folder for the picture, the table and the trained models.")
    ] = None,
) -> None:
    """Value several policies at the same start states, sketched and by Monte Carlo.

    The first is a built-in env's own policy, and uniformly random in any other env. --policy,
    --model and --train add more, and can be repeated. The last two need the sb3 extra.
    """
    from sketch_pe.core.checks import count
    from sketch_pe.envs import builtin, make_env
    from sketch_pe.evaluation.comparison import run as comparison
    from sketch_pe.sources.policies.uniform import RandomPolicy

    models, statistics = model or [], vec_normalize or []
    if len(statistics) > len(models):
        raise ValueError(f"--vec-normalize {statistics[-1]} has no --model to go with. Add one.")
    options: dict[str, Any] = {"agent": agent, "features": features, "steps": steps, "seed": seed}
    options |= {"n_states": n_states, "n_rollouts": n_rollouts, "horizon": horizon}
    with make_env(env_id) as env:
        gamma = comparison.check_options(env, gamma=gamma, **options)
        policies: dict[str, Any] = (
            {"behaviour": None} if builtin(env) else {"random": RandomPolicy(env.action_space)}
        )
        for path in policy or []:
            _add(policies, str(path), _saved_policy(path))
        for path, scaling in zip_longest(models, statistics):
            _add(policies, str(path), _acting(path, deterministic, scaling, env))
        comparison.checked_policies(env, policies)
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
        if train:
            count("--train-steps", train_steps)
            for name, trained in _trained(train, (env_id, gamma, seed), train_steps, out):
                _add(policies, name, _acting(trained, deterministic, None, env))
        results = comparison.compare(env, policies, gamma=gamma, progress=True, **options)
    records = results.records()
    if as_json:
        print_json({"env": env_id, "gamma": gamma, **options, "results": records})
    else:
        print(results)
    if out is not None:
        table = write_csv(out / "comparison.csv", records[0], [row.values() for row in records])
        results.plot(out / "comparison.png")
        note(f"Wrote {out / 'comparison.png'} and {table}")
    if any(each.value is None for each in results.values()):
        raise typer.Exit(1)


def _add(policies: dict[str, Any], name: str, policy: Any) -> None:
    if name in policies:
        raise ValueError(f"Two policies would be called {name!r}. Leave one out, or rename a file.")
    policies[name] = policy


def _saved_policy(path: Path) -> Any:
    from sketch_pe.evaluation.storage import load
    from sketch_pe.sources.policies.base import Policy

    loaded = load(path)
    if not isinstance(loaded, Policy):
        raise ValueError(
            f"{path} holds {type(loaded).__name__}, which is not a policy. Give --policy a file "
            "that `sketch-pe lspi` wrote."
        )
    return loaded


def _acting(model: Any, deterministic: bool, statistics: Path | None, env: Any) -> Any:
    """The policy of a model, or of its file."""
    from sketch_pe.sb3 import policy, training

    normaliser = training.load_statistics(statistics, env) if statistics else None
    model = training.load_model(model) if isinstance(model, Path) else model
    return policy(model, deterministic=deterministic, vec_normalize=normaliser)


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
