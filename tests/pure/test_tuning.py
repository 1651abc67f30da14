"""When a running process collects reference cycles."""

from types import SimpleNamespace

import pytest

from slicekit.controller.runtime import tuning


@pytest.mark.parametrize(
    ("young_cycles", "pause", "expected"), [(0, 0, 0), (1000, 0, 10), (1000, 0.3, 2)]
)
async def test_full_collections_need_cycles_and_take_little_time(
    monkeypatch, young_cycles, pause, expected
):
    now = full = 0

    async def sleep(seconds):
        nonlocal now
        now += seconds
        if now > 602:
            raise TimeoutError

    def collect(generation=2):
        nonlocal now, full
        if generation == 2:
            now, full = now + pause, full + 1
        return young_cycles

    monkeypatch.setattr(tuning, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(tuning, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(tuning, "gc", SimpleNamespace(collect=collect))
    with pytest.raises(TimeoutError):
        await tuning.collect_garbage()
    assert full == expected
