"""A ring of states that shows itself in pictures and words of many kinds."""

import string

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple

N = 8
REWARDS = np.array([0.0, 1, 0, 0, 2, 0, -1, 0])
WORDS = Text(30, charset=string.printable)
NAMES = ["red", "green", "blue", "grey"]


def values(gamma: float) -> np.ndarray:
    return np.linalg.solve(np.eye(N) - gamma * np.roll(np.eye(N), 1, axis=1), REWARDS)


def _frames(frames: np.ndarray, high: float = 255) -> tuple[Box, list]:
    return Box(0, high, frames.shape[1:], frames.dtype), list(frames)


def _square(colours: np.ndarray, moves: bool = True) -> np.ndarray:
    frames = np.zeros((N, 60, 64, 3), np.uint8)
    frames[:, 50:] = (30, 90, 30)
    for state, frame in enumerate(frames):
        frame[20:26, 7 * state * moves :][:, :6] = colours[state]
    return frames


_colour = _square(np.full((N, 3), (200, 70, 70)))
_grey = _colour[..., 0]
_stacked = np.stack([np.roll(_grey, lag, axis=0) for lag in range(4)], axis=1)
_hues = _square(255 * np.indices((2, 2, 2)).reshape(3, N).T, moves=False)
_wall = np.sin(np.arange(64 + 5 * N) * np.linspace(0.1, 0.9, 60)[:, None])
_panning = np.stack([128 + 120 * _wall[:, 5 * state :][:, :64] for state in range(N)]).astype(
    np.uint8
)
_sentences = [f"fetch the {NAMES[state % 4]} {'key' if state < 4 else 'box'}" for state in range(N)]

# The space, and the observation of each state.
VIEWS = {
    "grey": _frames(_grey),
    "colour": _frames(_colour),
    "channels first": _frames(_colour.transpose(0, 3, 1, 2)),
    "stacked": _frames(_stacked),
    "stacked last": _frames(_stacked.transpose(0, 2, 3, 1)),
    "scaled": _frames(np.float32(_grey / 255), high=1),
    "colour alone": _frames(_hues),
    "moving camera": _frames(_panning),
    "text": (WORDS, _sentences),
    "dict": (
        Dict(view=_frames(_grey)[0], speed=Box(0, 1, (1,))),
        [{"view": _grey[state], "speed": np.float32([state % 2])} for state in range(N)],
    ),
    # Neither part tells the state without the other.
    "tuple": (Tuple([Discrete(2), WORDS]), [(state // 4, NAMES[state % 4]) for state in range(N)]),
}


def fixture_observations() -> tuple[Dict, list]:
    """A part of every kind."""
    space = Dict(a=VIEWS["moving camera"][0], b=VIEWS["colour"][0], c=WORDS, d=Discrete(2))
    parts = zip(_panning, _colour, _sentences, np.arange(N) % 2, strict=True)
    return space, [dict(zip("abcd", each, strict=True)) for each in parts]


class Gallery(gym.Env):
    """Goes round the ring from state 0, and pays `REWARDS` on leaving each state."""

    action_space = Discrete(1)

    def __init__(self, space: gym.Space, observations: list) -> None:
        self.observation_space, self.observations, self.state = space, observations, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return self.observations[0], {}

    def step(self, action):
        reward, self.state = REWARDS[self.state].item(), (self.state + 1) % N
        return self.observations[self.state], reward, False, False, {}
