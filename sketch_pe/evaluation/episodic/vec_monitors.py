"""What `monitors` does, for a VecEnv, whose Monitors may be in other processes."""

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecMonitor, is_vecenv_wrapped
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sketch_pe.evaluation.episodic.monitors import GAME_OVER, Game


def vec_as_monitored(env: VecEnv) -> VecEnv:
    """`env` itself, unless there are wrappers above its Monitors."""
    if is_vecenv_wrapped(env, VecMonitor) or not all(env.env_is_wrapped(Monitor)):
        return env
    is_outermost = env is env.unwrapped and {*env.env_method("class_name")} == {"Monitor"}
    return env if is_outermost else VecMonitored(env)


class VecMonitored(VecEnvWrapper):
    """Pays the Monitors' rewards, and hides each end after which a Monitor was not reset."""

    def reset(self) -> VecEnvObs:
        self.venv.env_method("set_wrapper_attr", GAME_OVER, True, force=False)
        self._games = [Game() for _ in range(self.num_envs)]
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        observations, given, dones, infos = self.venv.step_wait()
        rewards, dones = np.array(given, float), dones.copy()
        for at, so_far in enumerate(self.venv.get_attr("rewards")):
            game, info = self._games[at], infos[at] if dones[at] else {}
            goes_on = len(so_far) > game.length and not info.get("TimeLimit.truncated")
            if goes_on or "episode" in info:
                rewards[at], dones[at] = game.pay(so_far, info), "episode" in info
            if dones[at]:
                self._games[at] = Game()
        return observations, rewards, dones, infos
