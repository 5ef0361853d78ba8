"""`SketchedEvaluator` for SB3's VecEnvs. Imported only once such an env is at hand."""

from functools import partial
from typing import Any

from stable_baselines3.common.vec_env import VecEnvWrapper

from sketch_pe.evaluation.request import Request
from sketch_pe.sources.env_kinds import normaliser_of
from sketch_pe.sources.vector import VectorRecorder
from sketch_pe.wrappers.reading import Evaluator


class VecEnvEvaluator(Evaluator, VecEnvWrapper):
    def __init__(self, env: Any, request: Request) -> None:
        if normaliser_of(env) is not None:
            raise ValueError(
                "VecNormalize keeps changing the scale of rewards and observations, so values "
                "learned above it mean nothing. Wrap below it: "
                "VecNormalize(SketchedEvaluator(venv, gamma=...))."
            )
        VecEnvWrapper.__init__(self, env)
        self._set_up(request, partial(VectorRecorder, env), env.num_envs)
        self._actions = None

    def reset(self) -> Any:
        observations = self.venv.reset()
        self._recorder.begin(observations)
        return observations

    def step_async(self, actions: Any) -> None:
        self._actions = actions
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        return self._record(self.venv.step_wait, self._actions)
