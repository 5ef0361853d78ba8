"""The small problems on which temporal-difference learners are usually compared."""

from typing import ClassVar

import numpy as np

from sketch_pe.core.checks import count, require_memory
from sketch_pe.core.seeds import generator
from sketch_pe.envs.base import Presets
from sketch_pe.envs.tabular import Outcome, TabularEnv

ONE_HOT = {"kind": "one-hot"}
# Boyan's features interpolate between these states.
KNOTS = np.array([12, 8, 4, 0])
BOYAN_ROWS = np.maximum(0, 1 - abs(np.arange(13)[:, None] - KNOTS) / 4)
BAIRD_ROWS = np.column_stack([np.diag([2] * 6 + [1]), [1] * 6 + [2]])


class BoyanChain(TabularEnv):
    """Boyan (2002). From state 12, go down one or two for −3; from state 1, to 0 for −2, and end.

    There is one action. State s is worth −2s.

    Args:
        render_mode: "rgb_array", or None.

    Example:
        >>> spe.true_values(gym.make("sketch_pe/BoyanChain-v0"), states=[12, 1]).values.round(9)
        array([-24.,  -2.])
    """

    paper_steps = 1_000
    feature_presets: ClassVar[Presets] = {
        "boyan": {"kind": "table", "rows": BOYAN_ROWS.tolist()},
        "one-hot": ONE_HOT,
    }

    def __init__(self, *, render_mode: str | None = None) -> None:
        def outcomes(state: int, action: int) -> list[Outcome]:
            reached = [max(state - drop, 0) for drop in (1, 2)]
            return [(0.5, each, -min(2 * state, 3), each == 0) for each in reached]

        super().__init__(outcomes, np.arange(13) == 12, np.zeros(13), np.ones((13, 1)), render_mode)


class Baird(TabularEnv):
    """Baird's counterexample (1995), on which off-policy TD diverges. Every reward is 0.

    Action 0 leads to one of states 0 to 5, and action 1 to state 6. The behaviour takes action 1
    one time in seven, and `target_policy` always does.

    Args:
        render_mode: "rgb_array", or None.

    Example:
        >>> env = gym.make("sketch_pe/Baird-v0")
        >>> (7 * spe.behaviour_policy(env).probabilities([0])).round(9)
        array([[6., 1.]])
    """

    gamma = 0.99
    epsilon = 2 / 7
    feature_presets: ClassVar[Presets] = {
        "baird": {"kind": "table", "rows": BAIRD_ROWS.tolist()},
        "one-hot": ONE_HOT,
    }

    def __init__(self, *, render_mode: str | None = None) -> None:
        def outcomes(state: int, action: int) -> list[Outcome]:
            return [(1 / 6, 6 if action else each, 0.0, False) for each in range(6)]

        super().__init__(outcomes, np.ones(7), np.zeros(7), [[0, 1]] * 7, render_mode)


class Collision(TabularEnv):
    """Ghiassian and Sutton (2021). Eight states in a row, and leaving the last pays 1.

    Action 0 advances. In the last four states action 1 quits, which the behaviour does half the
    time and `target_policy` never does. The first four offer no choice: both actions advance, and
    both policies take either, so that the importance ratio is 1 there.

    Args:
        render_mode: "rgb_array", or None.

    Example:
        >>> env = gym.make("sketch_pe/Collision-v0")
        >>> spe.true_values(env, env.unwrapped.target_policy, states=[5, 6, 7]).values
        array([0.81, 0.9 , 1.  ])
    """

    gamma = 0.9
    epsilon = 1.0
    paper_steps = 20_000
    feature_presets: ClassVar[Presets] = {
        "binary": {"kind": "table", "n_features": 6, "active": 3},
        "one-hot": ONE_HOT,
    }

    def __init__(self, *, render_mode: str | None = None) -> None:
        def outcomes(state: int, action: int) -> list[Outcome]:
            quits = action == 1 and state >= 4
            ends = quits or state == 7
            return [(1.0, state if ends else state + 1, float(ends and not quits), ends)]

        target = [[0.5, 0.5]] * 4 + [[1.0, 0.0]] * 4
        super().__init__(outcomes, np.arange(8) < 4, np.zeros(8), target, render_mode)


class RandomMDP(TabularEnv):
    """A continuing MDP, drawn once. Each action leads to a few states, and pays from 0 to 1.

    `target_policy` has one action for each state, drawn too. The behaviour takes it half the time,
    and otherwise acts uniformly.

    Args:
        n_states: How many states. An episode starts in any of them.
        n_actions: How many actions.
        branching: How many states each action can lead to; at most all of them.
        seed: Draws the MDP. The seed of `reset` draws only the steps.
        render_mode: "rgb_array", or None.

    Example:
        >>> len(gym.make("sketch_pe/RandomMDP-v0", branching=3).unwrapped.P[0][0])
        3
    """

    gamma = 0.95
    epsilon = 0.5
    feature_presets: ClassVar[Presets] = {
        "binary": {"kind": "table", "n_features": 20, "active": 5},
        "one-hot": ONE_HOT,
    }

    def __init__(
        self,
        *,
        n_states: int = 100,
        n_actions: int = 4,
        branching: int = 5,
        seed: int = 0,
        render_mode: str | None = None,
    ) -> None:
        n, n_actions = count("n_states", n_states), count("n_actions", n_actions)
        branching = min(count("branching", branching), n)
        # A solve for its values fills in.
        n_bytes = 200.0 * n * n_actions * branching + 12.0 * n * n
        require_memory(n_bytes, f"An MDP of {n:,} states", "Lower n_states or n_actions.")
        rng = generator(count("seed", seed, least=0), "mdp")

        def outcomes(state: int, action: int) -> list[Outcome]:
            shares, reward = rng.dirichlet(np.ones(branching)), rng.random()
            reached = rng.choice(n, branching, replace=False)
            return [(p, each, reward, False) for p, each in zip(shares, reached, strict=True)]

        usual = rng.integers(n_actions, size=n)
        target = usual[:, None] == np.arange(n_actions)
        super().__init__(outcomes, np.ones(n), usual, target, render_mode)
