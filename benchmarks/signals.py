"""A thousand signals beside one, and beside a swifttd learner for each; and forgetting.

A timed job is a new learner that checks its input, learns, and gives its weights.
"""

from functools import partial

import numpy as np
import swifttd

import sketch_pe as spe
from benchmarks.harness import Figure, best_times
from benchmarks.workloads import domain, encoded, feed, preset, user_arrays
from sketch_pe.agents import make_agent

SIGNALS, STEPS, PEER_STEPS, LAMBDA, GAMMA = 1000, 50_000, 300, 0.9, 0.99
HALF_LIFE, FORGETFUL = 5000, ("lstd", "lstd-l", "atd-l")


def with_rewards(arrays, rewards):
    return arrays[0], rewards, *arrays[2:]


def learn(name, arrays, **options):
    return feed(make_agent(name, arrays[0].shape[1], seed=0, **options), arrays).weights


def swift(active, rewards, d):
    """Its quickest form: binary features, given as lists that were made beforehand."""
    learners = [
        swifttd.SwiftTDBinaryFeatures(d, LAMBDA, 1e-2, GAMMA, 1e-5, 0.1, 0.999, 1e-3, 1e-10)
        for _ in rewards
    ]
    for learner, own in zip(learners, rewards, strict=True):
        for indices, reward in zip(active, own, strict=True):
            learner.step(indices, reward)


def speed(arrays):
    rewards = np.random.default_rng(0).normal(size=(STEPS, SIGNALS))
    one, many = with_rewards(arrays, rewards[:, 0].copy()), with_rewards(arrays, rewards)
    for work, name, options, limit in [
        ("ATD-L", "atd-l", {}, 30),
        ("ATD-L with η given", "atd-l", {"eta": 1e-4}, 30),
        ("LSTD-L", "lstd-l", {}, 6),
    ]:
        times = best_times(*(partial(learn, name, each, **options) for each in (many, one)))
        all_of_them, alone = 1e6 * np.array(times) / STEPS
        detail = f"{all_of_them:.1f} against {alone:.2f} µs a step"
        work = f"{work}, tiles: {SIGNALS:,} signals over one"
        yield Figure(work, all_of_them / alone, "×", at_most=limit, detail=detail)
    x = arrays[0][:PEER_STEPS]
    active = [np.unique(row).tolist() for row in np.split(x.indices, x.indptr[1:-1])]
    peer = partial(swift, active, rewards[:PEER_STEPS].T.tolist(), x.shape[1])
    times = best_times(partial(learn, "td", many, lambda_=LAMBDA), peer, repeats=2)
    ours, theirs = 1e6 * np.array(times) / (STEPS, PEER_STEPS)
    detail = f"{ours:.1f} against {theirs:,.0f} µs a step"
    yield Figure("TD over a swifttd learner for each", theirs / ours, "×", 300, detail=detail)


def forgetting(car, features):
    """Errors are against rollouts, and are averaged over three runs."""
    rollouts = spe.true_values(car, seed=9)
    truth = 2 * rollouts.values
    probes, doubling = features(rollouts.observations), np.repeat([1.0, 2.0], 10 * HALF_LIFE)
    runs = [user_arrays(encoded(car, features, 20 * HALF_LIFE, seed)) for seed in range(3)]

    def error(name, scale, **options):
        weights = [learn(name, with_rewards(run, scale * run[1]), **options) for run in runs]
        return np.sqrt(np.mean((probes @ np.transpose(weights) - truth[:, None]) ** 2))

    for name in FORGETFUL:
        after, always = (error(name, scale, half_life=HALF_LIFE) for scale in (doubling, 2.0))
        detail = f"RMSE {after:.1f} and {always:.1f}; {error(name, doubling):.1f} with no half-life"
        work = f"{name}: error ten half-lives after rewards double, over always doubled"
        yield Figure(work, after / always, "×", at_most=1.5, detail=detail)
    for name in FORGETFUL:
        agent = make_agent(name, features.n_features, seed=0, half_life=HALF_LIFE)
        for _ in range(10**7 // len(doubling)):
            feed(agent, runs[0])
        late = np.sqrt(np.mean((2 * agent.predict(probes) - truth) ** 2))
        work = f"{name}: error after 10⁷ steps, over that after 10⁵"
        yield Figure(work, late / error(name, 2.0, half_life=HALF_LIFE), "×")


def figures():
    car = domain("MountainCar")
    features = preset(car, "tiles")
    yield from speed(user_arrays(encoded(car, features, STEPS)))
    yield from forgetting(car, features)
