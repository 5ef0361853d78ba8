"""The linear quadratic regulator, and the closed-form value of any linear policy in it."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_discrete_are, solve_discrete_lyapunov

from sketch_pe.core.arrays import Matrix, Vector
from sketch_pe.core.checks import finite_array, positive
from sketch_pe.core.numerics.jit import kernel
from sketch_pe.envs.base import BuiltinEnv, LinearFeedback, Presets, Rng, ValueFunction, box
from sketch_pe.envs.canvas import BLUE, INK, PALE, Canvas

# Recht's three-state system.
DEFAULT_A = 1.01 * np.eye(3) + 0.01 * (np.eye(3, k=1) + np.eye(3, k=-1))
DEFAULT_GAIN = -0.21 * np.eye(3)
# SB3 refuses infinite bounds. Nothing is clipped to these, or the closed form would fail.
DECLARED_ACTION = 100.0
TOLERANCE = 1e-12


@kernel
def _move(state: Vector, action: Vector, parameters: Vector) -> float:
    """x ← Ax + Bu, and return the cost. `parameters` is [A B], then diag(Q, R), then σ."""
    n, size = len(state), len(state) + len(action)
    both = np.empty(size)
    for i in range(size):
        both[i] = state[i] if i < n else action[i - n]
    cost = 0.0
    for i in range(n + size):
        total = 0.0
        for j in range(size):
            total += parameters[i * size + j] * both[j]
        if i < n:
            state[i] = total
        else:
            cost += total * both[i - n]
    return cost


class LQR(BuiltinEnv):
    """x′ = Ax + Bu + N(0, σ²I), from x = 0, with reward −(xᵀQx + uᵀRu).

    For u = Kx, `true_values` gives V(x) = −(xᵀPx + σ² tr P · γ/(1 − γ)), where P = Q + KᵀRK + γ(A +
    BK)ᵀP(A + BK). The cost is finite when A + BK has spectral radius below 1/√γ, so the default
    system's optimal gain lets the state grow. Actions are declared as ±100, since SB3 needs bounds,
    but are not clipped.

    Args:
        A: (n, n). By default tridiagonal with 1.01 and 0.01, and n = 3.
        B: (n, m). By default I.
        Q: (n, n), symmetric and positive semi-definite. By default 0.001·I.
        R: (m, m), symmetric and positive definite. By default I.
        sigma: σ.
        gain: The (m, n) matrix K of the behaviour policy u = Kx, which must stabilise the system.
            By default −0.21·I; with your own A or B, the gain that is optimal for Q = R = I.
        render_mode: "rgb_array" or None.

    Example:
        >>> env = gym.make("sketch_pe/LQR-v0", A=0.5, Q=1, sigma=0)
        >>> _ = env.reset(options={"state": [2]})
        >>> env.step(np.float32([1]))[:2]  # x′ = 0.5·2 + 1, at a cost of 2² + 1²
        (array([2.], dtype=float32), -5.0)
    """

    gamma = 0.9
    feature_presets: ClassVar[Presets] = {"quadratic": {"kind": "quadratic"}}

    def __init__(
        self,
        *,
        A: ArrayLike | None = None,
        B: ArrayLike | None = None,
        Q: ArrayLike | None = None,
        R: ArrayLike | None = None,
        sigma: float = 1.0,
        gain: ArrayLike | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.A = _matrix("A", DEFAULT_A if A is None else A)
        n = len(self.A)
        _require_shape("A", self.A, (n, n), "it must be square")
        self.B = _matrix("B", np.eye(n) if B is None else B)
        m = self.B.shape[1]
        _require_shape("B", self.B, (n, m), "it needs a row for each row of A")
        self.Q = _cost("Q", 0.001 * np.eye(n) if Q is None else Q, n, definite=False)
        self.R = _cost("R", np.eye(m) if R is None else R, m, definite=True)
        self.sigma = positive("sigma", sigma, or_zero=True)
        if gain is None:
            gain = DEFAULT_GAIN if A is None and B is None else self._stabilising_gain()
        self.gain = self.checked_gain(gain, gamma=1.0)

        costs = np.block([[self.Q, np.zeros((n, m))], [np.zeros((m, n)), self.R]])
        super().__init__(
            box(np.full(n, -np.inf), np.full(n, np.inf)),
            box(np.full(m, -DECLARED_ACTION), np.full(m, DECLARED_ACTION)),
            render_mode,
            parameters=np.concatenate([np.hstack([self.A, self.B]), costs, self.sigma], axis=None),
            policy_parameters=self.gain.ravel(),
        )

    @staticmethod
    @kernel
    def start(state: Vector, parameters: Vector, rng: Rng) -> None:
        for i in range(len(state)):
            state[i] = 0.0

    @staticmethod
    @kernel
    def advance(state: Vector, action: Vector, parameters: Vector, rng: Rng) -> tuple[float, bool]:
        cost, sigma = _move(state, action, parameters), parameters[-1]
        for i in range(len(state)):
            state[i] += sigma * rng.standard_normal()
        return -cost, False

    @staticmethod
    @kernel
    def behave(observation: Vector, action: Vector, parameters: Vector) -> None:
        for i in range(len(action)):
            total = 0.0
            for j in range(len(observation)):
                total += parameters[i * len(observation) + j] * observation[j]
            # Rounded as the action space would round it, so that both kinds of rollout agree.
            action[i] = np.float32(total)

    def behaviour_gain(self) -> Matrix:
        return self.gain

    def exact_values(self, policy: object, gamma: float) -> ValueFunction | None:
        """Known for a `LinearPolicy`, and for the behaviour policy of any LQR."""
        gain = self.gain if policy is None else gain_of(policy)
        if gain is None:
            return None
        if gamma == 1 and self.sigma > 0:
            raise ValueError("At gamma = 1 the cost of noise never ends. Pass a gamma below 1.")
        P = self.cost_matrix(gain, gamma)
        noise = gamma / (1 - gamma) * self.sigma**2 * np.trace(P) if self.sigma else 0.0
        return lambda states: -(np.sum(states @ P * states, axis=1) + noise)

    def cost_matrix(self, gain: ArrayLike, gamma: float) -> Matrix:
        """The P that solves P = Q + KᵀRK + γFᵀPF, where F = A + BK."""
        K = self.checked_gain(gain, gamma)
        F = np.sqrt(gamma) * (self.A + self.B @ K)
        return np.asarray(solve_discrete_lyapunov(F.T, self.Q + K.T @ self.R @ K), np.float64)

    def checked_gain(self, gain: ArrayLike, gamma: float) -> Matrix:
        """A gain whose cost, discounted by γ, is finite. At γ = 1 that is ordinary stability."""
        K = _matrix("gain", gain)
        _require_shape("gain", K, self.B.T.shape, "it takes a state to an action")
        radius = np.abs(np.linalg.eigvals(self.A + self.B @ K)).max()
        if np.sqrt(gamma) * radius >= 1:
            limit = "1" if gamma == 1 else f"1/√gamma = {gamma**-0.5:.4g}"
            raise ValueError(
                f"The gain does not stabilise the system: A + B·gain has spectral radius "
                f"{radius:.4g}, which must be below {limit}. The action is u = +gain·x."
            )
        return K

    def _stabilising_gain(self) -> Matrix:
        A, B = self.A, self.B
        try:
            P = solve_discrete_are(A, B, np.eye(len(A)), np.eye(B.shape[1]))
        except ValueError as error:
            raise ValueError(
                "No gain can stabilise this system: A has an unstable mode that B does not reach. "
                "Change A or B."
            ) from error
        return np.asarray(-np.linalg.solve(np.eye(B.shape[1]) + B.T @ P @ B, B.T @ P @ A), float)

    def draw(self, canvas: Canvas) -> None:
        """A bar for each coordinate, on a scale that is linear near 0 and never runs out."""
        n = len(self.state)
        radius = min(0.25 / n, 0.03)
        canvas.line([(0, 0.5), (1, 0.5)], 0.002, INK)
        for i, height in enumerate(np.arctan(self.state / (5 * self.sigma or 1)) / np.pi):
            across = (i + 0.5) / n
            canvas.line([(across, 0.07), (across, 0.93)], radius, PALE)
            canvas.line([(across, 0.5), (across, 0.5 + 0.86 * height)], radius, BLUE)


def gain_of(policy: object) -> Matrix | None:
    """The K of a policy that is known to be u = Kx, and otherwise None."""
    return policy.feedback_gain() if isinstance(policy, LinearFeedback) else None


def _matrix(name: str, values: ArrayLike) -> Matrix:
    matrix = finite_array(name, values).copy()
    if matrix.ndim not in (0, 2) or not matrix.size:
        raise ValueError(
            f"{name} must be a matrix, such as [[0], [1]], but has shape {matrix.shape}."
        )
    return np.atleast_2d(matrix)


def _require_shape(name: str, matrix: Matrix, shape: tuple[int, ...], why: str) -> None:
    if matrix.shape != shape:
        raise ValueError(f"{name} has shape {matrix.shape}, but must have shape {shape}: {why}.")


def _cost(name: str, values: ArrayLike, size: int, *, definite: bool) -> Matrix:
    matrix = _matrix(name, values)
    _require_shape(name, matrix, (size, size), f"it weighs the {'action' if definite else 'state'}")
    rounding = TOLERANCE * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > rounding:
        raise ValueError(f"{name} must be symmetric. Pass ({name} + {name}.T) / 2.")
    least = np.linalg.eigvalsh(matrix)[0]
    if least <= 0 if definite else least < -rounding:
        kind = "definite" if definite else "semi-definite"
        raise ValueError(f"{name} must be positive {kind}, but has the eigenvalue {least:.3g}.")
    return matrix
