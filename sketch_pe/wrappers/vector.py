"""`SketchedEvaluator` for Gymnasium's vector envs, in any autoreset mode."""

from typing import Any

from gymnasium.vector import VectorWrapper

from sketch_pe.core.experience import Experience
from sketch_pe.evaluation.recipe import Recipe
from sketch_pe.sources.vector import VectorRecorder
from sketch_pe.wrappers.reading import Evaluator


class VectorEvaluator(Evaluator, VectorWrapper):
    def __init__(self, env: Any, recipe: Recipe) -> None:
        VectorWrapper.__init__(self, env)
        self._set_up(recipe)
        self._recorder = VectorRecorder(env, recipe.space)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        # Read first, as the env takes the mask out of the options.
        mask = (options or {}).get("reset_mask")
        observations, infos = self.env.reset(seed=seed, options=options)
        self._recorder.begin(observations, mask)
        return observations, infos

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self._recorder.add(result)
        if self._recorder.full:
            self._flush()
        return result

    def close(self, **options: Any) -> None:
        try:
            self._finish()
        finally:
            self.env.close(**options)

    def _drain(self) -> list[Experience]:
        return self._recorder.drain()
