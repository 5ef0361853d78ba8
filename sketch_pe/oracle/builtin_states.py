"""True values of a built-in env's states: by formula, from its table, or by compiled rollouts."""

import dataclasses
from contextlib import suppress
from typing import cast

import gymnasium as gym
import numpy as np

from sketch_pe.core.arrays import Indices, Matrix
from sketch_pe.core.pickling import CannotCopy, copy_of
from sketch_pe.core.seeds import EnvSeed
from sketch_pe.envs import builtin, plain_builtin
from sketch_pe.envs.base import Env, ValueFunction
from sketch_pe.envs.chain_walk import ChainWalk
from sketch_pe.envs.simulation import Model
from sketch_pe.oracle.compiled import CompiledJob, cached_roll_out, roll_out
from sketch_pe.oracle.recorders import is_passive
from sketch_pe.oracle.rollouts import RolloutSettings
from sketch_pe.oracle.selection import THINNING, StateSelection
from sketch_pe.oracle.tabular import shown_model
from sketch_pe.oracle.truth import TrueValues
from sketch_pe.sources.collect import collect
from sketch_pe.sources.policies.base import Actor
from sketch_pe.sources.policies.behaviour import BehaviourPolicy

# An episodic rollout runs to the time limit, which no discount shortens.
N_ROLLOUTS, N_EPISODIC_ROLLOUTS = 1_000, 100


@dataclasses.dataclass
class BuiltinStates:
    """States of a built-in env, the steps that their episodes had taken, and those left."""

    env: Env
    points: Matrix
    ages: Indices
    steps_left: Indices | None
    settings: RolloutSettings

    @property
    def observations(self) -> Matrix | Indices:
        is_box = self.env.observation_space.shape
        return self.points if is_box else self.points[:, 0].astype(np.int64)

    def exact(self, formula: ValueFunction) -> TrueValues:
        return self.settings.exact(self.observations, self.ages, formula(self.points))

    def solved(self, actor: Actor) -> TrueValues | None:
        if type(self.env) is not ChainWalk or not (chain := shown_model(self.env, actor)):
            return None
        states = self.observations.astype(np.int64)
        values = chain.values(states, self.settings.gamma, self.steps_left)
        return None if values is None else self.settings.exact(states, self.ages, values)

    def compiled(self, model: Model, n_rollouts: int | None, *, cached: bool) -> TrueValues:
        (action_size,) = self.env.action_space.shape or (1,)
        n_rollouts = n_rollouts or (N_EPISODIC_ROLLOUTS if self.settings.episodic else N_ROLLOUTS)
        job = CompiledJob(model, action_size, self.points, self.steps_left, n_rollouts)
        summary = (cached_roll_out if cached else roll_out)(job, self.settings)
        return self.settings.truth(self.observations, self.ages, summary, "compiled")


def plain_copy(layers: list[Env]) -> Env | None:
    """A copy of a built-in env, if nothing around it changes its values."""
    if plain_builtin(layers[-1]) and all(map(is_passive, layers[:-1])):
        with suppress(CannotCopy):
            return cast(Env, copy_of(layers[-1]))
    return None


def exact_formula(env: Env, policy: Actor, gamma: float) -> ValueFunction | None:
    core = builtin(env)
    assert core is not None
    if type(policy) is BehaviourPolicy and policy.suits(env):
        own = policy.core
        if own.epsilon == core.epsilon and np.array_equal(
            own.policy_parameters, core.policy_parameters
        ):
            return core.exact_values(None, gamma)
    return core.exact_values(policy.unwrapped, gamma)


def picked_states(
    env: Env, policy: Actor, selection: StateSelection, limit: int | None, seed: int
) -> tuple[Matrix, Indices]:
    """The states, and the steps that their episodes had taken."""
    ages = np.zeros(selection.n_states, np.int64)
    if selection.states is not None:
        return selection.states, ages
    if selection.starts:
        picked = [env.reset(seed=EnvSeed(each))[0] for each, _ in selection.resets(seed)]
    else:
        timed = gym.wrappers.TimeLimit(env, limit) if limit else env
        picked, visits, done = [], selection.visits(seed), 0
        for chunk in collect(timed, policy, steps=THINNING * selection.n_states, seed=seed):
            start, stop = np.searchsorted(visits, [done, done + chunk.steps])
            picked.extend(chunk.observations[chunk.source[visits[start:stop] - done]])
            ages[start:stop] = chunk.age[visits[start:stop] - done]
            done += chunk.steps
    return np.array(picked, np.float64).reshape(selection.n_states, -1), ages
