"""Test episodes, which say what a policy earns in the real env."""

import numpy as np

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.seeds import derive_seed, env_seed, seeded
from sketch_pe.envs.base import Env
from sketch_pe.sources.normalisers import normalisers_held
from sketch_pe.sources.policies.fitted import GreedyPolicy
from sketch_pe.sources.rollout import rollout


class TrialEpisodes:
    """Every policy meets the same seeds, so that luck touches them alike. None is run twice.

    Attributes:
        returns: Each tested policy's mean undiscounted return.
        predicted_and_earned: For each of its episodes, Q at the start, and the discounted return.
    """

    def __init__(
        self, env: Env, n_rollouts: int, horizon: int, gamma: float, seed: int | None
    ) -> None:
        self._env, self._horizon, self._seed = env, horizon, derive_seed(seed, "test episodes")
        self.n_rollouts, self.gamma, self.steps = n_rollouts, gamma, 0
        self._streams = seeded(self._seed)
        self.returns: dict[GreedyPolicy, float] = {}
        self.predicted_and_earned: dict[GreedyPolicy, Matrix] = {}

    def test(self, policies: list[GreedyPolicy], progress: bool = False) -> None:
        with (
            progress_bar("Testing", len(policies), progress) as advance,
            normalisers_held(self._env),
            self._streams,
        ):
            for policy in policies:
                if policy not in self.returns:
                    played = np.array([self._play(policy, at) for at in range(self.n_rollouts)])
                    self.returns[policy] = float(played[:, 0].mean())
                    self.predicted_and_earned[policy] = played[:, 1:]
                advance(1)

    def _play(self, policy: GreedyPolicy, index: int) -> tuple[float, float, float]:
        self._streams.reseed(derive_seed(self._seed, "noise", index))
        start, _ = self._env.reset(seed=env_seed(self._seed, index))
        predicted = policy.q_values([start]).max()
        run = rollout(self._env, policy.act_one, start, self._horizon)
        self.steps += run.length
        # Q stands in for what would follow a cut.
        weight = 0.0 if run.terminated else self.gamma**run.length
        beyond = weight and weight * policy.q_values([run.observation]).max()
        return run.discounted(), predicted, run.discounted(self.gamma) + beyond
