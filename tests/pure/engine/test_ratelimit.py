"""The limit on writes, on a clock that jumps to the next timer."""

import asyncio
import selectors
import time
from itertools import pairwise

import pytest

from slicekit.controller.writing.ratelimit import RateLimit


class Clock(selectors.DefaultSelector):
    """Instead of waiting, it moves on. Each turn of the loop also takes `latency` seconds."""

    def __init__(self, latency):
        super().__init__()
        self.now, self._latency = 1000.0, latency

    def select(self, timeout=None):
        self.now += timeout + self._latency
        return []


@pytest.fixture
def times_of_writes(monkeypatch):
    def run(*, qps, burst, seconds, latency=0.0001, idle_first=0):
        """A writer that always has more to write, but for a rest after its first write."""
        clock, times = Clock(latency), []
        monkeypatch.setattr(time, "monotonic", lambda: clock.now)
        monkeypatch.setattr(time, "time", lambda: clock.now)

        async def write():
            limit = RateLimit(qps, burst)
            started = clock.now + idle_first

            def take_all():
                while limit.has_token and clock.now >= started:
                    limit.take()
                    times.append(clock.now - started)

            loop = asyncio.get_running_loop()
            refilling = loop.create_task(limit.refill(lambda: loop.call_soon(take_all)))
            if idle_first:
                limit.take()
                await asyncio.sleep(idle_first)
            take_all()
            await asyncio.sleep(seconds)
            refilling.cancel()

        with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(clock)) as runner:
            runner.run(write())
        return times

    return run


@pytest.mark.parametrize("latency", [0.0001, 0.003, 0.01])
@pytest.mark.parametrize("qps", [0.5, 20, 75, 500])
def test_the_real_rate_is_the_stated_one_on_a_busy_loop_too(times_of_writes, qps, latency):
    times = times_of_writes(qps=qps, burst=30, seconds=20, latency=latency)
    assert len(times) - 30 == pytest.approx(qps * 20, rel=0.01, abs=2)


@pytest.mark.parametrize("qps", [20, 200])
def test_a_burst_of_one_does_not_lower_the_rate(times_of_writes, qps):
    times = times_of_writes(qps=qps, burst=1, seconds=10)
    assert len(times) == pytest.approx(qps * 10, rel=0.02)


def test_writes_after_a_burst_are_evenly_spaced(times_of_writes):
    times = times_of_writes(qps=20, burst=30, seconds=10)
    gaps = [later - earlier for earlier, later in pairwise(times[29:])]
    assert 0.025 <= min(gaps) <= max(gaps) <= 0.08


def test_idle_time_saves_up_no_more_than_the_burst(times_of_writes):
    times = times_of_writes(qps=20, burst=30, seconds=1, idle_first=60)
    assert times.count(times[0]) == 30


def test_a_rate_of_zero_is_no_limit():
    limit = RateLimit(0, 1)
    for _ in range(100):
        limit.take()
    assert limit.has_token
