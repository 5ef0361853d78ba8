"""Test episodes, which say what a policy earns in the real env."""

import numpy as np

from sketch_pe.core.arrays import Matrix
from sketch_pe.core.progress import progress_bar
from sketch_pe.core.seeds import derive_seed, env_seed
from sketch_pe.envs.base import Env
from sketch_pe.sources.normalisers import normalisers_held
from sketch_pe.sources.policies.fitted import GreedyPolicy
from sketch_pe.sources.recorder import as_reward


class Episodes:
    """Every policy meets the same seeds, so that luck touches them alike. None is run twice.

    Attributes:
        returns: Each tested policy's mean undiscounted return.
        promised_and_earned: For each of its episodes, Q at the start, and the discounted return.
    """

    def __init__(
        self, env: Env, n_rollouts: int, horizon: int, gamma: float, seed: int | None
    ) -> None:
        self._env, self._horizon, self._seed = env, horizon, derive_seed(seed, "test episodes")
        self.n_rollouts, self.gamma, self.steps = n_rollouts, gamma, 0
        self.returns: dict[GreedyPolicy, float] = {}
        self.promised_and_earned: dict[GreedyPolicy, Matrix] = {}

    def test(self, policies: list[GreedyPolicy], progress: bool = False) -> None:
        with (
            progress_bar("Testing", len(policies), progress) as advance,
            normalisers_held(self._env),
        ):
            for policy in policies:
                if policy not in self.returns:
                    played = np.array([self._play(policy, at) for at in range(self.n_rollouts)])
                    self.returns[policy] = float(played[:, 0].mean())
                    self.promised_and_earned[policy] = played[:, 1:]
                advance(1)

    def _play(self, policy: GreedyPolicy, index: int) -> tuple[float, float, float]:
        observation, _ = self._env.reset(seed=env_seed(self._seed, index))
        promised, total, earned, weight = policy.q_values([observation]).max(), 0.0, 0.0, 1.0
        for _ in range(self._horizon):
            observation, reward, terminated, truncated, _ = self._env.step(policy(observation))
            total += (paid := as_reward(reward))
            earned, weight = earned + weight * paid, weight * self.gamma * (not terminated)
            self.steps += 1
            if terminated or truncated:
                break
        # Q stands in for what would follow a cut.
        return total, promised, earned + (weight and weight * policy.q_values([observation]).max())
