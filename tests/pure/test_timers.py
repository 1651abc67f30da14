"""Timers agree with a plain dictionary."""

import math
import random
import tracemalloc

import pytest

from slicekit.controller.timers import Timers


@pytest.mark.parametrize("seed", range(20))
def test_keys_come_due_once_at_their_latest_time(seed):
    rng, timers, expected = random.Random(seed), Timers(), {}
    for now in range(200):
        key = rng.choice([None, *"abcde"])
        if rng.random() < 0.2:
            timers.discard(key)
            expected.pop(key, None)
        else:
            expected[key] = rng.choice([math.inf, now + rng.randrange(20)])
            timers.set(key, expected[key])
        due = [expected.pop(key) for key in timers.pop_due(now)]
        assert due == [now] * len(due)
        assert set(timers) == expected.keys()
        assert now < timers.earliest == min(expected.values(), default=math.inf)


def test_setting_a_key_again_and_again_takes_no_more_memory():
    timers = Timers()
    timers.set("first", 1)
    tracemalloc.start()
    try:
        for _ in range(10_000):
            timers.set("later", 2)
        assert tracemalloc.get_traced_memory()[0] < 10_000
    finally:
        tracemalloc.stop()
