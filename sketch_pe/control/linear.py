"""Policy iteration in LQR, where Q(x, u) = −(x, u)ᵀH(x, u) + c and greedy is K = −H_uu⁻¹H_ux.

Learning uses the samples alone. The env's matrices only scale the noise, and check each gain.
"""

import copy
from collections.abc import Callable

import numpy as np
from gymnasium.spaces import Box

from sketch_pe.control.lstdq import LSTDQ, NamedLearner, Samples
from sketch_pe.control.result import Iterations, capped, converged
from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.checks import DivergenceError
from sketch_pe.core.experience import Experience
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.core.seeds import generator
from sketch_pe.envs.lqr import LQR
from sketch_pe.features.quadratic import Quadratic
from sketch_pe.sources.policies.behaviour import BehaviourPolicy
from sketch_pe.sources.policies.fitted import LinearPolicy

TOLERANCE = 1e-6
# Observations are float32, so less of an action's spread than this is rounding, not exploration.
LEAST_EXPLORATION = 1e-5


def exploring(core: LQR, steps: int, seed: int | None) -> BehaviourPolicy:
    """u = Kx + noise for `steps` steps, as a behaviour policy so that it runs compiled.

    Each action's noise moves the state by σ. Any less, and the env's own noise hides its effect.
    """
    gain, effect = core.gain, np.linalg.norm(core.B, axis=0)
    scale = (core.sigma or 1) / np.where(effect > 0, effect, 1)
    noise = generator(seed, "exploration").normal(0, scale, (steps, len(gain))).ravel()
    noisy = copy.copy(core)
    vars(noisy).update(behave=_explore, policy_parameters=np.r_[gain.ravel(), noise, gain.size])
    return BehaviourPolicy(noisy, seed)


@kernel
def _explore(observation: Vector, action: Vector, parameters: Vector) -> None:
    """`parameters` is K, then the noise, then the place of the next draw."""
    for i in range(len(action)):
        total = parameters[int(parameters[-1])]
        parameters[-1] += 1
        for j in range(len(observation)):
            total += parameters[i * len(observation) + j] * observation[j]
        action[i] = np.float32(total)


def start_value(core: LQR, policy: LinearPolicy, gamma: float) -> float:
    values = core.exact_values(policy, gamma)
    assert values is not None
    return float(values(np.zeros((1, len(core.A))))[0])


def iterate_gains(
    core: LQR,
    experience: Experience,
    solver: NamedLearner,
    gain: Matrix,
    gamma: float,
    max_iterations: int,
    advance: Callable[[float], None],
) -> Iterations:
    """The policy after each iteration, from u = gain·x. Every one of them has a finite cost."""
    states, source = experience.observations, experience.source
    x, x_next, u = states[source], states[source + 1], np.asarray(experience.actions, np.float64)
    if not _explores(x, u):
        reason = "The samples' actions are linear in the state, so they cannot tell a better gain."
        return Iterations([], "stopped", f"{reason} Add noise to the policy, or use more steps.")
    # In units of each variable's spread, so that the ridge means the same in any system.
    spread = np.sqrt(np.mean(np.hstack([x, u]) ** 2, axis=0))
    spread[spread == 0] = 1
    features = Quadratic(Box(-np.inf, np.inf, spread.shape))
    steps = (states, source, u, experience.reward, experience.discount(gamma))
    sums = LSTDQ(Samples(*steps, lambda *pair: features.encode(np.hstack(pair) / spread)), solver)
    policies: list[LinearPolicy] = []
    for iteration in range(1, max_iterations + 1):
        try:
            costs = -features.matrix(sums.solve(x_next @ gain.T)) / np.outer(spread, spread)
            improved = core.checked_gain(_greedy_gain(costs, x.shape[1]), gamma)
        except ValueError as error:
            reason = f"Iteration {iteration} lost stability, so the gain before it is kept."
            return Iterations(policies, "stopped", f"{reason} {error}")
        change, gain = np.abs(improved - gain).max(), improved
        policies.append(LinearPolicy(gain))
        advance(1)
        if change <= TOLERANCE * np.abs(gain).max():
            return converged(policies, "left the gain as it was")
    return capped(policies, f"the gain by {change:.2g}")


def _explores(x: Matrix, u: Matrix) -> bool:
    """Whether the actions vary in every direction, beyond what the states explain."""
    unexplained = (u - x @ np.linalg.lstsq(x, u)[0]) / np.maximum(np.linalg.norm(u, axis=0), 1e-300)
    return bool(np.linalg.matrix_rank(unexplained, tol=LEAST_EXPLORATION) == u.shape[1])


def _greedy_gain(costs: Matrix, n: int) -> Matrix:
    if np.linalg.eigvalsh(costs[n:, n:])[0] <= 0:
        raise DivergenceError("The estimated cost has no minimum over actions. Use more steps.")
    return np.asarray(-np.linalg.solve(costs[n:, n:], costs[n:, :n]), np.float64)
