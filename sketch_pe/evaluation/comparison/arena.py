"""Several policies in one env, which may carry something over from one episode to the next."""

from collections.abc import Mapping
from contextlib import ExitStack

from gymnasium.utils.env_checker import data_equivalence

from sketch_pe.core.seeds import generator
from sketch_pe.envs.base import Env
from sketch_pe.evaluation.comparison.copies import true_copies
from sketch_pe.evaluation.comparison.workers import about
from sketch_pe.evaluation.episodic.playing import Advance, Learn, Played, Player, Turn
from sketch_pe.evaluation.request import Request
from sketch_pe.sources.policies.base import Actor


class Arena:
    """Policies take turns at each episode, in a random order, so that no drift favours one.

    That changes nothing where the seed fixes an episode. Where their starts show that it does not,
    each policy moves to a copy of the env, if copies are true ones, and so meets the same starts.

    Attributes:
        actors: By name. Each acts in its own copy of the env, if there are copies.
        follows_seed: False once the policies have had different starts from one seed.
    """

    def __init__(self, env: Env, actors: Mapping[str, Actor], request: Request) -> None:
        self._env, self._request, self._order = env, request, generator(request.seed, "turns")
        self.actors, self._envs = dict(actors), dict.fromkeys(actors, env)
        self.follows_seed = True

    def play(
        self, turns: Mapping[str, Turn], learn: Mapping[str, Learn], advance: Advance
    ) -> dict[str, Played]:
        players = {
            name: Player(
                self._envs[name], self.actors[name], self._request, turn, learn.get(name), advance
            )
            for name, turn in turns.items()
        }
        with ExitStack() as stack:
            for player in players.values():
                stack.enter_context(player.ready())
            going = list(players)
            while going:
                self._order.shuffle(going)
                going = [name for name in going if _plays_on(name, players[name])]
        played = {name: player.played() for name, player in players.items()}
        if self.follows_seed and not _start_alike(list(players.values())):
            self.follows_seed = False
            if copies := true_copies(self._env, self.actors, self._request.seed):
                for name, (env, actor) in copies.items():
                    self._envs[name], self.actors[name] = env, actor
                return self.play(turns, learn, lambda steps: None)
        return played


def _plays_on(name: str, player: Player) -> bool:
    try:
        return player.play_next()
    except ValueError:
        with about(name):
            raise


def _start_alike(players: list[Player]) -> bool:
    first, *others = (player.starts for player in players)
    pairs = (pair for starts in others for pair in zip(first, starts, strict=False))
    return all(data_equivalence(*pair, True) for pair in pairs)
