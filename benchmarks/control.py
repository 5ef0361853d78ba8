"""LSPI against published and closed-form results. It takes minutes, and redraws a picture."""

import functools
import math
import time
from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym
import numba
import numpy as np
from scipy.linalg import solve_discrete_are

import sketch_pe as spe
from benchmarks.harness import Figure
from sketch_pe.control.episodes import TrialEpisodes
from sketch_pe.control.exploring import Explorer
from sketch_pe.control.greedy import iterate
from sketch_pe.control.lstdq import Blocks, NamedLearner, Samples
from sketch_pe.control.samples import encode, following_actions, gather
from sketch_pe.core.plotting import colour, new_figure, save_figure
from sketch_pe.envs.pendulum import InvertedPendulum
from sketch_pe.evaluation.request import Request
from sketch_pe.features.inputs import moments
from sketch_pe.features.random_fourier import default_length_scale
from sketch_pe.sources.collect import collect

PICTURE = Path(__file__).parent.parent / "docs" / "images" / "pendulum.png"


def seeds(n, first=100):
    return range(first, first + n)


def lyapunov_error(agent, steps, seed):
    """The relative error of the P that `agent` learns for LQR's behaviour policy."""
    env = gym.make("sketch_pe/LQR-v0")
    core = env.unwrapped
    features = spe.Quadratic(env.observation_space, offset=core.gamma / (1 - core.gamma))
    options = {"xi": 1e6} | ({"lambda_": 0} if agent == "lstd" else {})
    result = spe.evaluate(
        env, steps=steps, agent=agent, agent_kwargs=options, features=features, seed=seed
    )
    exact = core.cost_matrix(core.gain, core.gamma)
    return np.linalg.norm(-features.matrix(result.agent.weights) - exact) / np.linalg.norm(exact)


def excess_cost(env, policy):
    """How far the cost from the start is above the Riccati optimum, as a share of it."""
    core = env.unwrapped
    best = solve_discrete_are(core.gamma**0.5 * core.A, core.B, core.Q, core.R / core.gamma)
    return np.trace(core.cost_matrix(policy.gain, core.gamma)) / np.trace(best) - 1


def regulator() -> Iterator[Figure]:
    sizes = [1_000, 10_000, 100_000]
    for agent, target in ("lstd", {"at_most": 2}), ("brm", {"at_least": 40, "at_most": 60}):
        errors = 100 * np.array([[lyapunov_error(agent, n, s) for s in seeds(40)] for n in sizes])
        means = errors.mean(axis=1)
        detail = (
            f"{means[0]:.3g}% at 1,000, {means[1]:.3g}% at 10,000; worst {errors[2].max():.3g}%"
        )
        yield Figure(
            f"LQR: {agent}'s error in P, 100,000 steps", means[2], "%", **target, detail=detail
        )
        if agent == "lstd":
            slope = np.polyfit(np.log(sizes), np.log(means), 1)[0]
            yield Figure("LQR: its slope in log T", slope, "", at_least=-0.6, at_most=-0.4)
    env = gym.make("sketch_pe/LQR-v0")
    excess = [100 * excess_cost(env, spe.lspi(env, seed=seed).policy) for seed in seeds(40)]
    detail = f"worst of 40 seeds {max(excess):.2g}%"
    yield Figure(
        "LQR: LSPI's cost above the optimum", np.mean(excess), "%", at_most=0.5, detail=detail
    )


# The steps, and the published policy. Either action will do at a dot.
CHAINS = {
    4: (50, "RRLL"),
    20: (5_000, "L" * 10 + "R" * 10),
    50: (10_000, "R" * 9 + "." + "L" * 15 + "R" * 15 + "." + "L" * 9),
}


def chain_mistakes(n_states, seed):
    """The number of states in which LSPI departs from the published policy."""
    env = gym.make("sketch_pe/ChainWalk-v0", n_states=n_states, max_episode_steps=-1)
    steps, published = CHAINS[n_states]
    features = {4: spe.Polynomial(env.observation_space), 20: "polynomial", 50: "rbf"}[n_states]
    result = spe.lspi(env, steps=steps, features=features, n_rollouts=0, seed=seed)
    found = ["LR"[action] for action in result.policy.actions(range(n_states))]
    return sum(wanted not in (".", action) for wanted, action in zip(published, found, strict=True))


def chains() -> Iterator[Figure]:
    for n_states in CHAINS:
        mistakes = np.array([chain_mistakes(n_states, seed) for seed in seeds(200)])
        detail = f"{np.mean(mistakes <= 2):.0%} within two states" if n_states > 4 else ""
        work = f"Chain of {n_states}: share of 200 seeds that find the policy"
        yield Figure(work, 100 * np.mean(mistakes == 0), "%", detail=detail)


_start, _advance = InvertedPendulum.start, InvertedPendulum.advance


@numba.njit
def balanced_steps(weights, n_episodes, rng):
    """The mean length of test episodes cut at 3,000 steps, compiled for speed."""
    state, action, nothing, total = np.empty(2), np.empty(1), np.empty(0), 0
    for _ in range(n_episodes):
        _start(state, nothing, rng)
        for _ in range(3_000):
            left, rest, right = weights[9]
            for i in range(9):
                angle, speed = state[0] - (i // 3 - 1) * math.pi / 4, state[1] - (i % 3 - 1)
                bump = math.exp(-(angle**2 + speed**2) / 2)
                left += bump * weights[i, 0]
                rest += bump * weights[i, 1]
                right += bump * weights[i, 2]
            action[0] = 0 if left >= max(rest, right) else 1 if rest >= right else 2
            total += 1
            if _advance(state, action, nothing, rng)[1]:
                break
    return total / n_episodes


def pendulum_policy(n_episodes, seed):
    """Plain LSPI on exactly this many random episodes, whose steps a first run counts."""
    env = gym.make("sketch_pe/InvertedPendulum-v0")
    most = 30 * n_episodes
    falls = next(collect(env, steps=most, seed=seed, chunk_steps=most)).terminated
    steps = np.flatnonzero(falls)[n_episodes - 1] + 1
    return spe.lspi(env, steps=steps, n_rollouts=0, seed=seed).policy


def pendulum() -> Iterator[Figure]:
    sizes, rng = [25, 50, 100, 200, 400, 600, 800, 1_000], np.random.default_rng(0)
    steps = np.array(
        [
            [balanced_steps(pendulum_policy(n, s).weights, 50, rng) for s in seeds(100)]
            for n in sizes
        ]
    )
    means, half_width = steps.mean(axis=1), 1.96 * steps.std(axis=1, ddof=1) / 10
    figure, (panel,) = new_figure(size=(6.0, 3.6))
    panel.fill_between(
        sizes, means - half_width, means + half_width, color="#DDDDDD", label="95% interval"
    )
    panel.plot(sizes, means, "o-", color=colour("lstd"), markersize=4, label="Mean of 100 repeats")
    panel.plot(1_000, 2_850, "*", color=colour("atd-l"), markersize=11, label="Lagoudakis and Parr")
    panel.set(xlabel="Random training episodes", ylabel="Steps balanced, of 3,000", ylim=(0, 3_100))
    panel.legend(frameon=False, loc="lower right")
    save_figure(figure, PICTURE)
    detail = f"± {half_width[-1]:.0f}; " + ", ".join(
        f"{n}: {m:.0f}" for n, m in zip(sizes, means, strict=True)
    )
    yield Figure(
        "Pendulum: steps balanced, 1,000 episodes", means[-1], "", at_least=2_700, detail=detail
    )


def fresh_return(env, policy, n_episodes):
    """On seeds that LSPI's own test episodes never meet."""
    episodes = TrialEpisodes(env, n_episodes, env.spec.max_episode_steps, 0.99, seed=0)
    episodes.test([policy])
    return episodes.returns[policy]


# The mean return that nine seeds in ten must reach, and the episodes that measure it.
TARGETS = {
    "CartPole-v1": (475, 50),
    "Taxi-v4": (7, 500),
    "MountainCar-v0": (-115, 100),
    "sketch_pe/PuddleWorld-v0": (-35, 1_000),
    "Acrobot-v1": (-100, 50),
}


def with_defaults(env_id) -> Iterator[Figure]:
    env, (target, n_episodes), outcomes = gym.make(env_id), TARGETS[env_id], []
    # The defaults were chosen on these envs, with seeds below 200.
    for seed in seeds(10, first=200):
        start = time.process_time()
        policy = spe.lspi(env, gamma=0.99, seed=seed).policy
        outcomes.append((time.process_time() - start, fresh_return(env, policy, n_episodes)))
    seconds, returns = np.array(outcomes).T
    detail = (
        f"mean {returns.mean():.4g}, from {returns.min():.4g} to {returns.max():.4g}; "
        f"{np.median(seconds):.1f} s a run, and {seconds.max():.1f} s at most"
    )
    work = f"{env_id}: seeds of 10 that reach {target}"
    yield Figure(work, np.sum(returns >= target), "", at_least=9, detail=detail)


def defaults() -> Iterator[Figure]:
    for env_id in TARGETS:
        yield from with_defaults(env_id)


@functools.lru_cache(maxsize=3)
def _shared_steps(env_id, seed):
    env = gym.make(env_id)
    return gather(env, Explorer(env.action_space), 100_000, seed, lambda _: None)


def _one_learner(env_id, named, agent, options, seed):
    """The last policy's return, the CPU time after collecting, and whether it converged."""
    env, run = gym.make(env_id), _shared_steps(env_id, seed)
    request = Request(env, gamma=0.99, features=named, seed=seed)
    if named:
        features, xi = request.feature_map(run.observations), None
    else:
        space = env.observation_space
        options_of_map = moments(space, run.observations) | {"seed": request.features_seed}
        length, xi = 5 * default_length_scale(space), 0.3
        features = spe.RandomFourier(space, n_features=128, length_scale=length, **options_of_map)
    solver, start = NamedLearner(agent, options, seed).with_xi(xi), time.process_time()
    rows = encode(features, run.observations)
    samples = Samples(rows, run.source, run.actions, run.reward, run.discount(0.99), Blocks(3))
    weights, status, _ = iterate(samples, solver, following_actions(run, run.actions), 20)
    seconds = time.process_time() - start
    policy = spe.GreedyPolicy(features, weights[-1], np.ones(3, bool), 0)
    return fresh_return(env, policy, 20), seconds, status == "converged"


def sketched() -> Iterator[Figure]:
    learners = [("lstd", {}), *(("lstd-l", {"k": k}) for k in (25, 50, 200)), ("lstd-krylov", {})]
    for env_id, named in ("Acrobot-v1", None), ("MountainCar-v0", "tiles"):
        for agent, options in learners[: None if named else -1]:
            outcomes = [_one_learner(env_id, named, agent, options, seed) for seed in seeds(3)]
            returns, seconds, converged = np.array(outcomes).T
            detail = (
                f"{seconds.mean():.2f} s; {converged.sum():.0f} of 3 converged; {returns.round(0)}"
            )
            work = f"{env_id}, {named or 'random Fourier'}: {agent} {options or ''}"
            yield Figure(work, returns.mean(), "", detail=detail)


def figures() -> Iterator[Figure]:
    for part in regulator, chains, pendulum, defaults, sketched:
        yield from part()
