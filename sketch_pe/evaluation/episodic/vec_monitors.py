"""What `monitors` does, for a VecEnv, whose Monitors may be in other processes."""

import math

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecMonitor, is_vecenv_wrapped
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sketch_pe.evaluation.episodic.monitors import GAME_OVER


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
        self._lengths, self._paid = [0] * self.num_envs, [0.0] * self.num_envs
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        observations, given, dones, infos = self.venv.step_wait()
        rewards, dones = np.array(given, float), dones.copy()
        for at, game in enumerate(self.venv.get_attr("rewards")):
            length, info = self._lengths[at], infos[at]
            if dones[at] and "episode" in info:
                rewards[at] = info["episode"]["r"] - self._paid[at]
            elif len(game) > length and not (dones[at] and info.get("TimeLimit.truncated")):
                rewards[at], dones[at] = math.fsum(game[length:]), False
            self._lengths[at] = 0 if dones[at] else len(game)
            self._paid[at] = 0.0 if dones[at] else self._paid[at] + rewards[at]
        return observations, rewards, dones, infos
