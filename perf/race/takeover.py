"""A leader's crash, with a standby beside it and each contender's default election."""

import asyncio
import random
import statistics
from collections.abc import Sequence
from contextlib import AsyncExitStack, closing

from perf.race.cluster import Cluster
from perf.race.contenders import Contender, Entrant, start
from perf.race.heats import Figures
from perf.race.observer import Observer
from slicekit.controller.localcluster.processes import Nursery
from slicekit.controller.testing import ControlPlane

_CRASHES = 3
_SECONDS_TO_STAND_BY = (4, 6)  # They vary, so that a crash comes at any time between renewals.


async def crash_leaders(
    contenders: Sequence[Contender], cluster: Cluster, plane: ControlPlane
) -> dict[str, Figures]:
    """All contenders run at once. Their leaders are killed together, and then a Pod changes."""
    observers = {
        each: Observer(cluster.client, each.manager, cluster.namespace) for each in contenders
    }
    async with AsyncExitStack() as stack:

        def start_replicas() -> list[Entrant]:
            nursery = stack.enter_context(closing(Nursery()))
            return [
                start(each, observer, plane, nursery, is_limited=True, is_electing=True)
                for each, observer in observers.items()
            ]

        for observer in observers.values():
            await stack.enter_async_context(observer.watching())
        leaders = start_replicas()
        for each in leaders:
            await each.until_published(len(cluster.pods))
        for number in cluster.pods[:_CRASHES]:
            standbys = start_replicas()
            await asyncio.sleep(random.uniform(*_SECONDS_TO_STAND_BY))
            for each in leaders:
                each.kill()
                each.observer.expect(cluster.name(number), ready=False)
            await cluster.set_ready(number, ready=False)
            for each in standbys:
                await each.until(lambda seen=each.observer: not seen.is_expecting, "take over")
            leaders = standbys
    return {
        each.name: {
            "stale_mean_s": statistics.mean(observer.delays),
            "stale_most_s": max(observer.delays),
            "published": observer.digest(),
        }
        for each, observer in observers.items()
    }
