"""Gymnasium's Blackjack, solved by recursion over the cards to come."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product

import gymnasium as gym
import numpy as np

from benchmarks.yardstick.finite import at_visited_states
from benchmarks.yardstick.task import Truth

DECK = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10)


def _score(total: int, ace: bool) -> int:
    """`total` counts every ace as 1."""
    return total + 10 if ace and total <= 11 else total


@cache
def _sticking(score: int, total: int, ace: bool) -> float:
    """The mean reward of `score` against a dealer who holds this so far."""
    dealer = _score(total, ace)
    if dealer >= 17:
        return 1.0 if dealer > 21 else float(np.sign(score - dealer))
    return np.mean([_sticking(score, total + card, ace or card == 1) for card in DECK])


@dataclass(frozen=True)
class Blackjack:
    stick_at: int = 20

    def env(self) -> gym.Env:
        return gym.make("Blackjack-v1")

    def policy(self, seed: int) -> Callable:
        return lambda observation: int(observation[0] < self.stick_at)

    def truth(self, gamma: float) -> Truth:
        @cache
        def playing(total: int, ace: bool, shown: int) -> float:
            score = _score(total, ace)
            if score >= self.stick_at:
                return _sticking(score, shown, shown == 1)
            hands = [(total + card, ace or card == 1) for card in DECK]
            return np.mean([-1 if t > 21 else gamma * playing(t, a, shown) for t, a in hands])

        def value(hand: list[int], shown: int) -> float:
            if sorted(hand) == [1, 10]:
                # A natural beats all but the dealer's own.
                return np.mean([sorted((shown, card)) != [1, 10] for card in DECK])
            return playing(sum(hand), 1 in hand, shown)

        start_value = np.mean([value(hand, shown) for *hand, shown in product(DECK, repeat=3)])
        return at_visited_states(self, start_value, lambda core, seen: value(core.player, seen[1]))
