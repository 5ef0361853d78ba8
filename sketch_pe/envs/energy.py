"""Energy Allocation: when to sell stored wind power, as its price and the demand move.

This reconstructs the storage problem of Salas and Powell, with Jiang and Powell's random demand.
The sketching paper's own instance and policy are not published.
"""

import functools
from itertools import combinations
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator, gmres

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.numerics.jit import inline, kernel
from sketch_pe.envs.base import BuiltinEnv, Presets, Rng, ValueFunction, box, interpreted
from sketch_pe.envs.canvas import BLUE, GREEN, INK, PALE, RED, Canvas

NAMES = ("storage", "wind", "price", "demand", "phase")
LOW, HIGH = (0, 1, 30, 0, 0), (30, 7, 70, 7, 24)
STORAGE, WIND, PRICE, DEMAND, PHASE = range(5)
MAX_FLOW, PERIOD = 5, 25
GROUPS = [group for size in (1, 2, 3) for group in combinations(range(5), size)]


def _pseudonormal(sd: float, most: int) -> Vector:
    mass = np.exp(-0.5 * (np.arange(-most, most + 1) / sd) ** 2)
    return np.asarray(mass / mass.sum())


# Each law gives the probabilities of the changes −m..m. The price jumps now and then.
WIND_LAW, DEMAND_LAW = np.full(3, 1 / 3), _pseudonormal(2, 2)
JUMP_LAW = 0.031 * _pseudonormal(50, 40) + (1 - 0.031) * (np.arange(-40, 41) == 0)
PRICE_LAW = np.convolve(_pseudonormal(2.5, 8), JUMP_LAW)
WIND_CDF, DEMAND_CDF, PRICE_CDF = (np.cumsum(law) for law in (WIND_LAW, DEMAND_LAW, PRICE_LAW))
USUAL_DEMAND = np.floor(3 - 4 * np.sin(2 * np.pi * np.arange(PERIOD) / PERIOD))


@inline
def _allocate(storage: Any, wind: Any, demand: Any, discharge: Any) -> tuple[Any, Any]:
    """The energy sold and the next storage, for numbers or, when interpreted, whole arrays."""
    served = np.minimum(wind, demand)
    stored = np.minimum(np.minimum(wind - served, MAX_FLOW), HIGH[STORAGE] - storage)
    released = np.minimum(discharge, storage)
    return served + released, storage + stored - released


@inline
def _discharge(wind: Any, price: Any, demand: Any) -> Any:
    """Sell all we can at a high price, cover unmet demand at a fair one, and else hold."""
    unmet = np.minimum(MAX_FLOW, demand - np.minimum(wind, demand))
    return (price >= 55) * MAX_FLOW + ((price >= 45) & (price < 55)) * unmet


@inline
def _moved(value: float, variable: int, cdf: Vector, draw: float) -> float:
    """Add the change that a uniform draw picks, searching outwards from the likeliest."""
    middle = at = len(cdf) // 2
    while at > 0 and draw < cdf[at - 1]:
        at -= 1
    while at < len(cdf) - 1 and draw >= cdf[at]:
        at += 1
    return min(max(value + at - middle, LOW[variable]), HIGH[variable])


@kernel
def _next_period(state: Vector, wind_draw: float, price_draw: float, demand_draw: float) -> None:
    phase = (int(state[PHASE]) + 1) % PERIOD
    state[WIND] = _moved(state[WIND], WIND, WIND_CDF, wind_draw)
    state[PRICE] = _moved(state[PRICE], PRICE, PRICE_CDF, price_draw)
    state[DEMAND] = _moved(USUAL_DEMAND[phase], DEMAND, DEMAND_CDF, demand_draw)
    state[PHASE] = phase


class EnergyAllocation(BuiltinEnv):
    """The state is (storage, wind, price, demand, phase). The action is how much to discharge.

    Storage R is 0 to 30, wind E is 1 to 7, price P is 30 to 70, demand D is 0 to 7 and action a is
    0 to 5. It starts at (0, 1, 30, 0, 0) and never ends. With PN(s; m) the law on −m..m whose mass
    is proportional to exp(−x²/2s²)::

        served = min(E, D)    stored = min(E − served, 5, 30 − R)    q = min(a, R)
        reward = P·(served + q)    R′ = R + stored − q    τ′ = (τ + 1) mod 25
        E′ = clip(E + uniform{−1, 0, 1}, 1, 7)
        P′ = clip(P + PN(2.5; 8) + Bernoulli(0.031)·PN(50; 40), 30, 70)
        D′ = clip(floor(3 − 4 sin(2πτ′/25)) + PN(2; 2), 0, 7)

    The phase τ, the actions, the policy and the tilings are ours. The policy takes a = 5 if P ≥ 55,
    min(5, D − served) if 45 ≤ P < 55, and otherwise 0, and its true values are exact. The preset
    has 800 tilings hashed into 8,192: 32 on each variable (4 cells), each pair (4 × 4) and each
    triple (2 × 2 × 2).

    Args:
        render_mode: "rgb_array", or None.

    Example:
        >>> env = gym.make("sketch_pe/EnergyAllocation-v0")
        >>> _ = env.reset(options={"state": (10, 2, 50, 3, 0)})
        >>> env.step(4)[1]  # 2 of wind and 4 from storage, at a price of 50
        300.0
    """

    gamma = 0.99
    paper_steps = 10_000
    feature_presets: ClassVar[Presets] = {
        "tiles": {
            "kind": "tiles",
            "groups": GROUPS,
            "tilings": 32,
            "tiles": [2 if len(group) == 3 else 4 for group in GROUPS],
            "size": 8192,
        },
    }

    def __init__(self, *, render_mode: str | None = None) -> None:
        super().__init__(box(LOW, HIGH), Discrete(MAX_FLOW + 1), render_mode)

    @staticmethod
    @kernel
    def start(state: Vector, parameters: Vector, rng: Rng) -> None:
        for variable in range(len(LOW)):
            state[variable] = LOW[variable]

    @staticmethod
    @kernel
    def advance(state: Vector, action: Vector, parameters: Vector, rng: Rng) -> tuple[float, bool]:
        sold, state[STORAGE] = _allocate(state[STORAGE], state[WIND], state[DEMAND], action[0])
        reward = state[PRICE] * sold
        _next_period(state, rng.random(), rng.random(), rng.random())
        return reward, False

    @staticmethod
    @kernel
    def behave(observation: Vector, action: Vector, parameters: Vector) -> None:
        action[0] = _discharge(observation[WIND], observation[PRICE], observation[DEMAND])

    def checked_state(self, state: object) -> Vector:
        vector = super().checked_state(state)
        if (vector % 1).any():
            raise ValueError(f"A state of EnergyAllocation holds whole numbers, not {state!r}.")
        return vector

    def exact_values(self, policy: object, gamma: float) -> ValueFunction | None:
        if policy is not None or gamma == 1:
            return None
        return lambda states: _value_table(gamma)[tuple((states - LOW).astype(int).T)]

    def draw(self, canvas: Canvas) -> None:
        for variable, colour in enumerate((GREEN, BLUE, RED, INK, INK)):
            y, value = 0.86 - 0.18 * variable, self.state[variable]
            share = (value - LOW[variable]) / (HIGH[variable] - LOW[variable])
            canvas.text((0.17, y), f"{NAMES[variable]} {value:.0f}")
            canvas.line([(0.36, y), (0.92, y)], 0.025, PALE)
            canvas.line([(0.36, y), (0.36 + 0.56 * share, y)], 0.025, colour)


def _transition_matrix(variable: int, law: Vector, origins: ArrayLike) -> Matrix:
    """Row i holds the probability of each value of `variable` after a change from `origins[i]`."""
    changes = np.arange(len(law)) - len(law) // 2
    reached = np.clip(np.add.outer(origins, changes), LOW[variable], HIGH[variable])
    return np.asarray(law @ (reached[..., None] == np.arange(LOW[variable], HIGH[variable] + 1)))


@functools.lru_cache(maxsize=1)
def _value_table(gamma: float) -> Vector:
    """The behaviour policy's value of every state, by dynamic programming.

    The unknown is the expected value of phase 0, given its storage and the wind and price before
    it. Backing that up through a whole period is an affine map, whose fixed point GMRES finds.
    """
    values = [np.arange(low, high + 1) for low, high in zip(LOW, HIGH, strict=True)]
    storage, wind, price, demand = np.ix_(*values[:PHASE])
    discharge = interpreted(_discharge)(wind, price, demand)
    sold, kept = interpreted(_allocate)(storage, wind, demand, discharge)
    reward, shape = price * sold, sold.shape[:DEMAND]
    after = np.ravel_multi_index((kept, wind - LOW[WIND], price - LOW[PRICE]), shape)
    winds = _transition_matrix(WIND, WIND_LAW, values[WIND])
    prices = _transition_matrix(PRICE, PRICE_LAW, values[PRICE])
    demands = _transition_matrix(DEMAND, DEMAND_LAW, USUAL_DEMAND)
    table = np.empty((PERIOD, *sold.shape))

    def back_up(expected: Vector, reward: Vector | float) -> Vector:
        for phase in reversed(range(PERIOD)):
            table[phase] = reward + gamma * expected.take(after)
            expected = winds @ (table[phase] @ demands[phase]) @ prices.T
        return expected.ravel()

    size = sold[..., 0].size
    system = LinearOperator((size, size), lambda x: x - back_up(x, 0.0), dtype=np.float64)
    solution, failed = gmres(system, back_up(np.zeros(size), reward), rtol=1e-10, maxiter=3)
    if failed:
        raise ValueError(f"gamma = {gamma} is too near 1 for exact values. Use 0.9999 or less.")
    back_up(solution, reward)
    return np.moveaxis(table, 0, -1)
