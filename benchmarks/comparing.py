"""`compare(episodic=True)` on eight checkpoints in each of four envs.

The true return of a checkpoint is the mean of its 1,000 plain episodes in `episode_bank`. To afford
hundreds of comparisons, a comparison's episodes are drawn from that bank with replacement, the same
draw for every checkpoint, as shared seeds would give. They pass through the library's own race,
means and ranking, so only the stepping of the env is replaced. The rows marked "live", and
the timings, call `compare` itself on new episodes.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import geometric_mean

import gymnasium as gym
import numpy as np

import sketch_pe as spe
from benchmarks.episode_bank import ENVS, EPISODES, Bank, bank
from benchmarks.harness import Figure, best_times
from sketch_pe.evaluation.comparison.race import Budget, Runner, race, scores_of
from sketch_pe.evaluation.comparison.ranking import Ranking
from sketch_pe.evaluation.episodic.playing import Played, Turn
from sketch_pe.sources.episodes import LEAST_EPISODES

STEPS, SEEDS, MOST_DRAWS = 10_000, 400, 2_000
EIGHT = range(8)
# The rival's episodes of each checkpoint. The target is for `evaluate_policy`'s default, 10.
RIVAL_EPISODES = (5, 10)
BUDGETS = {
    "n_rollouts": [{"steps": math.inf, "most": most} for most in (2, 3, 5, 8, 12)],
    "steps": [{"steps": steps} for steps in (400, 1_200, 2_500, 5_000, 10_000)],
}
# Of so many beginnings, ranked from the most misleading, each stratum gets so many races.
BEGINNINGS, STRATA, RACES = 200_000, (0, 100, 500, 2_500, 12_000, 50_000, 200_000), 80


def drawn(seed: int, rows: int = 1) -> np.ndarray:
    """The bank's episodes that stand for one comparison's seeds."""
    return np.random.default_rng(seed).integers(EPISODES, size=(rows, MOST_DRAWS))


def replay(
    episodes: Bank,
    rows: Sequence[int],
    draws: np.ndarray,
    steps: float = STEPS,
    most: float = math.inf,
    early_stop: bool = False,
) -> dict[str, Runner]:
    """A race between the checkpoints in `rows`, which share `draws` or have a row of it each."""

    def play(place: int, turn: Turn) -> Played:
        chosen = draws[place % len(draws), turn.first : int(min(turn.stop, MOST_DRAWS))]
        ends = np.cumsum(episodes.lengths[rows[place], chosen])
        n = max(np.searchsorted(ends, turn.steps, "right"), LEAST_EPISODES - turn.first)
        used = ends[-1] if n == len(ends) else max(turn.steps, ends[n - 1] if n else 0)
        return Played(episodes.returns[rows[place], chosen[:n]], int(used))

    def play_all(turns: Mapping[str, Turn]) -> dict[str, Played]:
        return {name: play(int(name), turn) for name, turn in turns.items()}

    return race(play_all, [*map(str, range(len(rows)))], Budget(steps, most), early_stop)


def accuracy(env_id: str, episodes: Bank) -> Iterator[Figure]:
    truth, held, differences, errors = episodes.returns.mean(axis=1), [], [], []
    for seed in range(SEEDS):
        runners = replay(episodes, EIGHT, drawn(seed))
        results = [each.result for each in scores_of(runners).values()]
        means = [each.statistic for each in results]
        low, high = np.transpose([each.interval for each in results])
        held.append((low <= truth) & (truth <= high))
        low, high = np.transpose([(b - a).interval() for a, b in pairwise(means)])
        differences.append((low <= np.diff(truth)) & (np.diff(truth) <= high))
        errors.append(
            [[each.value for each in results], [each.monte_carlo for each in results]] - truth
        )
    each = 100 * np.mean(held, axis=0)
    detail = f"{each.min():.0f} to {each.max():.0f}% by checkpoint"
    detail += f"; for differences {np.mean(differences):.1%}"
    yield Figure(f"{env_id}: intervals that hold", each.mean(), "%", 90, 98, detail)
    ours, plain = np.sqrt(np.mean(np.square(errors), axis=0))
    detail = f"the worst checkpoint; the best {min(ours / plain):.2f}"
    yield Figure(
        f"{env_id}: RMSE over the plain mean's", max(ours / plain), "×", None, 1.05, detail
    )


def false_verdicts(banks: Mapping[str, Bank], n: int, early_stop: bool) -> Figure:
    """Copies of one checkpoint that share nothing, since shared noise would make them identical."""
    rates = []
    for episodes in banks.values():
        wrong = []
        for seed in range(SEEDS if n > 2 else 4 * SEEDS):
            runners = replay(episodes, [seed % 8] * n, drawn(seed, n), early_stop=early_stop)
            wrong.append(Ranking.of(scores_of(runners)).apart.any())
        rates.append(100 * np.mean(wrong))
    work = f"{n} equal policies{', with early stopping' * early_stop}: any called different"
    detail = "the worst env, of " + ", ".join(f"{rate:.1f}" for rate in rates)
    return Figure(work, max(rates), "%", at_most=6, detail=detail)


def rival(episodes: Bank, n: int) -> tuple[float, float]:
    """The regret and the steps of taking the highest mean of `n` unpaired episodes each."""
    rng, truth = np.random.default_rng(0), episodes.returns.mean(axis=1)
    means = [rng.choice(row, (200_000, n)).mean(axis=1) for row in episodes.returns]
    regret = truth.max() - truth[np.argmax(means, axis=0)].mean()
    return regret, n * episodes.lengths.mean(axis=1).sum()


def stratified(episodes: Bank) -> list[tuple[np.ndarray, float]]:
    """Draws with their weights. Wrong picks are rare, so those that invite one are oversampled."""
    rng, best = np.random.default_rng(0), episodes.returns.mean(axis=1).argmax()
    beginnings = rng.integers(EPISODES, size=(BEGINNINGS, 10))
    running = [
        (row[beginnings].cumsum(axis=1) / np.arange(1, 11))[:, [2, 4, 9]]
        for row in episodes.returns
    ]
    lead = running.pop(best) - np.max(running, axis=0)
    ranked, sample = beginnings[np.argsort(lead.sum(axis=1))], []
    for start, stop in pairwise(STRATA):
        for index in rng.choice(np.arange(start, stop), RACES, replace=False):
            draws = np.append(ranked[index], drawn(index)[0, 10:])[None]
            sample.append((draws, (stop - start) / BEGINNINGS / RACES))
    return sample


def picking(episodes: Bank, sample: list, **budget: float) -> np.ndarray:
    """The regret and the steps of `best` under early stopping."""
    truth, total = episodes.returns.mean(axis=1), np.zeros(2)
    for draws, weight in sample:
        runners = replay(episodes, EIGHT, draws, early_stop=True, **budget)
        scores = scores_of(runners)
        best = max(scores, key=lambda name: (not scores[name].beaten_by, scores[name].result.value))
        steps = sum(each.steps for each in runners.values())
        total += weight * np.array([truth.max() - truth[int(best)], steps])
    return total


def steps_for(regret: float, curve: np.ndarray) -> float:
    """Where a curve of regrets and steps first gets down to `regret`, between its points."""
    reached = np.flatnonzero(curve[:, 0] <= regret)
    if not len(reached):
        return math.inf
    (above, before), (below, after) = curve[max(reached[0] - 1, 0)], curve[reached[0]]
    if above == below or not below:
        return after
    return before + (after - before) * math.log(above / regret) / math.log(above / below)


def savings(banks: Mapping[str, Bank]) -> Iterator[Figure]:
    samples = {env_id: stratified(episodes) for env_id, episodes in banks.items()}
    rivals = {n: [rival(episodes, n) for episodes in banks.values()] for n in RIVAL_EPISODES}
    for option, budgets in BUDGETS.items():
        curves = [
            np.array([picking(episodes, samples[env_id], **budget) for budget in budgets])
            for env_id, episodes in banks.items()
        ]
        for n, theirs in rivals.items():
            pairs = zip(theirs, curves, strict=True)
            ratios = [steps_for(regret, curve) / steps for (regret, steps), curve in pairs]
            detail = ", ".join(f"{ratio:.2f}" for ratio in ratios)
            detail += "; regrets " + ", ".join(f"{regret:.2g}" for regret, _ in theirs)
            work = (
                f"Steps for the regret of {n} unpaired episodes each, with a budget of `{option}`"
            )
            yield Figure(work, geometric_mean(ratios), "×", None, 0.5 if n == 10 else None, detail)


def live(banks: Mapping[str, Bank], seeds: int = 5) -> Figure:
    """A check on the replay. The bank's own error counts against it."""
    from benchmarks.trained import checkpoints

    held = []
    for env_id, episodes in banks.items():
        policies = {str(place): each for place, each in enumerate(checkpoints(env_id))}
        for seed in range(seeds):
            results = spe.compare(gym.make(env_id), policies, episodic=True, steps=4_000, seed=seed)
            for result, truth in zip(results.values(), episodes.returns.mean(axis=1), strict=True):
                held.append(result.interval[0] <= truth <= result.interval[1])
    detail = f"{sum(held)} of {len(held)}"
    return Figure("Live, 4,000 steps: intervals that hold", 100 * np.mean(held), "%", detail=detail)


def speed(env_id: str, n: int = 10) -> Figure:
    """The last checkpoint, sampling. Episodes vary in length, so this compares step for step."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    from benchmarks.trained import CHECKPOINTS, trained
    from sketch_pe import sb3

    model, normaliser = trained(env_id, CHECKPOINTS[env_id][-1])
    their_env, env, steps = normaliser or make_vec_env(env_id), gym.make(env_id), [0, 0]
    their_env.training = their_env.norm_reward = False

    def ours() -> None:
        policies = {"ppo": sb3.policy(model, vec_normalize=normaliser)}
        steps[0] = spe.compare(env, policies, episodic=True, n_rollouts=n, seed=0)["ppo"].steps

    def theirs() -> None:
        model.set_random_seed(0)
        their_env.seed(0)
        options = {"deterministic": False, "return_episode_rewards": True}
        steps[1] = sum(evaluate_policy(model, their_env, n, **options)[1])

    mine, other = 1e6 * np.array(best_times(ours, theirs, repeats=2)) / steps
    detail = f"{mine:.1f} against {other:.0f} µs a step, over {n} episodes"
    target = 20 if env_id == "CartPole-v1" else None
    return Figure(
        f"{env_id}: speed beside `evaluate_policy`", other / mine, "×", target, None, detail
    )


def figures() -> Iterator[Figure]:
    banks = {env_id: bank(env_id) for env_id in ENVS}
    for env_id, episodes in banks.items():
        yield from accuracy(env_id, episodes)
    yield live(banks)
    for n in 2, 8:
        for early_stop in False, True:
            yield false_verdicts(banks, n, early_stop)
    yield from savings(banks)
    yield from map(speed, ENVS)
