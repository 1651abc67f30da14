"""A cold start and single changes, for one contender at a time."""

import asyncio
import random
import statistics
import time
from collections.abc import Sequence
from functools import partial

import psutil

from perf.race.cluster import Cluster, for_each
from perf.race.contenders import Contender, Entrant, cpu_seconds, entered
from slicekit.controller.testing import ControlPlane

Figures = dict[str, float | str]

STEADY_RATE = 20
RATES = (25, 50, 100, 200, 400, 800)
_SECONDS_PER_RATE = 3
_TOLERABLE_DELAY = 1


async def steady(
    contender: Contender, cluster: Cluster, plane: ControlPlane, *, changes: int, ramp: bool
) -> Figures:
    """A cold start, then single readiness changes, then with `ramp` ever more of them."""
    unready: set[int] = set()
    chance = random.Random(1)
    async with entered(contender, cluster, plane) as entrant:
        observer = entrant.observer
        figures: Figures = {"cold_start_s": observer.last_write_at - entrant.started_at}
        await entrant.until_quiet(2)
        server = _api_server()
        cpu, server_cpu, writes = entrant.cpu_seconds(), cpu_seconds(server), observer.writes
        await _flip(entrant, cluster, chance.sample(cluster.pods, changes), unready, STEADY_RATE)
        await entrant.until_quiet(0.3)
        figures |= {
            "cpu_ms": 1000 * (entrant.cpu_seconds() - cpu) / changes,
            "server_cpu_ms": 1000 * (cpu_seconds(server) - server_cpu) / changes,
            "delay_p50_ms": 1000 * statistics.median(observer.delays),
            "delay_p99_ms": 1000 * p99(observer.delays),
            "start_writes": writes,
            "writes": (observer.writes - writes) / changes,
            "kilobytes": sum(len(line) for _, line in observer.events[writes:]) / changes / 1000,
            "memory_mb": entrant.megabytes(),
            "published": observer.digest(),
        }
        if ramp:
            figures |= await _highest_rate(entrant, cluster, unready, chance)
    await cluster.delete_slices()
    await for_each(unready, partial(cluster.set_ready, ready=True), width=16)
    return figures


async def _highest_rate(
    entrant: Entrant, cluster: Cluster, unready: set[int], chance: random.Random
) -> Figures:
    """Raises the rate until the contender lags, or the API server cannot take the changes."""
    sustained = 0
    for rate in RATES:
        numbers = chance.sample(cluster.pods, rate * _SECONDS_PER_RATE)
        took = await _flip(entrant, cluster, numbers, unready, rate)
        if took > _SECONDS_PER_RATE + _TOLERABLE_DELAY:
            return {"highest_rate": sustained, "rate_limited_by": "server"}
        if p99(entrant.observer.delays) > _TOLERABLE_DELAY:
            return {"highest_rate": sustained, "rate_limited_by": "delay"}
        sustained = rate
    return {"highest_rate": sustained, "rate_limited_by": "nothing"}


async def _flip(
    entrant: Entrant, cluster: Cluster, numbers: Sequence[int], unready: set[int], rate: int
) -> float:
    """Changes each Pod's readiness on schedule. Returns the seconds that the patches took."""

    async def flip(turn: int) -> None:
        await asyncio.sleep(start + turn / rate - time.monotonic())
        number = numbers[turn]
        unready.symmetric_difference_update({number})
        entrant.observer.expect(cluster.name(number), number not in unready)
        await cluster.set_ready(number, number not in unready)

    entrant.observer.delays.clear()
    start = time.monotonic()
    await for_each(range(len(numbers)), flip, width=32)
    took = time.monotonic() - start
    await entrant.until(lambda: not entrant.observer.is_expecting, "publish every change")
    return took


def p99(delays: Sequence[float]) -> float:
    return statistics.quantiles(delays, n=100, method="inclusive")[98]


def _api_server() -> psutil.Process:
    (server,) = (each for each in psutil.Process().children() if each.name() == "kube-apiserver")
    return server
