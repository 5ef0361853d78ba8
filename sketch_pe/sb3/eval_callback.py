"""SB3's `EvalCallback`, with our policies and episodes in place of `evaluate_policy`'s."""

import math
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any, cast

import numpy as np
from stable_baselines3.common import callbacks, vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from sketch_pe.core.files import atomic_write
from sketch_pe.core.seeds import derive_seed, seeded
from sketch_pe.core.statistics import Statistic
from sketch_pe.evaluation.episodic.playing import Turn, play
from sketch_pe.evaluation.request import Request
from sketch_pe.sources.env_kinds import layers, normaliser_of
from sketch_pe.sources.normalisers import moving_normalisers, normalisers_held
from sketch_pe.sources.policies.base import Actor, Batch
from sketch_pe.sources.policies.sb3.acting import ModelPolicy, policy_of
from sketch_pe.sources.policies.sb3.inputs import Inputs, same_space

# The policy does these wrappers' work itself, so episodes can be played beneath them.
PASSED_OVER = (vec_env.VecNormalize, vec_env.VecTransposeImage, vec_env.VecMonitor)
NO_MONITOR = (
    "The evaluation env has no Monitor, so any wrapper that changes rewards or ends episodes "
    "changes the score. Put a Monitor beneath such wrappers."
)

# Each episode's return and length.
Outcomes = tuple[list[float], list[int]]


class EvalCallback(callbacks.EvalCallback):
    """Stable-Baselines3's callback of this name, with the same arguments, files and logger keys.

    Every evaluation plays from the same seeds, which follow from the model's. It also logs a 95%
    interval, as `eval/mean_reward_low` and `eval/mean_reward_high`, and saves any VecNormalize
    statistics beside the best model, where `load` finds them.

    Args:
        eval_env: A Gymnasium env or a VecEnv. It needs no VecNormalize of its own.
        callback_on_new_best, callback_after_eval, n_eval_episodes, eval_freq: As in SB3.
        log_path, best_model_save_path, deterministic, render, verbose, warn: As in SB3.

    Notes:
        Evaluating draws nothing from the generators that training uses. If the evaluation env has a
        `VecNormalize`, that is synchronised, and neither learns nor scales rewards. It is fastest
        in a single env, or in a `DummyVecEnv` under at most `VecNormalize`, `VecMonitor` and
        `VecTransposeImage`. Otherwise, and with render=True, it uses `evaluate_policy`'s loop.

    Example:
        >>> from stable_baselines3 import PPO
        >>> from stable_baselines3.common.monitor import Monitor
        >>> env = Monitor(gym.make("CartPole-v1"))
        >>> callback = spe.sb3.EvalCallback(env, eval_freq=64, verbose=0)
        >>> _ = PPO("MlpPolicy", "CartPole-v1", n_steps=64).learn(64, callback)
        >>> callback.best_mean_reward > 0
        True
    """

    # Drawn once, so that it lasts through several calls of `learn`.
    _seed = 0

    def _init_callback(self) -> None:
        with warnings.catch_warnings():
            # The policy brings its own statistics, and its spaces are checked when it plays.
            warnings.filterwarnings("ignore", "Training and eval env are not of the same type")
            super()._init_callback()
        self._seed = self._seed or derive_seed(self.model.seed, "evaluation") % 2**31
        self._plays_beneath, self._copy_is_true = self._can_play_beneath(), False

    def _on_step(self) -> bool:
        if self.eval_freq <= 0 or self.n_calls % self.eval_freq:
            return True
        returns, lengths = self._evaluate()
        self.last_mean_reward = float(np.mean(returns))
        self._write(returns, lengths)
        self._log(returns, lengths)
        goes_on = True
        if self.last_mean_reward > self.best_mean_reward:
            self._say("New best mean reward!")
            self._save_best()
            self.best_mean_reward = self.last_mean_reward
            if self.callback_on_new_best is not None:
                goes_on = self.callback_on_new_best.on_step()
        return goes_on and self._on_event()

    def _evaluate(self) -> Outcomes:
        trained_under, normaliser = self.model.get_vec_normalize_env(), normaliser_of(self.eval_env)
        if trained_under and normaliser:
            vec_env.sync_envs_normalization(self.training_env, self.eval_env)
        inputs = Inputs(self.model, normaliser or trained_under or False)
        actor: Actor
        # Only the weights change, so one trial of the fast copy against the model is enough.
        if self._copy_is_true:
            actor = ModelPolicy(self.model, self.deterministic, inputs, None)
        else:
            actor = policy_of(self.model, self.deterministic, inputs, None)
            self._copy_is_true = isinstance(actor, ModelPolicy)
        self._is_success_buffer = []
        if self._plays_beneath:
            return self._play_beneath(actor, self._seed)
        shown = (actor.as_trained() or actor) if normaliser else actor
        return self._play_as_sb3(shown, self._seed)

    def _can_play_beneath(self) -> bool:
        *wrappers, core = layers(self.eval_env)
        return (
            type(core) is vec_env.DummyVecEnv
            and all(type(each) in PASSED_OVER for each in wrappers)
            and not any(vars(each).get("results_writer") for each in wrappers)
            # Those of an evaluation env start with no statistics, and must gather them.
            and not (self.render or moving_normalisers(core))
            and same_space(self.model.observation_space, core.observation_space, exactly=True)
            and same_space(self.model.action_space, core.action_space, exactly=True)
        )

    def _play_beneath(self, actor: Actor, seed: int) -> Outcomes:
        """Each env plays its share of the episodes, as in SB3, since they may differ."""
        whole = self.eval_env
        has_monitor = vec_env.is_vecenv_wrapped(whole, vec_env.VecMonitor)
        if self.warn and not (has_monitor or whole.env_is_wrapped(Monitor)[0]):
            warnings.warn(NO_MONITOR, UserWarning, stacklevel=1)
        returns: list[float] = []
        lengths: list[int] = []
        for index, env in enumerate(layers(whole)[-1].envs):
            stop = len(returns) + (self.n_eval_episodes + index) // whole.num_envs
            request = Request(env, episodic=True, seed=seed)
            played = play(env, actor, request, Turn(len(returns), stop, math.inf))
            if played.problem:
                raise ValueError(played.problem.message)
            returns += played.returns.tolist()
            lengths += played.lengths
            flags = (info["is_success"] for info in played.infos if "is_success" in info)
            self._is_success_buffer += map(bool, flags)
        return returns, lengths

    def _play_as_sb3(self, actor: Actor, seed: int) -> Outcomes:
        env = self.eval_env
        env.seed(seed)
        with nullcontext() if moving_normalisers(env) else normalisers_held(env), seeded(seed):
            found = evaluate_policy(
                ActorAsModel(actor.seeded(seed).playing_in(env)),
                env,
                self.n_eval_episodes,
                render=self.render,
                callback=self._log_success_callback,
                return_episode_rewards=True,
                warn=self.warn,
            )
        return cast(Outcomes, found)

    def _write(self, returns: list[float], lengths: list[int]) -> None:
        if self.log_path is None:
            return
        self.evaluations_timesteps.append(self.num_timesteps)
        self.evaluations_results.append(returns)
        self.evaluations_length.append(lengths)
        columns: dict[str, Any] = {
            "timesteps": self.evaluations_timesteps,
            "results": self.evaluations_results,
            "ep_lengths": self.evaluations_length,
        }
        if self._is_success_buffer:
            self.evaluations_successes.append(self._is_success_buffer)
            columns["successes"] = self.evaluations_successes
        np.savez(self.log_path, **columns)

    def _log(self, returns: list[float], lengths: list[int]) -> None:
        mean, length, record = self.last_mean_reward, np.mean(lengths), self.logger.record
        self._say(
            f"Eval num_timesteps={self.num_timesteps}, episode_reward={mean:.2f} +/- "
            f"{np.std(returns):.2f}\nEpisode length: {length:.2f} +/- {np.std(lengths):.2f}"
        )
        record("eval/mean_reward", mean)
        record("eval/mean_ep_length", length)
        if len(returns) > 1:
            low, high = Statistic.of_samples(np.array(returns, float)).interval()
            record("eval/mean_reward_low", low)
            record("eval/mean_reward_high", high)
        if self._is_success_buffer:
            record("eval/success_rate", rate := np.mean(self._is_success_buffer))
            self._say(f"Success rate: {rate:.2%}")
        record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)

    def _save_best(self) -> None:
        if self.best_model_save_path is None:
            return
        folder = Path(self.best_model_save_path)
        with atomic_write(folder / "best_model.zip") as file:
            self.model.save(cast(Any, file))
        statistics = folder / "best_model_vecnormalize.pkl"
        if normaliser := self.model.get_vec_normalize_env() or normaliser_of(self.eval_env):
            normaliser.save(str(statistics))
        else:
            # It would be an earlier run's, whose model has just been replaced.
            statistics.unlink(missing_ok=True)

    def _say(self, text: str) -> None:
        if self.verbose >= 1:
            print(text)


class ActorAsModel:
    """An actor that is playing in a VecEnv, as `evaluate_policy` takes a model."""

    def __init__(self, playing: Actor) -> None:
        self._playing = playing

    def predict(
        self,
        observation: Batch,
        state: Any = None,
        episode_start: Any = None,
        deterministic: Any = True,
    ) -> tuple[Any, None]:
        for slot in np.flatnonzero(episode_start).tolist():
            self._playing.begin(slot)
        if isinstance(observation, dict):
            rows = zip(*observation.values(), strict=True)
            observation = [dict(zip(observation, row, strict=True)) for row in rows]
        return np.asarray(self._playing.act(observation)), None
