"""A whole cluster through the `services` controller, in a process of its own to measure memory.

`python -m perf.growth.replay PODS SERVICES` plays a list, a readiness change for one Pod in ten,
and a second list, and prints its figures.
"""

import asyncio
import sys
import time

import orjson
import psutil
import uvloop

import slicekit.controller.cli.run  # noqa: F401  Its imports take memory too.
from perf.growth.recording import Recording
from perf.growth.samples import Samples
from slicekit.controller import NODE, POD, SERVICE
from slicekit.controller.builtin.services import services
from slicekit.controller.kinds import ENDPOINT_SLICE
from slicekit.controller.runtime.tuning import tune_process

_PODS_PER_NODE = 30  # Kubernetes' stated limits are 150,000 Pods and 5,000 Nodes.


class Pulse:
    """A task that wants to run all the time, as the renewal of a Lease must be able to."""

    def __init__(self) -> None:
        self.longest_wait = 0.0
        self.most_memory = 0

    async def beat(self) -> None:
        process = psutil.Process()
        while True:
            # CPU time, because other processes can also keep this one waiting.
            asleep_at = time.process_time()
            await asyncio.sleep(0.01)
            self.longest_wait = max(self.longest_wait, time.process_time() - asleep_at)
            self.most_memory = max(self.most_memory, process.memory_info().rss)


async def replay(pods: int, owners: int) -> dict[str, float]:
    nodes = pods // _PODS_PER_NODE
    samples = Samples(services=owners, nodes=nodes)
    unready: set[int] = set()
    lists = {
        POD: lambda: (samples.pod(n, ready=n not in unready) for n in range(pods)),
        SERVICE: lambda: map(samples.service, range(owners)),
        NODE: lambda: map(samples.node, range(nodes)),
    }
    recording, pulse = Recording(ENDPOINT_SLICE, lists), Pulse()
    beating = asyncio.create_task(pulse.beat())
    start = time.process_time()
    async with recording.playing(services("bench.example.com")):
        listed, start_writes = time.process_time(), recording.writes
        for number in range(0, pods, 10):
            unready.add(number)
            await recording.change(POD, samples.pod(number, ready=False))
        await recording.settled()
        changed, writes = time.process_time(), recording.writes
        await recording.relist(POD)
        end = time.process_time()
    beating.cancel()
    return {
        "per_pod": (end - start) / pods,
        "start": listed - start,
        "per_change": (changed - listed) / len(unready),
        "relist": end - changed,
        "longest_wait": pulse.longest_wait,
        "memory_mb": pulse.most_memory / 1e6,
        "start_writes": start_writes,
        "change_writes": writes - start_writes,
        "relist_writes": recording.writes - writes,
    }


if __name__ == "__main__":
    tune_process()
    print(orjson.dumps(uvloop.run(replay(*map(int, sys.argv[1:])))).decode())
