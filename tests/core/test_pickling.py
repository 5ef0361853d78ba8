import functools
import random
import socket
import threading

import gymnasium as gym
import numpy as np
import pytest
import torch

from sketch_pe.core.pickling import (
    CannotCopy,
    Pickled,
    checksum,
    copy_of,
    generators_in,
    is_generator,
)


class Counter:
    def __init__(self, **parts):
        self.count = 0
        vars(self).update(parts)

    def act(self, by=1):
        self.count += by
        return self.count


TOTAL, TALLY = 0, []


class Adding(Counter):
    made = 0

    def act(self, by=1):
        global TOTAL
        TOTAL, Adding.made = TOTAL + by, Adding.made + 1
        TALLY.append(by)
        return super().act(by), TOTAL, Adding.made, len(TALLY)


def test_copies_with_their_own_code_have_their_own_globals_and_classes():
    pickled = Pickled(Adding().act, own_code=True)
    first, second = pickled.load(), pickled.load()
    before = checksum(second, own_code=True)
    assert [first(5), first(5)] == [(5, 5, 1, 1), (10, 10, 2, 2)]
    assert checksum(second, own_code=True) == before
    assert second(2) == (2, 2, 1, 1)
    assert (TOTAL, TALLY, Adding.made) == (0, [], 0)


def closure():
    count = 0

    def act():
        nonlocal count
        count += 1
        return count

    return act


def default_argument():
    return lambda seen=[]: seen.append(0) or len(seen)


def view():
    whole = np.zeros(4)
    part = whole[1:3]
    return lambda: np.add(part, 1, out=part) is None or whole[2]


def tensor():
    hidden = torch.zeros((), dtype=torch.bfloat16)
    return lambda: hidden.add_(1).item()


@pytest.mark.parametrize(
    "make",
    [
        closure,
        default_argument,
        view,
        tensor,
        lambda: Counter(lock=threading.Lock()).act,
        lambda: functools.partial(Counter().act, 1),
    ],
)
def test_a_copy_has_its_own_memory_and_the_checksum_follows_it(make):
    original = make()
    original()
    copied, before = copy_of(original), checksum(original)
    assert [copied(), copied()] == [2, 3]
    assert checksum(original) == before
    assert original() == 2
    assert checksum(original) != before


def test_closures_that_share_a_variable_still_do():
    count = 0

    def add():
        nonlocal count
        count += 1

    copied_add, copied_read = copy_of((add, lambda: count))
    copied_add()
    assert (copied_read(), count) == (1, 0)


def test_shared_parts_are_the_same_objects_unless_replaced():
    rng, other = np.random.default_rng(0), np.random.default_rng(1)
    pickled = Pickled(Counter(rng=rng, draw=rng.random), is_generator)
    assert pickled.generators == [rng]
    assert pickled.load().rng is rng
    assert pickled.load({id(rng): other}).draw() == np.random.default_rng(1).random()


def test_the_global_generators_are_never_copied():
    pickled = Pickled([np.random.rand, random.random])
    assert pickled.generators == []
    for first, second in zip(pickled.load(), pickled.load(), strict=True):
        assert first() != second()


def test_a_mujoco_env_keeps_its_state():
    env = gym.make("InvertedPendulum-v5").unwrapped
    env.reset(seed=0)
    env.step(np.ones(1))
    assert np.array_equal(copy_of(env).step(np.ones(1))[0], env.step(np.ones(1))[0])


def test_a_network_is_copied():
    network, seen = torch.nn.GRUCell(2, 3), torch.ones(2)
    copied = copy_of(network)
    assert torch.equal(copied(seen), network(seen))
    assert copied.weight_hh is not network.weight_hh
    assert checksum(copied) == checksum(network)


def test_what_cannot_be_copied_can_be_hashed_and_searched():
    held = [np.random.default_rng(0), np.random.RandomState(0), random.Random(), torch.Generator()]
    with socket.socket() as unconnected:
        thing = Counter(line=unconnected, draw=lambda: held[0].random())
        with pytest.raises(CannotCopy, match="socket"):
            copy_of(thing)
        before = checksum(thing)
        thing.draw()
        assert checksum(thing) == before
        assert generators_in(thing) == held
