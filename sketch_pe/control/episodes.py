"""Test episodes, which say what a policy earns in the real env."""

from sketch_pe.core.progress import progress_bar
from sketch_pe.core.seeds import derive_seed, env_seed
from sketch_pe.envs.base import Env
from sketch_pe.sources.policies.base import Policy
from sketch_pe.sources.recorder import as_reward


class Episodes:
    """Every policy meets the same seeds, so that luck touches them alike. None is run twice."""

    def __init__(self, env: Env, n_rollouts: int, horizon: int, seed: int | None) -> None:
        self._env, self._horizon, self._seed = env, horizon, derive_seed(seed, "test episodes")
        self.n_rollouts, self.steps = n_rollouts, 0
        self.returns: dict[Policy, float] = {}

    def test(self, policies: list[Policy], progress: bool = False) -> None:
        """Put each one's mean undiscounted return in `returns`."""
        with progress_bar("Testing", len(policies), progress) as advance:
            for policy in policies:
                if policy not in self.returns:
                    total = sum(self._play(policy, index) for index in range(self.n_rollouts))
                    self.returns[policy] = total / self.n_rollouts
                advance(1)

    def _play(self, policy: Policy, index: int) -> float:
        observation, _ = self._env.reset(seed=env_seed(self._seed, index))
        total = 0.0
        for _ in range(self._horizon):
            observation, reward, terminated, truncated, _ = self._env.step(policy(observation))
            total += as_reward(reward)
            self.steps += 1
            if terminated or truncated:
                break
        return total
